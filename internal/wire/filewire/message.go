// Package filewire is the protocol between gVisor's kernel and the file server,
// and runs in both. The server takes every request for hostile.
//
// A request names a file by its path in the share, so that what the kernel has
// cached costs the server no descriptor. Only an open file has a handle.
package filewire

import (
	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
)

// Op is what a Request asks for.
type Op uint8

// The kernel sends one request at a time, but for those from Stat on, which
// need a Handle. Where there is both a Path and a Handle, the Handle counts.
const (
	// Walk returns an entry for each name of Path, less the first Offset. The
	// share's root is name zero. It stops at an error, or at what is no folder.
	Walk Op = iota + 1
	// List returns the folder at Path, and then its entries. With the flag More it
	// continues the last listing. Other has more paths, joined by NUL, for as many
	// listings as fit. Each starts with its folder, which is Bare if there is none.
	List
	// Changes returns what the host has changed in watched folders.
	Changes
	// Open takes the Flags of open, and returns an entry, a handle and up to Length bytes.
	Open
	// Create makes a file with a Mode. Unless Flags is O_PATH, it is also opened.
	// Like the next two, it returns the new entry, and after that an Exclusive parent's.
	Create
	Mkdir
	// Symlink makes Path a link to Other.
	Symlink
	// Link gives Path the second name Other.
	Link
	// Remove takes the Flags of unlinkat, and Rename those of renameat2.
	Remove
	Rename
	// SetAttr sets what the STATX bits of Flags name: Length, Mode, Atime and Mtime.
	SetAttr
	// StatFS returns a linux.Statfs as data.
	StatFS
	// These name the attribute in Other. Values, and the list, are data.
	GetXattr
	ListXattr
	SetXattr
	RemoveXattr
	// Lend sends read-only descriptors on the socket, for the paths in Other, which are joined
	// by NUL. It returns an entry for as many as it had time for, which is Bare if the file cannot be lent.
	Lend
	// Hold returns a handle of a folder, and Locate a handle's present path, as data.
	Hold
	Locate
	// Close does nothing but carry Closed.
	Close

	Stat
	Read
	// Write appends if Flags is O_APPEND. It returns the Length written and the Offset after it.
	Write
	Allocate
	// Sync also takes the Path of a folder.
	Sync
)

// Flags of Walk and List.
const (
	// More continues a listing.
	More = 1 << iota
	// Watched says that a program inside watches the folder, so the server should too.
	Watched
)

// Stale is the handle of a file that can no longer be reached. A request about it fails with ESTALE.
const Stale = 1<<64 - 1

// Request is one call. Its data is in the lane.
type Request struct {
	Op             Op
	Flags, Mode    uint32
	Handle         uint64
	Offset, Length int64
	Atime, Mtime   unix.Timespec
	Path, Other    string
	// Closed are handles to let go of first.
	Closed []uint64
}

// Reply answers a Request. Length bytes of data are in the lane.
type Reply struct {
	Errno          unix.Errno
	Handle         uint64
	Offset, Length int64
	// More says that a listing goes on.
	More bool
	// Lost says that Changes is not all that has changed.
	Lost    bool
	Entries []Entry
	Changes []Change
}

// Attr is what stat shows. Times are Unix nanoseconds.
type Attr struct {
	Mode, Nlink, UID, GID      uint32
	Inode                      uint64
	Size, Blocks               int64
	Atime, Mtime, Ctime, Btime int64
}

// AttrOf gives a file of the host the number and the owner that the sandbox sees.
func AttrOf(st *unix.Statx_t, inode uint64, uid, gid uint32) Attr {
	return Attr{
		Mode: uint32(st.Mode), Nlink: st.Nlink, UID: uid, GID: gid, Inode: inode, Size: int64(st.Size), Blocks: int64(st.Blocks),
		Atime: layer.Nanos(st.Atime), Mtime: layer.Nanos(st.Mtime), Ctime: layer.Nanos(st.Ctime), Btime: layer.Nanos(st.Btime),
	}
}

// Kind is the S_IFMT part of the mode.
func (a *Attr) Kind() uint32 { return a.Mode & unix.S_IFMT }

// Traits say how far an Entry can be relied on.
type Traits struct {
	// Bare entries of a listing have only a name, a kind and an inode number.
	Bare bool
	// InLayer says that the layer has it, so the host cannot replace it.
	InLayer bool
	// Own says that only the sandbox changes it.
	Own bool
	// Linked says that it can change under another name.
	Linked bool
	// Lendable says that it is worth a Lend.
	Lendable bool
	// Head marks the folder that starts a listing. Partial says that a name may exist though it is not in that.
	Head, Partial bool
}

// Entry is one name, and what stands there.
type Entry struct {
	Name string
	Attr
	Traits
	// Target is that of a link.
	Target string
	// Watch, for a folder that was walked to or listed, says how the kernel learns
	// of changes in it: by Changes with this number, or as one of the two below.
	Watch int32
}

const (
	// Unwatched folders can change without a word.
	Unwatched = 0
	// Exclusive folders are changed by the sandbox alone.
	Exclusive = -1
)

// Change is the host's inotify events for one name. With no name, it is about the folder itself.
type Change struct {
	Watch int32
	Mask  uint32
	// Left and Came are the cookies of IN_MOVED_FROM and IN_MOVED_TO.
	Left, Came uint32
	Name       string
}

// NameEvents change what a name leads to.
const NameEvents = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVED_FROM | unix.IN_MOVED_TO

// Limits that keep a message within its room.
const (
	MaxPath    = 64 << 10
	MaxClosed  = 256
	MaxLent    = 64
	MaxChanges = 800
	// MaxEntryBytes bounds the sum of Entry.Bytes in a reply, but for one more entry.
	MaxEntryBytes = messageRoom - 16<<10
)

// Bytes is no less than what an entry takes in a message.
func (e *Entry) Bytes() int { return 112 + len(e.Name) + len(e.Target) }
