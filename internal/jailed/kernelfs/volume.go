package kernelfs

import (
	"sync/atomic"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/pgalloc"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"github.com/glassroom-sandbox/glassroom/internal/wire/filewire"
)

// Volume is a share that a kernel can be saved with. The state has the names that are in
// use, and no content and no connection. A restore connects it again, or leaves it stale.
type Volume struct {
	// Key says which volume it is, and where. It is empty once it is stale.
	Key   string
	Mount *vfs.Mount
}

// savedPlace is where an open file was at the last save. The path is empty for one that was deleted.
type savedPlace struct {
	isFile bool
	path   string
	born   int64
}

func (fs *filesystem) isVolume() bool { return fs.volume.Mount != nil }

// NewVolume connects to the server at the other end of socket. Its mount is yet to be put in place.
func NewVolume(
	ctx context.Context, system *vfs.VirtualFilesystem, key string, socket int, memory int64, flags vfs.MountFlags,
) (*Volume, error) {
	share, root, err := Mount(ctx, system, socket, Room{Memory: memory, Descriptors: &atomic.Int64{}, AnyOwner: true})
	if err != nil {
		return nil, err
	}
	fs := share.Impl().(*filesystem)
	fs.volume = Volume{Key: key, Mount: system.NewDisconnectedMount(share, root, &vfs.MountOptions{Flags: flags})}
	return &fs.volume, nil
}

func volumesOf(ctx context.Context, system *vfs.VirtualFilesystem) (volumes []*filesystem) {
	for _, mounted := range system.GetFilesystems() {
		if fs, ours := mounted.Impl().(*filesystem); ours && fs.isVolume() {
			volumes = append(volumes, fs)
		}
		mounted.DecRef(ctx) // a volume keeps its own mount, and so lasts
	}
	return volumes
}

// FreezeVolumes readies the volumes of a paused kernel for a save. They change nothing in the kernel until thaw.
func FreezeVolumes(ctx context.Context, system *vfs.VirtualFilesystem) (thaw func()) {
	volumes := volumesOf(ctx, system)
	for _, fs := range volumes {
		fs.pollMu.Lock()
		fs.begin()
		fs.trim()
		for _, in := range fs.inodes {
			in.place = in.locate()
		}
		fs.end(ctx)
	}
	return func() {
		for _, fs := range volumes {
			fs.pollMu.Unlock()
		}
	}
}

// locate asks the server, which knows also of the moves that others have made.
func (in *inode) locate() savedPlace {
	handle := in.handle.Load()
	place := savedPlace{isFile: handle != 0}
	if !place.isFile {
		return place
	}
	lane := in.fs.client.Take()
	defer in.fs.client.Give(lane)
	described, err := exchange(lane, &filewire.Request{Op: filewire.Stat, Handle: handle})
	if err != nil {
		return place
	}
	place.born = described.Entries[0].Btime
	if found, err := exchange(lane, &filewire.Request{Op: filewire.Locate, Handle: handle, Length: unix.PathMax}); err == nil {
		place.path = string(lane.Data[:found.Length])
	}
	return place
}

// RestoreVolumes must come before any task of a restored kernel runs. It connects each saved volume
// whose key is among sockets, and takes that out of the map. It returns the mounts of those that are now stale.
func RestoreVolumes(ctx context.Context, system *vfs.VirtualFilesystem, sockets map[string]int) (stale []*vfs.Mount, err error) {
	for _, fs := range volumesOf(ctx, system) {
		if socket, kept := sockets[fs.volume.Key]; kept {
			delete(sockets, fs.volume.Key)
			if fs.client, err = filewire.Dial(socket); err != nil {
				return nil, err
			}
		} else {
			stale = append(stale, fs.volume.Mount)
			fs.volume.Key, fs.client = "", filewire.Disconnected()
		}
		fs.resume(ctx)
	}
	return stale, nil
}

func (fs *filesystem) resume(ctx context.Context) {
	fs.kernel, fs.memory = kernel.KernelFromContext(ctx), pgalloc.MemoryFileFromContext(ctx)
	fs.watches, fs.lending = map[int32]*dentry{}, lending{spare: &atomic.Int64{}}
	fs.begin()
	defer fs.end(ctx)
	for number, in := range fs.inodes {
		if in.place.isFile && !in.reopen() {
			delete(fs.inodes, number)
		}
	}
	fs.root.dropStale()
	if fs.polling = len(fs.listening) > 0; fs.polling {
		go fs.poll()
	}
}

// reopen leaves the file stale, unless the very same one is still in its place.
func (in *inode) reopen() bool {
	fs := in.fs
	if in.place.path == "" || fs.call(&filewire.Request{Op: filewire.Open, Path: in.place.path}) != nil || fs.reply.Handle == 0 {
		return false
	}
	handle, found := fs.reply.Handle, fs.reply.Entries[0]
	if found.Inode != in.number || found.Btime != in.place.born {
		fs.closeHandle(handle, true)
		return false
	}
	in.addHandle(handle)
	in.writer.Store(handle)
	return true
}

// dropStale frees the names of stale files. A new file there may have the old one's number.
func (d *dentry) dropStale() {
	for _, child := range d.folder.children {
		if child.folder != nil {
			child.dropStale()
		} else if in := child.inode.Load(); in != nil && in.handle.Load() == filewire.Stale {
			child.drop()
		}
	}
}
