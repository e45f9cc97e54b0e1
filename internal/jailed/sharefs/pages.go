package sharefs

import (
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/lisafs"
)

// The machine keeps pages of an open file even in a volatile tree, since a shared mapping
// needs them, and virtio-fs has no way to recall them. This file keeps those pages current.

// version tells one state of a file's content from another.
type version struct {
	changed lisafs.StatxTimestamp
	// settled says that the host's clock has since ticked, so that another write would get another stamp.
	settled bool
}

// The longest tick of a host that stamps files with fractions of a second, and of one that does not.
const (
	fineTick   = 50 * time.Millisecond
	coarseTick = 2*time.Second + fineTick
)

func versionOf(stat *lisafs.Statx, now time.Time) version {
	tick := fineTick
	if stat.Ctime.Nsec == 0 {
		tick = coarseTick
	}
	return version{stat.Ctime, now.Sub(time.Unix(stat.Ctime.Sec, int64(stat.Ctime.Nsec))) > tick}
}

// statBeforeRead answers the question that the machine asks before each read. It drops its pages only
// at another size or modification time, and a write can leave both as they were. Such a file is
// given a time that no other answer has. No program sees it, as stat asks again and names no open file.
func (f *FS) statBeforeRead(open *file, out *fuse.Attr) error {
	var stat lisafs.Statx
	if err := open.handle.StatTo(f.ctx, &stat); err != nil {
		return err
	}
	f.describe(open.node, &stat, out)
	if now := open.node.version; !open.checked.settled || open.checked.changed != now.changed {
		f.drops++
		out.Mtime, open.checked = f.drops, now
	}
	return nil
}

// chooseCaching decides whether a file that was just opened uses the machine's pages.
func (f *FS) chooseCaching(open *file, flags uint32) {
	n, access := open.node, flags&unix.O_ACCMODE
	if n.parent != nil && n.parent.tree == nil {
		// A share that is one file has one node, and so one set of pages, even when the host replaces it.
		var stat lisafs.Statx
		if open.handle.StatTo(f.ctx, &stat) == nil {
			open.identity = identityOf(&stat)
		}
	}
	// The pages would cut an append in two at their edge. A file that can be read keeps them, or it could not be mapped.
	appends := flags&unix.O_APPEND != 0 && access == unix.O_WRONLY
	pagesTaken := len(n.cached) > 0 && n.cached[open.identity] == 0
	if open.uncached = appends || pagesTaken; open.uncached {
		return
	}
	if n.cached == nil {
		n.cached = map[identity]int{}
	}
	n.cached[open.identity]++
	if open.mappable = access == unix.O_RDWR; open.mappable {
		n.mirror.join()
	}
}

func (f *FS) endCaching(open *file) {
	n := open.node
	if open.uncached {
		return
	}
	if n.cached[open.identity]--; n.cached[open.identity] == 0 {
		delete(n.cached, open.identity)
	}
	if open.mappable {
		n.mirror.leave(&f.mirrored)
	}
}
