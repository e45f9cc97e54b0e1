package sentry

import (
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

// The monitor ends a run whose success names a forbidden path. These checks
// tell it when a path does not mean what it means in the policy.

// mounters change what paths lead to, for all who share the caller's mounts.
var mounters = []string{"mount", "umount2", "pivot_root", "move_mount"}

func sharesMounts(t *kernel.Task) bool {
	return t.MountNamespace() == t.Kernel().GlobalInit().Leader().MountNamespace()
}

func (w *watcher) mount(next kernel.SyscallFn) kernel.SyscallFn {
	return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
		result, control, err := next(t, number, args)
		if err == nil && !w.isExempt(t) && sharesMounts(t) {
			w.remounted.Store(true)
		}
		return result, control, err
	}
}

// seesTheSandbox reports whether a task has the root and mounts that the sandbox began with.
func (w *watcher) seesTheSandbox(t *kernel.Task) bool {
	if w.remounted.Load() || !sharesMounts(t) {
		return false
	}
	own, top := t.FSContext().RootDirectory(), t.MountNamespace().Root(t)
	defer own.DecRef(t)
	defer top.DecRef(t)
	return own == top
}

// isChangeable is false for what has no place in the tree, such as a pipe or a
// memfd, and on a read-only mount, where O_CREAT of an existing file succeeds.
func isChangeable(t *kernel.Task, root, file vfs.VirtualDentry) bool {
	if file.Mount().ReadOnly() {
		return false
	}
	name, err := t.Kernel().VFS().PathnameReachable(t, root, file)
	return err == nil && name != ""
}

// confirmsOpen reports whether a descriptor bears out the action that its open was taken for.
func confirmsOpen(t *kernel.Task, fd int32, action wall.Action) bool {
	file := t.GetFile(fd)
	if file == nil {
		return false
	}
	defer file.DecRef(t)
	if action == wall.Read {
		return file.IsReadable()
	}
	root := t.FSContext().RootDirectory()
	defer root.DecRef(t)
	return isChangeable(t, root, file.VirtualDentry())
}
