package sharefs

import (
	"errors"
	"io"
	"slices"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/lisafs"

	"github.com/glassroom-sandbox/glassroom/internal/jailed/fileserver"
)

// file is an open file or folder.
type file struct {
	node   *node
	handle lisafs.ClientFD
	// direct is a descriptor to read from, if the server gave one, or -1.
	direct  int
	entries []fuse.DirEntry

	// identity is the file that was opened, and checked its version when the machine last asked through this open.
	identity identity
	checked  version
	// uncached says that its reads and writes go past the machine's pages, and mappable that it can dirty them.
	uncached, mappable bool
}

// followsHost reports whether it is a regular file that the host may change.
func (open *file) followsHost() bool {
	return open.node.kind == unix.S_IFREG && open.node.tree != nil && open.node.tree.Volatile
}

func (f *FS) open(n *node, flags uint32, handle lisafs.FDID, direct int, out *fuse.OpenOut) {
	n.opens++
	f.wake(n)
	f.lastID++
	open := &file{node: n, handle: n.tree.client.NewFD(handle), direct: direct, identity: n.identity, checked: n.version}
	f.files[f.lastID], out.Fh = open, f.lastID
	switch {
	case open.followsHost():
		// Without FOPEN_KEEP_CACHE, the machine drops the file's pages at each open.
		if f.chooseCaching(open, flags); open.uncached {
			out.OpenFlags = fuse.FOPEN_DIRECT_IO
		}
	case n.tree.Fixed && n.kind == unix.S_IFDIR:
		out.OpenFlags = fuse.FOPEN_KEEP_CACHE | fuse.FOPEN_CACHE_DIR
	case !n.tree.Volatile:
		out.OpenFlags = fuse.FOPEN_KEEP_CACHE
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
			f.open(n, in.Flags, opened, direct, out)
		}
		return err
	})
}

func (f *FS) OpenDir(cancel <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	return f.Open(cancel, in, out)
}

// createTries bounds how often a create goes round a host that keeps making and removing the name.
const createTries = 100

func (f *FS) Create(_ <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	return f.onServer(in.NodeId, func(parent *node, folder *lisafs.ClientFD) error {
		mode := linux.FileMode(in.Mode & permissions)
		for range createTries {
			found, opened, direct, err := folder.OpenCreateAt(f.ctx, name, in.Flags&unix.O_ACCMODE, mode, lisafs.NoUID, lisafs.NoGID)
			if errors.Is(err, unix.EEXIST) && in.Flags&unix.O_EXCL == 0 {
				found, opened, direct, err = f.openExisting(folder, name, in.Flags)
				if errors.Is(err, unix.ENOENT) {
					continue
				}
			}
			if err == nil {
				f.open(f.adopt(parent, name, &found, &out.EntryOut), in.Flags, opened, direct, &out.OpenOut)
			}
			return err
		}
		return unix.ESTALE
	})
}

// openExisting finishes a create of a file that the host has made since the machine looked. The
// machine would look again at ESTALE, but only once. It takes the file for new, so it does not truncate it.
func (f *FS) openExisting(folder *lisafs.ClientFD, name string, flags uint32) (lisafs.Inode, lisafs.FDID, int, error) {
	found, err := folder.Walk(f.ctx, name)
	if err != nil {
		return found, lisafs.InvalidFDID, -1, err
	}
	handle := folder.Client().NewFD(found.ControlFD)
	if kindOf(&found.Stat) != unix.S_IFREG {
		handle.Close(f.ctx, false)
		return found, lisafs.InvalidFDID, -1, unix.ESTALE // only the machine can follow a link
	}
	opened, direct, err := handle.OpenAt(f.ctx, flags&(unix.O_ACCMODE|unix.O_TRUNC))
	if err != nil {
		handle.Close(f.ctx, false)
	} else if flags&unix.O_TRUNC != 0 {
		found.Stat.Size, found.Stat.Blocks = 0, 0
	}
	return found, opened, direct, err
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
	if open.followsHost() {
		f.endCaching(open)
	}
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
		n, err := f.throughPages(open, in.ReadFlags&fuse.READ_LOCKOWNER == 0, func(m *mirror) (int, error) {
			n, err := f.readAt(open, buf, in.Offset)
			if err == nil && m != nil {
				clear(buf[n:]) // as the machine does with the rest of its pages
				m.note(buf, in.Offset, &f.mirrored)
			}
			return n, err
		})
		if err == nil {
			result = fuse.ReadResultData(buf[:n])
		}
		return err
	})
	return result, code
}

func (f *FS) readAt(open *file, buf []byte, offset uint64) (int, error) {
	n, err := open.handle.Read(f.ctx, buf, offset)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return int(n), err
}

func (f *FS) Write(_ <-chan struct{}, in *fuse.WriteIn, data []byte) (written uint32, code fuse.Status) {
	code = f.onFile(in.Fh, func(open *file) error {
		n, err := f.throughPages(open, in.WriteFlags&fuse.WRITE_LOCKOWNER == 0, func(m *mirror) (int, error) {
			if m != nil {
				data = slices.Clone(data) // it may be the very page that a program is storing to
			}
			n, err := f.write(open, m, in, data)
			if m != nil {
				m.note(data[:n], in.Offset, &f.mirrored)
			}
			return n, err
		})
		if written = uint32(n); n > 0 {
			return nil // the next write meets the error
		}
		return err
	})
	return written, code
}

func (f *FS) write(open *file, m *mirror, in *fuse.WriteIn, data []byte) (int, error) {
	switch writeBack := in.WriteFlags&fuse.WRITE_CACHE != 0; {
	case writeBack && m != nil:
		return f.writeChanges(open, m, data, in.Offset)
	case !writeBack && in.Flags&unix.O_APPEND != 0 && open.followsHost():
		return f.append(open, data)
	}
	n, err := open.handle.Write(f.ctx, data, in.Offset)
	return int(n), err
}

// maxAppend fits in one lisafs message. The client would send the rest of a longer write at a higher offset.
const maxAppend = 512 << 10

// append leaves it to the host to find the end, which may have moved since the machine asked.
func (f *FS) append(open *file, data []byte) (written int, err error) {
	for part := range slices.Chunk(data, maxAppend) {
		n, err := open.handle.Write(f.ctx, part, fileserver.AppendOffset)
		if written += int(n); err != nil || int(n) < len(part) {
			return written, err
		}
	}
	return written, nil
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
