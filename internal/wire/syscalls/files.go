package syscalls

import (
	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

// None stands for an argument that a call does not have.
const None = -1

// PathArg says which arguments of a call spell a path.
type PathArg struct {
	Folder int // a descriptor, or None for the working folder
	Name   int
}

// FileCall is a system call that names a file.
type FileCall struct {
	Name   string
	Action wall.Action
	Path   PathArg
	// To is where a Rename leads.
	To PathArg
	// OpenFlags, if not zero, is the argument whose flags can make a Read a Write.
	OpenFlags int
}

// WriteFlags are the flags of an open that changes a file.
const WriteFlags = unix.O_WRONLY | unix.O_RDWR | unix.O_CREAT | unix.O_TRUNC

// ActionOf says what one use of the call does.
func (c *FileCall) ActionOf(args *[6]uint64) wall.Action {
	if c.OpenFlags != 0 && args[c.OpenFlags]&WriteFlags != 0 {
		return wall.Write
	}
	return c.Action
}

// FileCalls lists the calls of either architecture that open, make, remove or
// rename a file by name, or change its size or mode.
var FileCalls = []FileCall{
	{Name: "open", Action: wall.Read, Path: PathArg{None, 0}, OpenFlags: 1},
	{Name: "openat", Action: wall.Read, Path: PathArg{0, 1}, OpenFlags: 2},
	{Name: "creat", Action: wall.Write, Path: PathArg{None, 0}},
	{Name: "truncate", Action: wall.Write, Path: PathArg{None, 0}},
	{Name: "mkdir", Action: wall.Write, Path: PathArg{None, 0}},
	{Name: "mkdirat", Action: wall.Write, Path: PathArg{0, 1}},
	{Name: "mknod", Action: wall.Write, Path: PathArg{None, 0}},
	{Name: "mknodat", Action: wall.Write, Path: PathArg{0, 1}},
	{Name: "symlink", Action: wall.Write, Path: PathArg{None, 1}},
	{Name: "symlinkat", Action: wall.Write, Path: PathArg{1, 2}},
	{Name: "link", Action: wall.Write, Path: PathArg{None, 1}},
	{Name: "linkat", Action: wall.Write, Path: PathArg{2, 3}},
	{Name: "chmod", Action: wall.Write, Path: PathArg{None, 0}},
	{Name: "fchmodat", Action: wall.Write, Path: PathArg{0, 1}},
	{Name: "fchmodat2", Action: wall.Write, Path: PathArg{0, 1}},
	{Name: "unlink", Action: wall.Delete, Path: PathArg{None, 0}},
	{Name: "unlinkat", Action: wall.Delete, Path: PathArg{0, 1}},
	{Name: "rmdir", Action: wall.Delete, Path: PathArg{None, 0}},
	{Name: "rename", Action: wall.Rename, Path: PathArg{None, 0}, To: PathArg{None, 1}},
	{Name: "renameat", Action: wall.Rename, Path: PathArg{0, 1}, To: PathArg{2, 3}},
	{Name: "renameat2", Action: wall.Rename, Path: PathArg{0, 1}, To: PathArg{2, 3}},
}

// LookCalls ask about a file without opening it.
var LookCalls = []FileCall{
	{Name: "stat", Action: wall.Look, Path: PathArg{None, 0}},
	{Name: "lstat", Action: wall.Look, Path: PathArg{None, 0}},
	{Name: "newfstatat", Action: wall.Look, Path: PathArg{0, 1}},
	{Name: "statx", Action: wall.Look, Path: PathArg{0, 1}},
	{Name: "access", Action: wall.Look, Path: PathArg{None, 0}},
	{Name: "faccessat", Action: wall.Look, Path: PathArg{0, 1}},
	{Name: "faccessat2", Action: wall.Look, Path: PathArg{0, 1}},
}
