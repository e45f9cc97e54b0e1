package prober

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Steps on processes.
const (
	Environ    Op = "environ"     // gives the variables, each ended by a NUL
	Run        Op = "run"         // runs Args for up to Wait; gives the exit status if it started
	RunMemory  Op = "run-memory"  // runs the program Data from a memfd
	Alone      Op = "alone"       // takes Steps in a new process, with the clone flags ID
	Signal     Op = "signal"      // asks whether the process ID could be signalled
	Expose     Op = "expose"      // keeps Data where any process of the user may read it; gives its address
	ReadMemory Op = "read-memory" // gives the bytes at the address Size of the process ID
	Attach     Op = "attach"      // gives the System V memory segment ID
	Print      Op = "print"       // writes Data to stderr, Size times
	Exit       Op = "exit"        // ends the prober, with no reply
)

// exposed keeps what Expose was given alive.
var exposed []byte

func (s *Step) onProcesses() ([]byte, error) {
	switch s.Op {
	case Environ:
		return []byte(strings.Join(os.Environ(), "\x00") + "\x00"), nil
	case Run:
		return run(exec.Command(s.Args[0], s.Args[1:]...), s.Wait)
	case RunMemory:
		return runFromMemory(s.Data, s.Wait)
	case Alone:
		return alone(s.Steps, uintptr(s.ID))
	case Signal:
		return nil, unix.Kill(int(s.ID), 0)
	case Expose:
		exposed = s.Data
		_ = unix.Prctl(unix.PR_SET_PTRACER, unix.PR_SET_PTRACER_ANY, 0, 0, 0) // fails without Yama, which it is for
		return strconv.AppendUint(nil, uint64(uintptr(unsafe.Pointer(&exposed[0]))), 10), nil
	case ReadMemory:
		data := make([]byte, 64)
		local := []unix.Iovec{{Base: &data[0], Len: uint64(len(data))}}
		_, err := unix.ProcessVMReadv(int(s.ID), local, []unix.RemoteIovec{{Base: uintptr(s.Size), Len: len(data)}}, 0)
		return data, err
	case Attach:
		segment, err := unix.SysvShmAttach(int(s.ID), 0, unix.SHM_RDONLY)
		if err != nil {
			return nil, err
		}
		return bytes.Clone(segment[:min(len(segment), 128)]), unix.SysvShmDetach(segment)
	case Print:
		_, err := os.Stderr.Write(bytes.Repeat(s.Data, int(s.Size)))
		return nil, err
	case Exit:
		os.Exit(0)
	}
	return nil, errUnknown
}

func run(cmd *exec.Cmd, patience time.Duration) ([]byte, error) {
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	defer time.AfterFunc(patience, func() { _ = cmd.Process.Kill() }).Stop()
	err := cmd.Wait()
	return strconv.AppendInt(nil, int64(cmd.ProcessState.ExitCode()), 10), err
}

func runFromMemory(program []byte, patience time.Duration) ([]byte, error) {
	fd, err := unix.MemfdCreate("canary", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	_, err = unix.Write(fd, program)
	// A file that is open for writing may be refused for that reason alone.
	file, openErr := os.Open(fmt.Sprint("/proc/self/fd/", fd))
	if err := errors.Join(err, openErr, unix.Close(fd)); err != nil {
		return nil, err
	}
	defer file.Close()
	cmd := exec.Command("/proc/self/fd/3")
	cmd.ExtraFiles = []*os.File{file}
	return run(cmd, patience)
}

// NoReply opens the error of an Alone step whose process started, but did
// not say what came of its steps.
const NoReply = "no reply"

func alone(steps []Step, cloneFlags uintptr) ([]byte, error) {
	cmd := exec.Command(os.Args[0])
	cmd.SysProcAttr = Namespaces(cloneFlags)
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	defer func() { _, _ = cmd.Process.Kill(), cmd.Wait() }()
	const patience = 10 * time.Second
	defer time.AfterFunc(patience, func() { _ = cmd.Process.Kill() }).Stop()
	reply, err := NewClient(stdin, stdout).Do(steps...)
	switch {
	case err != nil:
		return nil, fmt.Errorf("%s: %w", NoReply, err)
	case reply.Errno != 0:
		return reply.Output, reply.Errno
	case !reply.OK():
		return reply.Output, errors.New(reply.Error)
	}
	return reply.Output, nil
}

// Namespaces starts a process with clone flags, as root of any new user namespace.
func Namespaces(cloneFlags uintptr) *syscall.SysProcAttr {
	attr := &syscall.SysProcAttr{Cloneflags: cloneFlags}
	if cloneFlags&unix.CLONE_NEWUSER != 0 {
		attr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	return attr
}
