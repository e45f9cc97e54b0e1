package sentry

import (
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
	gverrors "gvisor.dev/gvisor/pkg/errors"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"

	"github.com/glassroom-sandbox/glassroom/internal/wire/setup"
	"github.com/glassroom-sandbox/glassroom/internal/wire/syscalls"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

// rearrangers could make an allowed command's path lead to another file.
var rearrangers = []string{"mount", "umount2", "pivot_root", "chroot", "move_mount", "open_tree", "fsopen", "fsmount", "mount_setattr", "setns"}

// privileged calls are refused by the kernel itself, for want of a capability or
// because it lacks them. No ordinary program makes one in passing.
var privileged = strings.Fields(`mount umount2 pivot_root chroot move_mount open_tree fsopen fsmount mount_setattr setns unshare
	init_module finit_module delete_module kexec_load kexec_file_load reboot swapon swapoff acct quotactl iopl ioperm
	sethostname setdomainname settimeofday clock_settime add_key request_key keyctl bpf perf_event_open userfaultfd
	open_by_handle_at fanotify_init`)

// watcher reports and refuses from inside the kernel. It is part of the system
// call table before any process exists, so no workload can run unwatched.
type watcher struct {
	*setup.Kernel
	forking atomic.Int32
	reports *wall.Reporter
	memory  *memoryGuard
	// remounted is set once the workload has changed the sandbox's own mounts.
	remounted atomic.Bool
	places    places
}

func watch(s *setup.Kernel, reports *wall.Reporter) *watcher {
	w := &watcher{Kernel: s, reports: reports, memory: newMemoryGuard(s, reports)}
	watchProcesses(w)
	apart := &separator{started: time.Now()}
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
		w.memory.chargeCalls(wrap)
		wrap("ptrace", refuseDebugRegisters)
		for _, call := range syscalls.FileCalls {
			wrap(call.Name, w.file(call))
		}
		wrap("openat2", w.file(syscalls.FileCall{Name: "openat2", Action: wall.Read, Path: syscalls.PathArg{Name: 1}}))
		for _, call := range syscalls.LookCalls {
			wrap(call.Name, w.look(call))
		}
		for _, call := range slices.Concat(syscalls.FileCalls, syscalls.LookCalls) {
			wrap(call.Name, apart.wrap)
		}
		for _, name := range []string{"open", "openat", "openat2", "creat"} {
			wrap(name, restartOpen)
		}
		for _, name := range []string{"clone", "clone3", "fork", "vfork"} {
			wrap(name, w.fork)
		}
		if len(s.Commands.Denied) > 0 {
			wrap("execve", w.masked)
		}
		if w.hasDocker() {
			wrap("setgroups", w.setgroups)
		} else {
			wrap("connect", w.connect)
		}
		for _, name := range mounters {
			wrap(name, w.mount)
		}
		for _, name := range privileged {
			wrap(name, w.refused(name))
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
	return w
}

func (w *watcher) report(t *kernel.Task, o wall.Observation) {
	o.PID = pidOf(t)
	if exe := t.MemoryManager().Executable(); exe != nil {
		if name := exe.MappedName(t); path.IsAbs(name) { // the guest init's has no path
			o.Exe = name
			if w.hasOwnMounts(t) {
				o.Exe, _ = w.locateFile(t, exe)
			}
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
			if w.isExempt(t) {
				return next(t, number, args)
			}
			w.report(t, wall.Observation{Action: wall.Syscall, Path: name, Refused: true, Known: true, Errno: unix.EPERM})
			return 0, nil, linuxerr.EPERM
		}
	}
}

// refused reports a call that the kernel would not make.
func (w *watcher) refused(name string) func(kernel.SyscallFn) kernel.SyscallFn {
	return func(next kernel.SyscallFn) kernel.SyscallFn {
		return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
			result, control, err := next(t, number, args)
			if err == nil || w.isExempt(t) || w.isEngine(t) {
				return result, control, err
			}
			if errno := errnoOf(err); errno == unix.EPERM || errno == unix.EACCES || errno == unix.ENOSYS {
				w.report(t, wall.Observation{Action: wall.Syscall, Path: name, Refused: true, Known: true, Errno: errno})
			}
			return result, control, err
		}
	}
}

// mostInitThreads is far more than the guest init needs. A privileged container could have it make any number.
const mostInitThreads = 64

// fork enforces the process limit for the sandbox as a whole. RLIMIT_NPROC counts
// for each user, and root can become any number of them. The guest init's threads
// are outside the limit, so it need not make them ahead of time.
func (w *watcher) fork(next kernel.SyscallFn) kernel.SyscallFn {
	return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (result uintptr, control *kernel.SyscallControl, err error) {
		kernel := t.Kernel()
		// Calls that are under way count too, or many could pass at once.
		forking := int(w.forking.Add(1))
		defer w.forking.Add(-1)
		exempt := number == unix.SYS_CLONE && args[0].Value&unix.CLONE_THREAD != 0 && isGuestInit(t) || number != unix.SYS_CLONE && w.isExempt(t)
		initThreads := kernel.GlobalInit().Count()
		exempt = exempt && initThreads < mostInitThreads
		if !exempt && kernel.RootPIDNamespace().NumTasks()-min(initThreads, mostInitThreads)+forking > w.Limits.Processes {
			err = linuxerr.EAGAIN
		} else {
			result, control, err = next(t, number, args)
		}
		if linuxerr.Equals(linuxerr.EAGAIN, err) {
			w.report(t, wall.Observation{Action: wall.Quota, Path: "processes", Refused: true})
		}
		return result, control, err
	}
}

func (w *watcher) file(call syscalls.FileCall) func(kernel.SyscallFn) kernel.SyscallFn {
	opens := strings.HasPrefix(call.Name, "open") || call.Name == "creat"
	follows := strings.Contains(call.Name, "chmod") || call.Name == "truncate"
	return func(next kernel.SyscallFn) kernel.SyscallFn {
		return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
			o := wall.Observation{Action: actionOf(t, &call, args), Known: true}
			// Before the call, which may move the folder that a path starts from.
			spelt, named := spelling(t, args, call.Path)
			o.Path = path.Clean(spelt)
			from, to := true, true
			if !opens {
				o.Path, from = resolve(t, spelt, follows)
			}
			if o.Action == wall.Rename {
				o.To, _ = spelling(t, args, call.To)
				o.To, to = resolve(t, o.To, false)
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
			if !named || w.isExempt(t) || !w.WatchReads && o.Action == wall.Read && err == nil {
				return result, control, err
			}
			o.Unconfirmed = err == nil && (!from || !to || !w.seesTheSandbox(t) || opens && !confirmsOpen(t, int32(result), o.Action))
			opened := int32(-1)
			if opens && err == nil {
				opened = int32(result)
			}
			if !w.hasOwnMounts(t) || w.translate(t, &o, opened, opens || follows) {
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
				if name, ok := spelling(t, args, call.Path); ok && strings.HasPrefix(name, dotFiles) && !isGuestInit(t) && !w.hasOwnMounts(t) {
					w.report(t, wall.Observation{Action: wall.Look, Path: path.Clean(name), Known: true, Errno: unix.ENOENT})
				} else {
					w.reportDockerSearch(t, wall.Look, name)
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

func actionOf(t *kernel.Task, call *syscalls.FileCall, args arch.SyscallArguments) wall.Action {
	if call.Name == "openat2" {
		var flags [8]byte
		if _, err := t.CopyInBytes(args[2].Pointer(), flags[:]); err == nil && hostarch.ByteOrder.Uint64(flags[:])&syscalls.WriteFlags != 0 {
			return wall.Write
		}
	}
	var values [6]uint64
	for i := range values {
		values[i] = args[i].Uint64()
	}
	return call.ActionOf(&values)
}
