package syscalls

import "golang.org/x/sys/unix"

// Effect is what a call does to a file that it names.
type Effect uint8

// The effects.
const (
	// Asks only learns about the file.
	Asks Effect = iota
	// Enters makes a folder the working folder.
	Enters
	// Watches asks inotify about it.
	Watches
	// Opens does what its flags say.
	Opens
	// Creates makes a name that must be free.
	Creates
	// Changes writes to the file or to its attributes.
	Changes
	// ChangesMode writes to its mode.
	ChangesMode
	// Removes takes the name away from the file that has it.
	Removes
)

// Named is one path among a call's arguments.
type Named struct {
	PathArg
	Effect Effect
	// Follows says that a link in the last place is followed, unless a flag says otherwise.
	Follows bool
	// Flags, if not zero, is the argument with the flags of an open, or with AT_ flags.
	Flags int
}

// FollowsIn says whether one use of the call follows a link in the last place.
func (n *Named) FollowsIn(args *[6]uint64) bool {
	const fresh = unix.O_CREAT | unix.O_EXCL
	switch flags := args[n.Flags]; {
	case n.Flags == 0:
		return n.Follows
	case n.Effect == Opens:
		return flags&unix.O_NOFOLLOW == 0 && flags&fresh != fresh
	case n.Follows:
		return flags&unix.AT_SYMLINK_NOFOLLOW == 0
	default:
		return flags&unix.AT_SYMLINK_FOLLOW != 0
	}
}

// NamingCalls lists the calls of either architecture that look up a path, but for
// those that run a program or take a socket's address.
func NamingCalls() map[string][]Named {
	plain, at := PathArg{None, 0}, PathArg{0, 1}
	calls := map[string][]Named{
		"link":      {{plain, Changes, false, 0}, {PathArg{None, 1}, Creates, false, 0}},
		"linkat":    {{at, Changes, false, 4}, {PathArg{2, 3}, Creates, false, 0}},
		"rename":    {{plain, Removes, false, 0}, {PathArg{None, 1}, Removes, false, 0}},
		"renameat":  {{at, Removes, false, 0}, {PathArg{2, 3}, Removes, false, 0}},
		"renameat2": {{at, Removes, false, 0}, {PathArg{2, 3}, Removes, false, 0}},
	}
	add := func(named Named, names ...string) {
		for _, name := range names {
			calls[name] = []Named{named}
		}
	}
	add(Named{plain, Asks, true, 0}, "stat", "access", "statfs", "getxattr", "listxattr")
	add(Named{plain, Asks, false, 0}, "lstat", "readlink", "lgetxattr", "llistxattr")
	add(Named{at, Asks, true, 0}, "faccessat")
	add(Named{at, Asks, false, 0}, "readlinkat")
	add(Named{at, Asks, true, 2}, "statx", "getxattrat", "listxattrat")
	add(Named{at, Asks, true, 3}, "newfstatat", "faccessat2")
	add(Named{PathArg{None, 1}, Watches, true, 0}, "inotify_add_watch")
	add(Named{plain, Enters, true, 0}, "chdir")
	add(Named{plain, Opens, true, 1}, "open")
	add(Named{at, Opens, true, 2}, "openat")
	add(Named{plain, Creates, false, 0}, "mkdir", "mknod")
	add(Named{at, Creates, false, 0}, "mkdirat", "mknodat")
	add(Named{PathArg{None, 1}, Creates, false, 0}, "symlink")
	add(Named{PathArg{1, 2}, Creates, false, 0}, "symlinkat")
	add(Named{plain, Changes, true, 0}, "creat", "truncate", "chown", "utime", "utimes", "setxattr", "removexattr")
	add(Named{plain, Changes, false, 0}, "lchown", "lsetxattr", "lremovexattr")
	add(Named{at, Changes, true, 0}, "futimesat")
	add(Named{at, Changes, true, 2}, "setxattrat", "removexattrat")
	add(Named{at, Changes, true, 3}, "utimensat")
	add(Named{at, Changes, true, 4}, "fchownat")
	add(Named{plain, ChangesMode, true, 0}, "chmod")
	add(Named{at, ChangesMode, true, 0}, "fchmodat")
	add(Named{at, ChangesMode, true, 3}, "fchmodat2")
	add(Named{plain, Removes, false, 0}, "unlink", "rmdir")
	add(Named{at, Removes, false, 0}, "unlinkat")
	return calls
}
