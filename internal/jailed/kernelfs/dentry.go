package kernelfs

import (
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"github.com/glassroom-sandbox/glassroom/internal/wire/filewire"
)

// dentry is a name, and what the server last said of it. It implements vfs.DentryImpl.
type dentry struct {
	vfsd     vfs.Dentry
	fs       *filesystem
	folder   *folder // nil for anything else
	local    *local  // nil for what the server has
	refs     atomic.Int32
	gone     atomic.Bool // no longer in parent
	inode    atomic.Pointer[inode]
	watches  atomic.Pointer[vfs.Watches]
	landlock vfs.LandlockFileSlot

	parent *dentry
	name   string

	attr   filewire.Attr
	target string
	traits filewire.Traits
	// touched says that the sandbox has changed it since attr, so that a difference is not the host's.
	touched bool
	// pins counts the mount points at or below it, which stay whatever the host does.
	pins  int32
	opens int32
	// seen is the clock of the last reply about it, or zero if it has changed since.
	seen uint64
	// fetched is the time of that reply, or zero if only attr has changed since.
	fetched time.Duration
	// version is that of inode at that time.
	version uint64
}

// folder is what is known of a folder's entries.
type folder struct {
	children map[string]*dentry
	absent   map[string]uint64 // the clock at which each was missing
	order    []*dentry         // the children by name, or nil
	folders  []*dentry         // those of order that are folders
	watch    int32
	// since is the clock from which every change in it has been told, or never.
	since uint64
	// listed is the clock of the last listing, or zero. partial is filewire.Traits.Partial.
	listed  uint64
	partial bool
	// misses counts the requests since then that a listing would have spared.
	misses int32
	// used says that a call has looked in it. guessed says that none has since it was listed on a guess.
	used, guessed bool
	// unguessable says that the server would not list it on one.
	unguessable bool
	// listedAt is when the attributes of the last listing were fetched.
	listedAt time.Duration
	// handle, if a process has worked in it, lets the server find it again.
	handle uint64
	// movedTo is where the host has moved a folder that is gone.
	movedTo *dentry
}

func dentryOf(d *vfs.Dentry) *dentry { return d.Impl().(*dentry) }

func (fs *filesystem) newDentry(parent *dentry, e *filewire.Entry) *dentry {
	d := &dentry{fs: fs, parent: parent, name: e.Name}
	d.vfsd.Init(d)
	if e.Kind() == unix.S_IFDIR {
		d.folder = &folder{since: never}
	}
	d.take(e)
	if parent != nil {
		parent.add(d)
	}
	return d
}

func (d *dentry) add(child *dentry) {
	f := d.folder
	if f.children == nil {
		f.children = map[string]*dentry{}
	}
	if _, wasAbsent := f.absent[child.name]; !wasAbsent {
		d.fs.cached++
	}
	delete(f.absent, child.name)
	f.children[child.name], f.order = child, nil
}

// sorted returns a folder's children by name. The caller does not change it.
func (d *dentry) sorted() []*dentry {
	f := d.folder
	if f.order == nil {
		f.order = slices.AppendSeq(make([]*dentry, 0, len(f.children)), maps.Values(f.children))
		slices.SortFunc(f.order, byName)
		f.folders = nil
		for _, child := range f.order {
			if child.folder != nil {
				f.folders = append(f.folders, child)
			}
		}
	}
	return f.order
}

// sortedFolders is sorted without the files.
func (d *dentry) sortedFolders() []*dentry {
	d.sorted()
	return d.folder.folders
}

func byName(a, b *dentry) int { return strings.Compare(a.name, b.name) }

func (d *dentry) mode() linux.FileMode { return linux.FileMode(d.attr.Mode) }
func (d *dentry) kind() uint32         { return d.attr.Kind() }

func (d *dentry) permits(creds *auth.Credentials, access vfs.AccessTypes) error {
	uid, gid := d.owner(creds)
	return vfs.GenericCheckPermissions(creds, access, d.mode(), nil, uid, gid)
}

// appendPath adds the dentry's path in the share, and counts its names.
func (d *dentry) appendPath(path []byte) (_ []byte, depth int) {
	if d.parent == nil {
		return path, 0
	}
	path, depth = d.parent.appendPath(path)
	return appendName(path, d.name), depth + 1
}

func appendName(path []byte, name string) []byte {
	if len(path) > 0 {
		path = append(path, '/')
	}
	return append(path, name...)
}

func (d *dentry) path() string {
	path, _ := d.appendPath(make([]byte, 0, 128))
	return string(path)
}

func (d *dentry) pathOf(name string) string {
	path, _ := d.appendPath(make([]byte, 0, 128))
	return string(appendName(path, name))
}

// contains reports whether other is d or lies below it.
func (d *dentry) contains(other *dentry) bool {
	for other != nil && other != d {
		other = other.parent
	}
	return other != nil
}

func (d *dentry) addPins(count int32) {
	for ; d != nil && count != 0; d = d.parent {
		d.pins += count
	}
}

func (fs *filesystem) statx(a *filewire.Attr) linux.Statx {
	stat := linux.Statx{
		Mask: linux.STATX_BASIC_STATS, Blksize: 4096, Mode: uint16(a.Mode), Nlink: a.Nlink, UID: a.UID, GID: a.GID,
		Ino: a.Inode, Size: uint64(a.Size), Blocks: uint64(a.Blocks), DevMajor: linux.UNNAMED_MAJOR, DevMinor: fs.minor,
		Atime: timestamp(a.Atime), Mtime: timestamp(a.Mtime), Ctime: timestamp(a.Ctime), Btime: timestamp(a.Btime),
	}
	if a.Btime != 0 {
		stat.Mask |= linux.STATX_BTIME
	}
	return stat
}

func timestamp(nanos int64) linux.StatxTimestamp {
	t := unix.NsecToTimespec(nanos)
	return linux.StatxTimestamp{Sec: t.Sec, Nsec: uint32(t.Nsec)}
}

// References only keep a dentry in the cache. It holds nothing that must be released.

func (d *dentry) IncRef()                { d.refs.Add(1) }
func (d *dentry) TryIncRef() bool        { d.IncRef(); return true }
func (d *dentry) DecRef(context.Context) { d.refs.Add(-1) }

func (d *dentry) LandlockSlot() vfs.LandlockSlot { return &d.landlock }

// notRunning is the count of a file that is not open.
var notRunning vfs.WriteCount

// WriteCount implements vfs.WriteCounter, which keeps a running program from being written.
func (d *dentry) WriteCount() *vfs.WriteCount {
	if in := d.inode.Load(); in != nil {
		return &in.running
	}
	return &notRunning
}
