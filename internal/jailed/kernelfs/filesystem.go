// Package kernelfs shows a share of the file server in gVisor's kernel, where it
// runs. It decides nothing: hiding, the layer and the quota are the server's.
//
// A call that starts after the host has changed a file sees the change. Names and
// attributes are cached only in folders that the server watches, and each call
// first asks the host whether a change is waiting. Content is never cached.
//
// A request costs more than a system call, so those that a scan will need are made in batches.
package kernelfs

import (
	"cmp"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/fspath"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/pgalloc"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"github.com/glassroom-sandbox/glassroom/internal/wire/filewire"
)

// filesystem implements vfs.FilesystemImpl.
//
// The order of locks is mu, inode.mapsMu, the memory manager's, inode.dataMu, a lane.
type filesystem struct {
	anyOwner bool
	vfsfs    vfs.Filesystem
	client   *filewire.Client
	kernel   *kernel.Kernel
	memory   *pgalloc.MemoryFile
	minor    uint32
	root     *dentry
	volume   Volume

	// pollMu is held while poll works, and so can keep it from the kernel's state.
	pollMu sync.Mutex

	// syncs counts the times that the server has been asked for changes.
	syncs atomic.Uint64

	// namesMu is held, with mu, to change a dentry's parent or name.
	namesMu sync.RWMutex

	// mu guards the rest and the tree. It is held across requests, but for those about a file's content.
	mu sync.Mutex
	// clock counts replies. began is the first that the current call can have had.
	clock, began uint64
	// expired is when it last turned out that any file may have gained a second name.
	expired time.Duration
	reply   filewire.Reply
	closed  []uint64 // handles, to go with the next request
	// later is what must wait until mu is released.
	later []func(context.Context)
	// refused is the last name that could not be looked up, and why.
	refused refusal
	// layerChanged is set while it is being found out what the host has done to the layer.
	layerChanged bool

	watches  map[int32]*dentry // by the server's number
	inodes   map[uint64]*inode // of open files
	held     []*dentry         // the folders that have a handle
	cached   int               // names, of at most maxNames
	maxNames int
	listeners
	lending
	// listCredit is how many folders may be listed on a guess.
	listCredit int
}

// never is later than any clock.
const never = math.MaxUint64

var start = time.Now()

func now() time.Duration { return time.Since(start) + 1 }

// Room is what a mount may use.
type Room struct {
	// Memory is for its cache, in bytes.
	Memory int64
	// Descriptors are those of the host that are left for all mounts.
	Descriptors *atomic.Int64
	// AnyOwner is for a sandbox with containers. See owner.go.
	AnyOwner bool
}

// Mount connects to the server at the other end of socket.
func Mount(ctx context.Context, system *vfs.VirtualFilesystem, socket int, room Room) (*vfs.Filesystem, *vfs.Dentry, error) {
	client, err := filewire.Dial(socket)
	if err != nil {
		return nil, nil, err
	}
	const bytesPerName = 700 // with the garbage collector's share
	fs := &filesystem{
		client: client, kernel: kernel.KernelFromContext(ctx), memory: pgalloc.MemoryFileFromContext(ctx),
		watches: map[int32]*dentry{}, inodes: map[uint64]*inode{}, maxNames: int(room.Memory / bytesPerName),
		lending: lending{spare: room.Descriptors, ready: map[*dentry]loan{}}, anyOwner: room.AnyOwner,
	}
	if err := fs.call(&filewire.Request{Op: filewire.Walk}); err != nil {
		return nil, nil, err
	}
	if fs.minor, err = system.GetAnonBlockDevMinor(); err != nil {
		return nil, nil, err
	}
	fs.root = fs.newDentry(nil, &fs.reply.Entries[0])
	fs.root.IncRef()
	fs.vfsfs.Init(system, kind{}, fs)
	return &fs.vfsfs, &fs.root.vfsd, nil
}

// kind names the file system in /proc/mounts. It is not registered, so nothing inside can mount it.
type kind struct{ vfs.FilesystemType }

func (kind) Name() string { return "glassroom" }

// begin starts a call, with all known that the host had changed by now.
func (fs *filesystem) begin() {
	keepFastPath()
	pending := fs.client.Pending()
	fs.mu.Lock()
	fs.began, fs.refused = fs.clock+1, refusal{}
	if fs.cached > fs.maxNames {
		fs.trim()
	}
	if pending {
		fs.takeChanges()
	}
}

func (fs *filesystem) end(ctx context.Context) {
	later := fs.later
	fs.later = nil
	fs.mu.Unlock()
	for _, do := range later {
		do(ctx)
	}
}

// call sends a request with mu held, and leaves the answer in fs.reply.
func (fs *filesystem) call(request *filewire.Request) error {
	lane := fs.client.Take()
	defer fs.client.Give(lane)
	return fs.callOn(lane, request)
}

func (fs *filesystem) callOn(lane *filewire.Lane, request *filewire.Request) error {
	if len(request.Path) > filewire.MaxPath || len(request.Other) > filewire.MaxPath {
		fs.reply = filewire.Reply{}
		return linuxerr.ENAMETOOLONG
	}
	fs.clock++
	if request.Op < filewire.Stat {
		request.Closed, fs.closed = fs.closed, fs.closed[:0]
	}
	return kernelError(lane.Call(request, &fs.reply))
}

// kernelError gives an errno the type by which the kernel knows it.
func kernelError(err error) error {
	if errno, ok := err.(unix.Errno); ok { //nolint:errorlint // it is never wrapped
		return linuxerr.ErrorFromUnix(errno)
	}
	return err
}

// Release does nothing: a share is mounted for as long as the kernel runs.
func (*filesystem) Release(context.Context) {}

func (fs *filesystem) Sync(ctx context.Context) (err error) {
	fs.begin()
	defer fs.end(ctx)
	for _, in := range fs.inodes {
		err = cmp.Or(err, in.flush(ctx))
	}
	return err
}

func (fs *filesystem) DrainDentryCache(ctx context.Context) error {
	fs.begin()
	defer fs.end(ctx)
	fs.trim()
	return nil
}

func (*filesystem) MountOptions() string { return "" }

func (*filesystem) LandlockCheckedOps() vfs.LandlockOps {
	return vfs.LandlockOpOpen | vfs.LandlockOpMkdir | vfs.LandlockOpMknod | vfs.LandlockOpSymlink |
		vfs.LandlockOpUnlink | vfs.LandlockOpRmdir | vfs.LandlockOpLink | vfs.LandlockOpRename
}

func (fs *filesystem) PrependPath(_ context.Context, root, of vfs.VirtualDentry, b *fspath.Builder) error {
	fs.namesMu.RLock()
	defer fs.namesMu.RUnlock()
	for d := dentryOf(of.Dentry()); ; d = d.parent {
		for d.folder != nil && d.folder.movedTo != nil {
			d = d.folder.movedTo
		}
		switch {
		case of.Mount() == root.Mount() && &d.vfsd == root.Dentry():
			return vfs.PrependPathAtVFSRootError{}
		case of.Mount() != nil && &d.vfsd == of.Mount().Root():
			return nil
		case d.parent == nil:
			return vfs.PrependPathAtNonMountRootError{}
		}
		b.PrependComponent(d.name)
	}
}

func (fs *filesystem) IsDescendant(root, of vfs.VirtualDentry) (found bool) {
	fs.WalkAncestors(of.Dentry(), func(d *vfs.Dentry) bool {
		found = d == root.Dentry()
		return !found
	})
	return found
}

func (fs *filesystem) WalkAncestors(from *vfs.Dentry, visit func(*vfs.Dentry) bool) {
	fs.namesMu.RLock()
	defer fs.namesMu.RUnlock()
	for d := dentryOf(from); d != nil && visit(&d.vfsd); {
		d = d.parent
	}
}
