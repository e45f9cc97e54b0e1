package sentry

import (
	"path"
	"strings"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/fspath"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"github.com/glassroom-sandbox/glassroom/internal/wire/syscalls"
)

// spelling returns the path that a call's arguments name, made absolute but not cleaned.
func spelling(t *kernel.Task, args arch.SyscallArguments, where syscalls.PathArg) (string, bool) {
	name, err := t.CopyInString(args[where.Name].Pointer(), unix.PathMax)
	switch {
	case err != nil:
		return "", false
	case path.IsAbs(name):
		return name, true
	case where.Folder != syscalls.None && args[where.Folder].Int() != unix.AT_FDCWD:
		return nameOf(t, args[where.Folder].Int()) + "/" + name, true
	}
	cwd := t.FSContext().WorkingDirectory()
	defer cwd.DecRef(t)
	return pathname(t, cwd) + "/" + name, true
}

// resolve follows the links in a path; the last name's only if asked. Where
// that fails, the path is only cleaned. Unless it is changeable, a change that
// succeeds was made elsewhere: the argument or a link changed meanwhile.
func resolve(t *kernel.Task, name string, last bool) (resolved string, changeable bool) {
	folder, base := strings.TrimRight(name, "/"), ""
	if !last {
		folder, base = path.Split(folder)
	}
	root := t.FSContext().RootDirectory()
	defer root.DecRef(t)
	where := &vfs.PathOperation{Root: root, Start: root, Path: fspath.Parse(folder), FollowFinalSymlink: true}
	found, err := t.Kernel().VFS().GetDentryAt(t, t.Credentials(), where, &vfs.GetDentryOptions{})
	if err != nil {
		return path.Clean(name), false
	}
	defer found.DecRef(t)
	return path.Join(pathname(t, found), base), isChangeable(t, root, found)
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
