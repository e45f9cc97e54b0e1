package guest

import (
	"errors"
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/wire/docker"
)

// offerDocker listens on Docker's socket, if the sandbox has an engine. The guest init is then root, and
// its main thread, which starts every command, gives that up.
func (g *guest) offerDocker() error {
	text := os.Getenv(docker.RightsVariable)
	if os.Args[0] != Role || text == "" {
		return nil
	}
	rights, err := docker.ParseRights(text)
	if err != nil {
		return err
	}
	listener, err := listenForDocker()
	if err != nil {
		return fmt.Errorf("making Docker's socket: %w", err)
	}
	// Go makes no new thread from one that is locked like this, so no other loses its rights.
	runtime.LockOSThread()
	g.engine = &engine{listener: listener}
	go g.engine.startOnDemand()
	return restrictThread(rights)
}

func listenForDocker() (*os.File, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	err = errors.Join(unix.Bind(fd, &unix.SockaddrUnix{Name: docker.Socket}), unix.Chmod(docker.Socket, 0o666), unix.Listen(fd, unix.SOMAXCONN))
	return os.NewFile(uintptr(fd), docker.Socket), err
}

// restrictThread makes raw calls, since Go's own change every thread.
func restrictThread(to docker.Rights) error {
	var errs []error
	call := func(number, a, b, c uintptr) {
		if _, _, errno := unix.RawSyscall6(number, a, b, c, 0, 0, 0); errno != 0 {
			errs = append(errs, fmt.Errorf("giving up the engine's rights: system call %d: %w", number, errno))
		}
	}
	for capability := range uintptr(unix.CAP_LAST_CAP + 1) {
		if to.Capabilities&(1<<capability) == 0 {
			call(unix.SYS_PRCTL, unix.PR_CAPBSET_DROP, capability, 0)
		}
	}
	if to.NoNewPrivs {
		call(unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1, 0)
	}
	uid, gid := uintptr(to.UID), uintptr(to.GID)
	call(unix.SYS_SETGROUPS, 0, 0, 0)
	call(unix.SYS_SETRESGID, gid, gid, gid)
	call(unix.SYS_SETRESUID, uid, uid, uid)
	low, high := uint32(to.Capabilities), uint32(to.Capabilities>>32)
	sets := [2]unix.CapUserData{{Effective: low, Permitted: low}, {Effective: high, Permitted: high}}
	return errors.Join(append(errs, unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]))...)
}
