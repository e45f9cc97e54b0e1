package kernelfs

import (
	"io"
	"sync"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/safemem"
	"gvisor.dev/gvisor/pkg/sentry/hostfd"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/usermem"

	"github.com/glassroom-sandbox/glassroom/internal/wire/filewire"
)

// regularFile is an open file. Each write has reached the server when it returns.
type regularFile struct {
	description
	handle uint64 // zero if it was opened on a descriptor, or before a restore

	mu     sync.Mutex
	offset int64
	ahead  readAhead
}

func (d *dentry) newRegularFile(rp *vfs.ResolvingPath, flags uint32, number, handle uint64) (*regularFile, error) {
	f := &regularFile{handle: handle}
	err := f.init(f, d, number, rp, flags)
	in := f.inode
	if in.addHandle(handle); err != nil {
		d.release(in)
		return nil, err
	}
	if f.vfsfd.IsWritable() {
		in.writer.Store(handle)
		in.writers, in.written = in.writers+1, true
	}
	return f, nil
}

// ownHandle is the one through which the file is changed. A restore opens one for all descriptions of a file.
func (f *regularFile) ownHandle() uint64 {
	if f.handle == 0 && f.inode.fs.isVolume() {
		return f.inode.handle.Load()
	}
	return f.handle
}

func (f *regularFile) Release(ctx context.Context) {
	d, in := f.dentry, f.inode
	f.ahead.drop()
	if !f.vfsfd.IsWritable() {
		d.fs.mu.Lock()
		defer d.fs.mu.Unlock()
		d.release(in)
		return
	}
	defer d.fs.end(ctx)
	s := f.begin()
	if !d.traits.Own && d.parent != nil && d.parent.isListenedTo() {
		// What differs from now on is the host's doing, but for its report of this close.
		_, _ = s.stat()
		d.touched = d.tellsOfChanges() && in.opens == 1 && in.version.Load() > 0
	}
	if in.writers--; in.version.Load() != d.version {
		d.touched = true
	}
	if d.fetched = 0; d.gone.Load() && !d.traits.Own {
		d.fs.expired = now() // the host may have moved it to a name that is cached
	}
	d.release(in)
}

func (f *regularFile) PRead(ctx context.Context, dst usermem.IOSequence, offset int64, options vfs.ReadOptions) (int64, error) {
	if offset < 0 {
		return 0, linuxerr.EINVAL
	}
	// A reader that has the descriptor to itself may use what was read ahead.
	if !f.mu.TryLock() {
		return f.inode.read(ctx, dst, offset)
	}
	defer f.mu.Unlock()
	return f.readAt(ctx, dst, offset, options)
}

func (f *regularFile) Read(ctx context.Context, dst usermem.IOSequence, options vfs.ReadOptions) (int64, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	n, err := f.readAt(ctx, dst, f.offset, options)
	f.offset += n
	return n, err
}

func (f *regularFile) readAt(ctx context.Context, dst usermem.IOSequence, offset int64, options vfs.ReadOptions) (int64, error) {
	if options.Flags&^linux.RWF_HIPRI != 0 {
		return 0, linuxerr.EOPNOTSUPP
	} else if dst.NumBytes() == 0 {
		return 0, nil
	} else if _, ok := f.inode.borrowed(); ok {
		return f.inode.read(ctx, dst, offset)
	}
	data, last, ok := f.ahead.from(f.inode, offset)
	if !ok && dst.NumBytes() < aheadSize && f.ahead.follows(offset) {
		data, last, ok = f.readMoreAhead(ctx, offset)
	}
	var done int64
	if ok {
		n, err := dst.CopyOut(ctx, data)
		if done = int64(n); err == nil && last && n == 0 {
			return 0, io.EOF
		} else if err != nil || last || done == dst.NumBytes() {
			f.ahead.next = offset + done
			return done, err
		}
	}
	n, err := f.inode.read(ctx, dst.DropFirst64(done), offset+done)
	if done += n; done > 0 && err == io.EOF { //nolint:errorlint // never wrapped
		err = nil
	}
	f.ahead.next = offset + done
	return done, err
}

// read asks the host or the server.
func (in *inode) read(ctx context.Context, dst usermem.IOSequence, offset int64) (int64, error) {
	if fd, ok := in.borrowed(); ok {
		host := hostfd.GetReadWriterAt(int32(fd), offset, 0)
		defer hostfd.PutReadWriterAt(host)
		return dst.CopyOutFrom(ctx, host)
	}
	n, err := dst.CopyOutFrom(ctx, safemem.ReaderFunc(func(blocks safemem.BlockSeq) (uint64, error) {
		in.dataMu.RLock()
		defer in.dataMu.RUnlock()
		n, err := in.readBlocks(blocks, offset, true)
		offset += int64(n)
		return n, err
	}))
	if n > 0 && err == io.EOF { //nolint:errorlint // never wrapped
		err = nil
	}
	return n, err
}

// readBlocks fills blocks, or gives io.EOF. With mapped set, it shows what was written through a mapping too.
func (in *inode) readBlocks(blocks safemem.BlockSeq, offset int64, mapped bool) (done uint64, err error) {
	lane := in.fs.client.Take()
	defer in.fs.client.Give(lane)
	for !blocks.IsEmpty() {
		length := int64(min(blocks.NumBytes(), filewire.MaxData))
		request := filewire.Request{Op: filewire.Read, Handle: in.handle.Load(), Offset: offset + int64(done), Length: length}
		reply, err := exchange(lane, &request)
		if err != nil {
			return done, err
		}
		data := lane.Data[:reply.Length]
		if mapped {
			in.addDirtyPages(data, uint64(request.Offset))
		}
		n, err := safemem.CopySeq(blocks, blocksOf(data))
		if done, blocks = done+n, blocks.DropFirst64(n); err != nil {
			return done, err
		} else if reply.Length < request.Length {
			return done, io.EOF
		}
	}
	return done, nil
}

func blocksOf(data []byte) safemem.BlockSeq {
	return safemem.BlockSeqOf(safemem.BlockFromSafeSlice(data))
}

func (f *regularFile) PWrite(ctx context.Context, src usermem.IOSequence, offset int64, options vfs.WriteOptions) (int64, error) {
	n, _, err := f.writeAt(ctx, src, offset, options)
	return n, err
}

func (f *regularFile) Write(ctx context.Context, src usermem.IOSequence, options vfs.WriteOptions) (n int64, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	n, f.offset, err = f.writeAt(ctx, src, f.offset, options)
	return n, err
}

func (f *regularFile) writeAt(ctx context.Context, src usermem.IOSequence, offset int64, options vfs.WriteOptions) (n, end int64, err error) {
	in, flags := f.inode, f.vfsfd.StatusFlags()
	switch {
	case offset < 0:
		return 0, offset, linuxerr.EINVAL
	case options.Flags&^linux.RWF_HIPRI != 0:
		return 0, offset, linuxerr.EOPNOTSUPP
	case src.NumBytes() == 0:
		return 0, offset, nil
	}
	allowed, err := f.withinLimit(ctx, offset, src.NumBytes())
	if err != nil {
		return 0, offset, err
	}
	in.beginChange()
	defer in.version.Add(1)
	lengthen := flags & linux.O_APPEND
	n, err = src.TakeFirst64(allowed).CopyInTo(ctx, safemem.WriterFunc(func(blocks safemem.BlockSeq) (done uint64, err error) {
		in.dataMu.Lock()
		defer in.dataMu.Unlock()
		done, offset, err = in.writeBlocks(f.ownHandle(), blocks, offset, lengthen)
		return done, err
	}))
	if n > 0 && flags&linux.O_DSYNC != 0 {
		if err := f.Sync(ctx, vfs.SyncOptions{}); err != nil {
			return 0, offset, err
		}
	}
	return n, offset, err
}

// withinLimit applies RLIMIT_FSIZE.
func (f *regularFile) withinLimit(ctx context.Context, offset, length int64) (int64, error) {
	const far = 1 << 56 // beyond what the server takes
	if f.vfsfd.StatusFlags()&linux.O_APPEND != 0 {
		if _, err := vfs.CheckLimit(ctx, far, length); err == nil {
			return length, nil
		}
		var err error
		if offset, err = f.inode.size(); err != nil {
			return 0, err
		}
	}
	return vfs.CheckLimit(ctx, offset, length)
}

// writeBlocks writes at an offset or, if flags is O_APPEND, at the end. It returns where it ended.
func (in *inode) writeBlocks(handle uint64, blocks safemem.BlockSeq, offset int64, flags uint32) (done uint64, end int64, err error) {
	lane := in.fs.client.Take()
	defer in.fs.client.Give(lane)
	for !blocks.IsEmpty() {
		n, faulted := safemem.CopySeq(blocksOf(lane.Data), blocks)
		if n == 0 {
			return done, offset, faulted
		}
		reply, err := exchange(lane, &filewire.Request{Op: filewire.Write, Handle: handle, Flags: flags, Offset: offset, Length: int64(n)})
		if err == nil && reply.Length == 0 {
			err = linuxerr.EIO
		}
		if err != nil {
			return done, offset, err
		}
		offset = reply.Offset
		in.updatePages(lane.Data[:reply.Length], uint64(offset-reply.Length))
		done, blocks = done+uint64(reply.Length), blocks.DropFirst64(uint64(reply.Length))
	}
	return done, offset, nil
}

func (f *regularFile) Seek(ctx context.Context, offset int64, whence int32) (int64, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	var size int64
	if whence != linux.SEEK_SET && whence != linux.SEEK_CUR {
		stat, err := f.Stat(ctx, vfs.StatOptions{})
		if err != nil {
			return 0, err
		}
		size = int64(stat.Size)
	}
	switch whence {
	case linux.SEEK_SET:
	case linux.SEEK_CUR:
		offset += f.offset
	case linux.SEEK_END:
		offset += size
	case linux.SEEK_DATA, linux.SEEK_HOLE:
		if offset >= size {
			return 0, linuxerr.ENXIO
		} else if whence == linux.SEEK_HOLE {
			offset = size
		}
	default:
		return 0, linuxerr.EINVAL
	}
	if offset < 0 {
		return 0, linuxerr.EINVAL
	}
	f.offset = offset
	return offset, nil
}

func (f *regularFile) Sync(ctx context.Context, _ vfs.SyncOptions) error {
	if err := f.inode.flush(ctx); err != nil {
		return err
	} else if f.ownHandle() == 0 {
		return nil
	}
	_, err := f.inode.fs.ask(&filewire.Request{Op: filewire.Sync, Handle: f.ownHandle()})
	return err
}

func (f *regularFile) Allocate(_ context.Context, mode, offset, length uint64) error {
	if mode != 0 {
		return linuxerr.EOPNOTSUPP
	}
	f.inode.beginChange()
	defer f.inode.version.Add(1)
	_, err := f.inode.fs.ask(&filewire.Request{Op: filewire.Allocate, Handle: f.ownHandle(), Offset: int64(offset), Length: int64(length)})
	return err
}
