package guest

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/guest/child"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
)

// family is the guest init's children. Forking and reaping both happen on the
// main thread, in tend, so a child cannot be reaped before it is known, and it
// inherits what only that thread has given up.
type family struct {
	score   *child.OOMScore
	births  chan func()
	deaths  chan os.Signal
	waiting map[int]chan<- int           // by process id; touched only in tend
	daemon  atomic.Pointer[net.UnixConn] // where the daemon, if any, takes connections
}

func newFamily(score *child.OOMScore) *family {
	f := &family{score: score, births: make(chan func()), deaths: make(chan os.Signal, 1), waiting: map[int]chan<- int{}}
	signal.Notify(f.deaths, unix.SIGCHLD)
	return f
}

func (f *family) tend(stop <-chan struct{}) {
	for {
		select {
		case birth := <-f.births:
			birth()
		case <-f.deaths:
			f.reap()
		case <-stop:
			return
		}
	}
}

func (f *family) reap() {
	for {
		var ws unix.WaitStatus
		pid, err := unix.Wait4(-1, &ws, unix.WNOHANG, nil)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if pid <= 0 {
			return
		}
		exit, ok := f.waiting[pid]
		switch {
		case !ok:
		case ws.Signaled():
			exit <- 128 + int(ws.Signal())
			delete(f.waiting, pid)
		case ws.Exited():
			exit <- ws.ExitStatus()
			delete(f.waiting, pid)
		}
	}
}

func (f *family) start(cmd control.Command, streams control.Streams) (control.Process, error) {
	if len(cmd.Args) == 0 {
		return nil, errors.New("no command given")
	}
	if info, err := os.Stat(cmd.Dir); err != nil || !info.IsDir() {
		return nil, fmt.Errorf("the working folder %s does not exist in the sandbox", cmd.Dir)
	}
	path, err := lookUp(cmd)
	if err != nil {
		return nil, err
	}
	p, err := newProcess(cmd)
	if err != nil {
		return nil, err
	}
	born := make(chan error)
	f.births <- func() {
		defer f.score.Raise()()
		var err error
		p.pid, err = syscall.ForkExec(path, cmd.Args, p.attr)
		if errors.Is(err, unix.ENOEXEC) && isText(inside(cmd.Dir, path)) {
			// As execvp does for a script with no #! line.
			p.pid, err = syscall.ForkExec("/bin/sh", slices.Concat([]string{"sh", path}, cmd.Args[1:]), p.attr)
		}
		if err == nil {
			f.waiting[p.pid] = p.exit
		}
		born <- err
	}
	if err := <-born; err != nil {
		p.abandon()
		return nil, execRefusal(cmd.Args[0], err)
	}
	p.relay(streams)
	return p, nil
}

func execRefusal(name string, err error) error {
	switch {
	case errors.Is(err, unix.ENOENT):
		return &control.Refusal{Status: control.StatusNotFound, Reason: name + ": its interpreter was not found in the sandbox"}
	case errors.Is(err, unix.EAGAIN):
		return fmt.Errorf("%s: the sandbox is at its process limit", name)
	}
	return &control.Refusal{Status: control.StatusNotExecutable, Reason: fmt.Sprintf("%s: cannot be executed: %v", name, err)}
}

// lookUp finds a command as a shell would. A file that is there but not
// executable is still returned, so that the exec is tried, refused and recorded.
func lookUp(cmd control.Command) (string, error) {
	name := cmd.Args[0]
	notFound := &control.Refusal{Status: control.StatusNotFound, Reason: name + ": command not found in the sandbox"}
	if strings.Contains(name, "/") {
		if _, err := os.Stat(inside(cmd.Dir, name)); errors.Is(err, fs.ErrNotExist) {
			return "", notFound
		}
		return name, nil
	}
	var search, unusable string
	for _, entry := range cmd.Env {
		if value, ok := strings.CutPrefix(entry, "PATH="); ok {
			search = value
		}
	}
	for _, folder := range filepath.SplitList(search) {
		path := inside(cmd.Dir, filepath.Join(folder, name))
		info, err := os.Stat(path)
		switch {
		case err != nil || info.IsDir():
		case info.Mode()&0o111 != 0:
			return path, nil
		case unusable == "":
			unusable = path
		}
	}
	if unusable != "" {
		return unusable, nil
	}
	return "", notFound
}

func inside(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return dir + "/" + path
}

func isText(path string) bool {
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	head := make([]byte, 80)
	n, _ := f.Read(head)
	return !slices.Contains(head[:n], 0)
}
