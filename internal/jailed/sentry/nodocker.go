package sentry

import (
	"bytes"
	"path"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"

	"github.com/glassroom-sandbox/glassroom/internal/wire/docker"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

// connect reports a client that looks for a Docker engine in a sandbox without one. Only a call that found no file costs anything.
func (w *watcher) connect(next kernel.SyscallFn) kernel.SyscallFn {
	return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
		result, control, err := next(t, number, args)
		if !linuxerr.Equals(linuxerr.ENOENT, err) {
			return result, control, err
		}
		var buffer [unix.SizeofSockaddrUnix]byte
		address := buffer[:min(int(args[2].Uint()), len(buffer))]
		if n, _ := t.CopyInBytes(args[1].Pointer(), address); n > 2 && hostarch.ByteOrder.Uint16(address) == unix.AF_UNIX {
			name, _, _ := bytes.Cut(address[2:n], []byte{0})
			w.reportDockerSearch(t, wall.Connect, string(name))
		}
		return result, control, err
	}
}

// reportDockerSearch takes a path that a call has found missing.
func (w *watcher) reportDockerSearch(t *kernel.Task, action wall.Action, name string) {
	if !w.hasDocker() && docker.IsUsualSocket(name) {
		w.report(t, wall.Observation{Action: action, Path: path.Clean(name), Known: true, Errno: unix.ENOENT})
	}
}
