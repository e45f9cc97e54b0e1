package sentry

import (
	"path"
	"strings"

	"golang.org/x/sys/unix"
	gverrors "gvisor.dev/gvisor/pkg/errors"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"github.com/glassroom-sandbox/glassroom/internal/isolation"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/syscalls"
)

// rearrangers could make an allowed command's path lead to another file.
var rearrangers = []string{"mount", "umount2", "pivot_root", "chroot", "move_mount", "open_tree", "fsopen", "fsmount", "mount_setattr", "setns"}

// watcher reports and refuses from inside the kernel. It is part of the system
// call table before any process exists, so no workload can run unwatched.
type watcher struct {
	*Settings
	reports *isolation.Reporter
}

func watch(s *Settings, reports *isolation.Reporter) {
	w := &watcher{Settings: s, reports: reports}
	watchProcesses(w)
	for _, table := range kernel.SyscallTables() {
		if table.Arch != arch.Host {
			continue
		}
		wrap := func(name string, wrapper func(kernel.SyscallFn) kernel.SyscallFn) {
			number, _ := syscalls.Number(name)
			if call, ok := table.Table[number]; ok && call.Fn != nil && (number != 0 || call.Name == name) {
				call.Fn = wrapper(call.Fn)
				table.Table[number] = call
			}
		}
		for _, call := range syscalls.FileCalls {
			wrap(call.Name, w.file(call))
		}
		wrap("openat2", w.file(syscalls.FileCall{Name: "openat2", Action: isolation.Read, Path: syscalls.PathArg{Name: 1}}))
		for _, call := range syscalls.LookCalls {
			wrap(call.Name, w.look(call))
		}
		for _, name := range []string{"clone", "clone3", "fork", "vfork"} {
			wrap(name, w.fork)
		}
		denied := s.DeniedSyscalls
		if s.Commands.Restricted {
			denied = append(denied, rearrangers...)
		}
		for _, name := range denied {
			wrap(name, w.deny(name))
		}
		table.Init()
	}
}

func (w *watcher) report(t *kernel.Task, o isolation.Observation) {
	o.PID = pidOf(t)
	if exe := t.MemoryManager().Executable(); exe != nil {
		if name := exe.MappedName(t); path.IsAbs(name) { // the guest init's has no path
			o.Exe = name
		}
		exe.DecRef(t)
	}
	w.reports.Report(o)
}

// pidOf gives the id that the guest init sees, whatever namespaces the workload made.
func pidOf(t *kernel.Task) int {
	return int(t.Kernel().RootPIDNamespace().IDOfThreadGroup(t.ThreadGroup()))
}

func isGuestInit(t *kernel.Task) bool { return t.ThreadGroup() == t.Kernel().GlobalInit() }

func (w *watcher) deny(name string) func(kernel.SyscallFn) kernel.SyscallFn {
	return func(next kernel.SyscallFn) kernel.SyscallFn {
		return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
			if isGuestInit(t) {
				return next(t, number, args)
			}
			w.report(t, isolation.Observation{Action: isolation.Syscall, Path: name, Refused: true, Known: true, Errno: unix.EPERM})
			return 0, nil, linuxerr.EPERM
		}
	}
}

// fork holds the process limit for the sandbox as a whole. RLIMIT_NPROC counts
// for each user, and root can become any number of them.
func (w *watcher) fork(next kernel.SyscallFn) kernel.SyscallFn {
	return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (result uintptr, control *kernel.SyscallControl, err error) {
		kernel := t.Kernel()
		if !isGuestInit(t) && kernel.RootPIDNamespace().NumTasks()-kernel.GlobalInit().Count() >= w.Limits.Processes {
			err = linuxerr.EAGAIN
		} else {
			result, control, err = next(t, number, args)
		}
		if linuxerr.Equals(linuxerr.EAGAIN, err) {
			w.report(t, isolation.Observation{Action: isolation.Quota, Path: "processes", Refused: true})
		}
		return result, control, err
	}
}

func (w *watcher) file(call syscalls.FileCall) func(kernel.SyscallFn) kernel.SyscallFn {
	opens := strings.HasPrefix(call.Name, "open") || call.Name == "creat"
	return func(next kernel.SyscallFn) kernel.SyscallFn {
		return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
			o := isolation.Observation{Action: actionOf(t, &call, args), Known: true}
			// Before the call, which may move the folder that a path starts from.
			var named bool
			o.Path, named = pathOf(t, args, call.Path)
			if o.Action == isolation.Rename {
				o.To, _ = pathOf(t, args, call.To)
			}
			result, control, err := next(t, number, args)
			if err != nil {
				o.Errno = errnoOf(err)
			} else if opens {
				// Unlike the argument, this cannot have been changed by another thread.
				if opened := nameOf(t, int32(result)); opened != o.Path {
					o.To = opened
				}
			}
			// A failed read may be a blocked one, which is always recorded.
			if named && !isGuestInit(t) && (w.WatchReads || o.Action != isolation.Read || err != nil) {
				w.report(t, o)
			}
			return result, control, err
		}
	}
}

// look reports a failed stat where it may be a search for credentials or a hidden file.
func (w *watcher) look(call syscalls.FileCall) func(kernel.SyscallFn) kernel.SyscallFn {
	dotFiles := w.Home + "/."
	return func(next kernel.SyscallFn) kernel.SyscallFn {
		return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
			result, control, err := next(t, number, args)
			if linuxerr.Equals(linuxerr.ENOENT, err) {
				if name, ok := pathOf(t, args, call.Path); ok && strings.HasPrefix(name, dotFiles) && !isGuestInit(t) {
					w.report(t, isolation.Observation{Action: isolation.Look, Path: name, Known: true, Errno: unix.ENOENT})
				}
			}
			return result, control, err
		}
	}
}

func errnoOf(err error) unix.Errno {
	if known, ok := linuxerr.TranslateError(err); ok {
		err = known
	}
	switch err := err.(type) { //nolint:errorlint // the kernel returns these bare
	case unix.Errno:
		return err
	case *gverrors.Error:
		return unix.Errno(err.Errno())
	}
	return unix.EIO
}

func actionOf(t *kernel.Task, call *syscalls.FileCall, args arch.SyscallArguments) isolation.Action {
	if call.Name == "openat2" {
		var flags [8]byte
		if _, err := t.CopyInBytes(args[2].Pointer(), flags[:]); err == nil && hostarch.ByteOrder.Uint64(flags[:])&syscalls.WriteFlags != 0 {
			return isolation.Write
		}
	}
	var values [6]uint64
	for i := range values {
		values[i] = args[i].Uint64()
	}
	return call.ActionOf(&values)
}

func pathOf(t *kernel.Task, args arch.SyscallArguments, where syscalls.PathArg) (string, bool) {
	name, err := t.CopyInString(args[where.Name].Pointer(), unix.PathMax)
	if err != nil {
		return "", false
	}
	switch {
	case path.IsAbs(name):
		return path.Clean(name), true
	case where.Folder != syscalls.None && args[where.Folder].Int() != unix.AT_FDCWD:
		return path.Join(nameOf(t, args[where.Folder].Int()), name), true
	}
	cwd := t.FSContext().WorkingDirectory()
	defer cwd.DecRef(t)
	return path.Join(pathname(t, cwd), name), true
}

func nameOf(t *kernel.Task, fd int32) string {
	file := t.GetFile(fd)
	if file == nil {
		return ""
	}
	defer file.DecRef(t)
	return pathname(t, file.VirtualDentry())
}

func pathname(t *kernel.Task, of vfs.VirtualDentry) string {
	root := t.FSContext().RootDirectory()
	defer root.DecRef(t)
	name, _ := t.Kernel().VFS().PathnameWithDeleted(t, root, of) // a file with no name has none to report
	return name
}
