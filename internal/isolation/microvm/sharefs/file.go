package sharefs

import (
	"errors"
	"io"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/lisafs"
)

// file is an open file or folder.
type file struct {
	node   *node
	handle lisafs.ClientFD
	// direct is a descriptor to read from, if the server gave one, or -1.
	direct  int
	entries []fuse.DirEntry
}

func (f *FS) open(n *node, handle lisafs.FDID, direct int, out *fuse.OpenOut) {
	n.opens++
	f.wake(n)
	f.lastID++
	f.files[f.lastID] = &file{node: n, handle: n.tree.client.NewFD(handle), direct: direct}
	out.Fh = f.lastID
	// The machine still drops a file's pages when it sees another size or time.
	if !n.tree.Volatile {
		out.OpenFlags = fuse.FOPEN_KEEP_CACHE
	}
	if n.tree.Fixed && n.kind == unix.S_IFDIR {
		out.OpenFlags |= fuse.FOPEN_CACHE_DIR
	}
}

func (f *FS) Open(_ <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	if in.NodeId == f.program {
		out.Fh, out.OpenFlags = f.program, fuse.FOPEN_KEEP_CACHE
		return fuse.OK
	}
	return f.onServer(in.NodeId, func(n *node, handle *lisafs.ClientFD) error {
		if n.kind != unix.S_IFREG && n.kind != unix.S_IFDIR {
			return unix.EPERM
		}
		opened, direct, err := handle.OpenAt(f.ctx, in.Flags&unix.O_ACCMODE)
		if err == nil {
			f.open(n, opened, direct, out)
		}
		return err
	})
}

func (f *FS) OpenDir(cancel <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	return f.Open(cancel, in, out)
}

func (f *FS) Create(_ <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	return f.onServer(in.NodeId, func(parent *node, folder *lisafs.ClientFD) error {
		made, opened, direct, err := folder.OpenCreateAt(f.ctx, name, in.Flags&unix.O_ACCMODE, linux.FileMode(in.Mode&permissions), lisafs.NoUID, lisafs.NoGID)
		if errors.Is(err, unix.EEXIST) && in.Flags&unix.O_EXCL == 0 {
			return unix.ESTALE // the host has made it meanwhile, so the machine should look again
		} else if err == nil {
			f.open(f.adopt(parent, name, &made, &out.EntryOut), opened, direct, &out.OpenOut)
		}
		return err
	})
}

func (f *FS) Release(_ <-chan struct{}, in *fuse.ReleaseIn) {
	f.mu.Lock()
	defer f.mu.Unlock()
	open := f.files[in.Fh]
	if open == nil || in.Fh == f.program {
		return
	}
	delete(f.files, in.Fh)
	if open.direct >= 0 {
		unix.Close(open.direct)
	}
	n := open.node
	// At once, or a file that is deleted next would keep its room for a while.
	n.tree.client.CloseFD(f.ctx, open.handle.ID(), !n.tree.Fixed)
	n.opens--
	if f.rest(n); n.parent == nil {
		f.orphan(n)
	}
	f.prune(n)
	f.trim()
}

func (f *FS) ReleaseDir(in *fuse.ReleaseIn) { f.Release(nil, in) }

func (f *FS) opened(id uint64) *file {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.files[id]
}

// onFile has a server answer a request about an open file, without the lock.
func (f *FS) onFile(id uint64, request func(*file) error) fuse.Status {
	open := f.opened(id)
	if open == nil || id == f.program {
		return fuse.EBADF
	}
	return status(request(open))
}

func (f *FS) Read(_ <-chan struct{}, in *fuse.ReadIn, buf []byte) (result fuse.ReadResult, code fuse.Status) {
	if open := f.opened(in.Fh); open != nil && open.direct >= 0 {
		return fuse.ReadResultFd(uintptr(open.direct), int64(in.Offset), len(buf)), fuse.OK
	}
	code = f.onFile(in.Fh, func(open *file) error {
		n, err := open.handle.Read(f.ctx, buf, in.Offset)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		result = fuse.ReadResultData(buf[:n])
		return nil
	})
	return result, code
}

func (f *FS) Write(_ <-chan struct{}, in *fuse.WriteIn, data []byte) (written uint32, code fuse.Status) {
	code = f.onFile(in.Fh, func(open *file) error {
		n, err := open.handle.Write(f.ctx, data, in.Offset)
		if written = uint32(n); n > 0 {
			return nil // the next write meets the error
		}
		return err
	})
	return written, code
}

func (f *FS) Fsync(_ <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	return f.onFile(in.Fh, func(open *file) error { return open.handle.Sync(f.ctx) })
}

func (f *FS) FsyncDir(cancel <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	return f.Fsync(cancel, in)
}

func (f *FS) Fallocate(_ <-chan struct{}, in *fuse.FallocateIn) fuse.Status {
	return f.onFile(in.Fh, func(open *file) error { return open.handle.Allocate(f.ctx, uint64(in.Mode), in.Offset, in.Length) })
}

// Flush tells the machine that it need not ask again: every write has reached the server.
func (*FS) Flush(<-chan struct{}, *fuse.FlushIn) fuse.Status { return fuse.ENOSYS }
