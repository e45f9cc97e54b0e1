package kernelfs

import (
	"slices"
	"sync/atomic"

	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"github.com/glassroom-sandbox/glassroom/internal/wire/filewire"
)

// inode is a file or folder that is open, under however many names.
type inode struct {
	fs      *filesystem
	number  uint64
	locks   vfs.FileLocks
	running vfs.WriteCount
	// version counts the sandbox's changes to the content, before each and after.
	version atomic.Uint64
	// handle is any of handles, and writer the one that was last opened for writing.
	handle, writer atomic.Uint64
	// lent is a descriptor of the host's file, if the first open got one. first is the name that that had.
	lent  int
	first *dentry

	// filesystem.mu guards these.
	opens, writers int
	handles        []uint64
	// written says that the handles were open for writing, or the file has no name, so they are closed at once.
	written bool
	place   savedPlace

	pages
}

// acquire opens the inode that d stands for, until release.
func (d *dentry) acquire(number uint64) *inode {
	in := d.fs.inodes[number]
	if in == nil {
		in = &inode{fs: d.fs, number: number, lent: noDescriptor, first: d}
		d.fs.inodes[number] = in
	}
	in.opens++
	if d.opens++; d.opens == 1 {
		d.inode.Store(in)
		d.version = in.version.Load()
	}
	return in
}

func (in *inode) addHandle(handle uint64) {
	if handle == 0 {
		return
	} else if !slices.Contains(in.handles, handle) {
		in.handles = append(in.handles, handle)
	}
	in.handle.Store(handle)
}

func (d *dentry) release(in *inode) {
	fs := d.fs
	if d.opens--; d.opens == 0 {
		d.inode.Store(nil)
	}
	if in.opens--; in.opens > 0 {
		return
	}
	if fs.inodes[in.number] == in { // a stale one has given up its number
		delete(fs.inodes, in.number)
	}
	if in.closeHostFile(); in.lent != noDescriptor {
		fs.giveBack(in.lent)
	}
	// Most handles can wait for the next request. The host must be told when a
	// file is complete, and the quota when a deleted one has been let go. In a volume, others delete too.
	urgent := in.written && !d.traits.Own || d.gone.Load() || fs.isVolume()
	for i, handle := range in.handles {
		fs.closeHandle(handle, urgent && i == len(in.handles)-1)
	}
}

func (fs *filesystem) closeHandle(handle uint64, urgent bool) {
	if fs.closed = append(fs.closed, handle); urgent || len(fs.closed) == filewire.MaxClosed {
		_ = fs.call(&filewire.Request{Op: filewire.Close}) // which cannot fail
	}
}

// exchange sends a request about a handle, without filesystem.mu.
func exchange(lane *filewire.Lane, request *filewire.Request) (reply filewire.Reply, err error) {
	err = kernelError(lane.Call(request, &reply))
	return reply, err
}

// ask is exchange for a request that has no data.
func (fs *filesystem) ask(request *filewire.Request) (filewire.Reply, error) {
	lane := fs.client.Take()
	defer fs.client.Give(lane)
	return exchange(lane, request)
}

func (in *inode) size() (int64, error) {
	reply, err := in.fs.ask(&filewire.Request{Op: filewire.Stat, Handle: in.handle.Load()})
	if err != nil {
		return 0, err
	}
	return reply.Entries[0].Size, nil
}
