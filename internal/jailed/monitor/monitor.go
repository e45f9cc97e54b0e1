// Package monitor is the jail of a machine. Its process 1 answers the machine's
// file requests, and its one child is the program that runs the machine. Both
// are trusted until a workload breaks them, and not after: they have nothing but
// that program's libraries and the channels that the machine has anyway.
package monitor

import (
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/virtiofs"
	"golang.org/x/sys/unix"
	gvisorlog "gvisor.dev/gvisor/pkg/log"

	"github.com/glassroom-sandbox/glassroom/internal/base/fsmount"
	"github.com/glassroom-sandbox/glassroom/internal/jailed"
	"github.com/glassroom-sandbox/glassroom/internal/jailed/sharefs"
	"github.com/glassroom-sandbox/glassroom/internal/wire/owners"
	"github.com/glassroom-sandbox/glassroom/internal/wire/setup"
)

// Main is the program of the monitor's jail.
func Main() { jailed.Run(run) }

func run(jail *jailed.Jail) error {
	// The libraries would quote the machine, without end.
	log.SetOutput(io.Discard)
	gvisorlog.SetTarget(&gvisorlog.Writer{Next: io.Discard})
	program, err := compileFilter()
	if err != nil {
		return err
	}
	s, err := jailed.Receive[setup.Monitor](jail)
	if err != nil {
		return err
	}
	if err := buildRoot(jail, s); err != nil {
		return err
	}
	if err := jail.Keep(); err != nil {
		return err
	}
	// The child has the same user id. This keeps it from tracing us.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return err
	}
	files, err := serveFiles(jail, s)
	if err != nil {
		return err
	}
	child, err := start(jail, s, files)
	if err != nil {
		return err
	}
	if err := jailed.InstallFilter(program); err != nil {
		return err
	}
	if _, err := jail.Socket().Write([]byte{1}); err != nil {
		return err
	}
	var end unix.WaitStatus
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		_, err = unix.Wait4(child, &end, 0, nil)
	}
	if end.Signaled() {
		return fmt.Errorf("the machine was ended by the signal %q", end.Signal())
	}
	return errors.Join(errors.New("the machine has stopped"), err)
}

func buildRoot(jail *jailed.Jail, s *setup.Monitor) error {
	builder, err := jail.OpenRoot(&s.Root)
	if err != nil {
		return err
	}
	devices := []string{"null", "urandom"}
	if s.UseKVM && s.OwnKVM == 0 {
		devices = append(devices, "kvm")
	}
	placements, err := jailed.Devices(devices...)
	if err != nil {
		return err
	}
	if s.OwnKVM != 0 {
		placements = append(placements, jailed.Placement{Mount: fsmount.Mount(jail.FD(s.OwnKVM)), Target: "/dev"})
	}
	if err := builder.Enter(placements); err != nil {
		return err
	}
	return builder.Finish()
}

// serveFiles returns a socket to the file system's server.
func serveFiles(jail *jailed.Jail, s *setup.Monitor) (int, error) {
	var trees []sharefs.Tree
	for _, tree := range s.Trees {
		trees = append(trees, sharefs.Tree{Tree: tree, Socket: jail.FD(tree.Server)})
	}
	if s.Owners != 0 {
		image, err := owners.Map(jail.FD(s.Owners), s.Exceptions)
		if err != nil {
			return -1, err
		}
		unix.Close(jail.FD(s.Owners))
		trees[0].Image = image
	}
	// Each handle uses up to four of the file servers' descriptors, and their limit is ours.
	var descriptors unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &descriptors); err != nil {
		return -1, err
	}
	files, err := sharefs.New(trees, jail.FD(s.Program), int(min(descriptors.Cur/8, 20_000)))
	if err != nil {
		return -1, err
	}
	const address = "@files" // in the jail's own network namespace
	go virtiofs.ServeFS(address, files, sharefs.Options())
	// Once it listens, the server still opens a file of /proc, for which the filter would
	// kill this process. It is past that when it has answered a connection's end with its own.
	first, err := connect(address)
	if err != nil {
		return -1, err
	}
	probe := os.NewFile(uintptr(first), address)
	defer probe.Close()
	if err = unix.Shutdown(first, unix.SHUT_WR); err == nil {
		_, err = io.Copy(io.Discard, probe)
	}
	if err != nil {
		return -1, fmt.Errorf("waiting for the file system's server: %w", err)
	}
	return connect(address)
}

func connect(address string) (int, error) {
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	// The server does not say when it listens.
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(100 * time.Microsecond) {
		if err = unix.Connect(socket, &unix.SockaddrUnix{Name: address}); err == nil || time.Now().After(deadline) {
			return socket, err
		}
	}
}

func start(jail *jailed.Jail, s *setup.Monitor, files int) (pid int, err error) {
	given := []uintptr{0, uintptr(jail.FD(s.Console)), os.Stderr.Fd(), uintptr(files)}
	for _, fd := range s.Passed {
		given = append(given, uintptr(jail.FD(fd)))
	}
	if pid, err = syscall.ForkExec(s.Argv[0], s.Argv, &syscall.ProcAttr{Dir: "/", Files: given}); err != nil {
		return 0, fmt.Errorf("starting %s: %w", s.Argv[0], err)
	}
	for _, fd := range append(given[3:], given[1]) {
		unix.Close(int(fd))
	}
	return pid, nil
}
