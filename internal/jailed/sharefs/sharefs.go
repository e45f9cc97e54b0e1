// Package sharefs shows the file servers' trees to a machine as one FUSE file
// system, with tree N in the folder N, and this program beside them. It runs in the machine's jail and decides
// nothing: hiding, quotas and read-only folders are enforced by the servers, which
// take it for as hostile as the kernel that it answers.
package sharefs

import (
	"container/list"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/lisafs"
	"gvisor.dev/gvisor/pkg/unet"

	"github.com/glassroom-sandbox/glassroom/internal/helper"
	"github.com/glassroom-sandbox/glassroom/internal/wire/owners"
	"github.com/glassroom-sandbox/glassroom/internal/wire/setup"
)

// Tree is a setup.Tree with its connection.
type Tree struct {
	setup.Tree
	Socket int
	// Image, if set, has the owners, modes and extended attributes to show.
	Image *owners.View
}

type tree struct {
	Tree
	client *lisafs.Client
}

// FS implements fuse.RawFileSystem.
type FS struct {
	fuse.RawFileSystem // answers ENOSYS
	ctx                context.Context
	maxIdle            int
	// program is the id of that node, and of the one open file that serves for it.
	program uint64
	// mirrored counts the pages of all mirrors.
	mirrored atomic.Int64

	// mu guards the rest, and every node. Reads and writes of open files go on without it.
	mu      sync.Mutex
	nodes   map[uint64]*node
	files   map[uint64]*file
	lastID  uint64
	idle    list.List // of the nodes whose handles may be closed, the longest unused first
	devices map[device]uint64
	// drops counts the times that the machine was made to drop a file's pages.
	drops uint64
}

// New connects to the trees. Each handle costs a server descriptors, so at most
// maxIdle are kept of files that are not open.
func New(trees []Tree, program, maxIdle int) (*FS, error) {
	top := &node{id: fuse.FUSE_ROOT_ID, kind: unix.S_IFDIR, lookups: 1, own: &fuse.Attr{Ino: 1, Mode: unix.S_IFDIR | 0o555, Nlink: 2}}
	f := &FS{
		RawFileSystem: fuse.NewDefaultRawFileSystem(), ctx: context.Background(), maxIdle: maxIdle,
		nodes: map[uint64]*node{top.id: top}, files: map[uint64]*file{}, lastID: top.id, devices: map[device]uint64{},
	}
	if err := f.addProgram(top, program); err != nil {
		return nil, err
	}
	for i, settings := range trees {
		t, root, err := connect(settings)
		if err != nil {
			return nil, fmt.Errorf("connecting to a file server: %w", err)
		}
		n := f.newNode(t, top, strconv.Itoa(i))
		n.kind, n.identity = kindOf(&root.Stat), identityOf(&root.Stat)
		n.mountsBelow = settings.MountPoints
		// A root has no name by which to find it again, so it is never let go.
		n.handle, n.opens = t.client.NewFD(root.ControlFD), 1
	}
	return f, nil
}

func (f *FS) addProgram(top *node, fd int) error {
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return err
	}
	n := f.newNode(nil, top, string(helper.Machine))
	n.kind, n.own = unix.S_IFREG, &fuse.Attr{Ino: ownInodes | n.id, Mode: unix.S_IFREG | 0o555, Nlink: 1, Size: uint64(stat.Size)}
	f.program, f.files[n.id] = n.id, &file{node: n, direct: fd}
	return nil
}

func connect(settings Tree) (*tree, lisafs.Inode, error) {
	socket, err := unet.NewSocket(settings.Socket)
	if err != nil {
		return nil, lisafs.Inode{}, err
	}
	client, root, folder, err := lisafs.NewClient(socket)
	if err != nil {
		return nil, root, err
	}
	if folder >= 0 {
		unix.Close(folder)
	}
	return &tree{settings, client}, root, client.StartChannels()
}

// Options are those that the file system is written for.
func Options() *fuse.MountOptions {
	return &fuse.MountOptions{
		MaxWrite: 1 << 20, MaxBackground: 32,
		// A link that the host has given another target is another node; see sameFile.
		EnableSymlinkCaching: true,
		// Looking up each name of a listing would count as an attempt on a hidden file.
		DisableReadDirPlus: true,
		// The host's kernel clears set-id bits, which spares a question before each write.
		ExtraCapabilities: fuse.CAP_HANDLE_KILLPRIV_V2,
	}
}

// keep is for how long the machine may rely on what it is told of a tree.
func (t *tree) keep() time.Duration {
	if t != nil && t.Volatile {
		return 0
	}
	return 24 * time.Hour
}

// on runs a request about one node, with the lock held.
func (f *FS) on(id uint64, request func(*node) error) fuse.Status {
	f.mu.Lock()
	defer f.mu.Unlock()
	defer f.trim()
	n := f.nodes[id]
	if n == nil {
		return fuse.Status(unix.ESTALE)
	}
	return status(request(n))
}

// onServer is on for a request that only a server can answer.
func (f *FS) onServer(id uint64, request func(*node, *lisafs.ClientFD) error) fuse.Status {
	return f.on(id, func(n *node) error {
		handle, err := f.handleOf(n)
		if err != nil {
			return err
		}
		return request(n, handle)
	})
}

func status(err error) fuse.Status {
	if err == nil {
		return fuse.OK
	}
	if errno, ok := errors.AsType[unix.Errno](err); ok && errno != unix.ENOSYS {
		return fuse.Status(errno)
	}
	return fuse.EIO
}
