package guest

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/guest/child"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
	"github.com/glassroom-sandbox/glassroom/internal/wire/docker"
)

// engine starts and stops the program that in turn runs Docker's engine.
type engine struct {
	listener *os.File

	mu    sync.Mutex // held while it must not start
	pid   int
	ended chan struct{} // nil until the first start
}

// startOnDemand starts it whenever a client waits and there is none.
func (e *engine) startOnDemand() {
	for ; docker.AwaitClient(e.listener) == nil; time.Sleep(100 * time.Millisecond) {
		e.mu.Lock()
		err := e.start()
		ended := e.ended
		e.mu.Unlock()
		if err == nil {
			<-ended
			continue
		}
		// The client must not wait for ever.
		child.WithFD(e.listener, func(fd int) {
			if client, _, err := unix.Accept4(fd, unix.SOCK_CLOEXEC); err == nil {
				unix.Close(client)
			}
		})
	}
}

func (e *engine) isRunning() bool {
	select {
	case <-e.ended:
		return false
	default:
		return e.ended != nil
	}
}

func (e *engine) start() error {
	if e.isRunning() {
		return nil
	}
	closed, alive, err := child.OpenPipe(false)
	if err != nil {
		return err
	}
	child.WithFD(e.listener, func(fd int) {
		e.pid, err = syscall.ForkExec(docker.Starter, []string{docker.Starter}, &syscall.ProcAttr{
			Dir:   "/",
			Files: []uintptr{0, 1, 2, docker.ListenerFD: uintptr(fd), docker.AliveFD: uintptr(alive)},
			// The engine's mounts are its own, so paths keep their meaning for all else.
			Sys: &syscall.SysProcAttr{Setsid: true, Unshareflags: unix.CLONE_NEWNS},
		})
	})
	unix.Close(alive)
	ended := make(chan struct{})
	e.ended = ended
	go func() {
		defer close(ended)
		defer closed.Close()
		_, _ = io.Copy(io.Discard, closed)
	}()
	return err
}

// rest keeps it stopped until the stream ends, which in a restored sandbox it does at once.
func (e *engine) rest(call *control.Call, stream io.Reader) {
	if e == nil {
		_ = call.Answer(0, nil)
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.isRunning() {
		if !call.Force && hasContainers() {
			_ = call.Answer(0, errors.New("containers are running"))
			return
		}
		_ = unix.Kill(e.pid, unix.SIGTERM) // it may have ended just now
		<-e.ended
		// Containers with a restart policy then come back unasked. If this fails, the next client has it tried again.
		defer e.start() //nolint:errcheck // see above
	}
	_ = call.Answer(0, nil)
	_, _ = io.Copy(io.Discard, stream)
}

func hasContainers() bool {
	names, _ := filepath.Glob("/proc/[0-9]*/comm")
	return slices.ContainsFunc(names, func(name string) bool {
		program, _ := os.ReadFile(name)
		return bytes.HasPrefix(program, []byte("containerd-shim"))
	})
}
