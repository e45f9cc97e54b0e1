package fileserver

import (
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/lisafs"
	"gvisor.dev/gvisor/pkg/marshal/primitive"
)

// file is an open file or folder. Its exported methods implement
// lisafs.OpenFDImpl; lisafs checks them against the access that it was opened for.
type file struct {
	lisafs.OpenFD
	handle *control
	node   *node

	// share.mu guards these.
	listed  bool
	entries []entry // those not yet sent
}

func newFile(c *control, flags uint32) *file {
	f := &file{handle: c, node: c.node}
	f.Init(c.FD(), flags, f)
	return f
}

func (f *file) FD() *lisafs.OpenFD { return &f.OpenFD }

// Close has nothing to do, as the descriptors belong to the node.
func (*file) Close() {}

func (f *file) Stat() (lisafs.Statx, error) { return f.handle.Stat() }

func (*file) Renamed() {}

func (*file) Flush() error { return nil }

func (f *file) Sync() error {
	unlock := f.handle.lock()
	fd, err := int(f.node.writing.Load()), error(nil)
	if fd == none && f.node.upper != none {
		fd, err = f.node.reader()
	}
	unlock()
	if fd == none {
		return err
	}
	return unix.Fsync(fd)
}

func (f *file) Read(buf []byte, offset uint64) (uint64, error) {
	n, err := unix.Pread(int(f.node.reading.Load()), buf, int64(offset))
	return uint64(max(n, 0)), err
}

func (f *file) Write(buf []byte, offset uint64) (uint64, error) {
	var n int
	err := f.extend(offset, uint64(len(buf)), func(fd int) (err error) {
		n, err = unix.Pwrite(fd, buf, int64(offset))
		return err
	})
	return uint64(max(n, 0)), err
}

// Allocate has only the plain mode, since the quota goes by a file's length.
func (f *file) Allocate(mode, offset, length uint64) error {
	if mode != 0 {
		return unix.EOPNOTSUPP
	}
	return f.extend(offset, length, func(fd int) error { return unix.Fallocate(fd, 0, int64(offset), int64(length)) })
}

// extend charges for a range of the file, and then lets write fill it.
func (f *file) extend(offset, length uint64, write func(fd int) error) error {
	if offset > maxFileSize || length > maxFileSize-offset {
		return unix.EFBIG
	}
	n, q := f.node, f.node.share.quota
	fd := int(n.writing.Load())
	if fd == none {
		unlock := f.handle.lock()
		var err error
		fd, err = n.writer()
		unlock()
		if err != nil {
			return err
		}
	}
	n.account.io.Lock()
	defer n.account.io.Unlock()
	if err := q.grow(n.account, int64(offset+length)); err != nil {
		return err
	}
	err := write(fd)
	if err != nil {
		q.settle(n.account, fd)
	}
	return err
}

// maxListing keeps one reply within lisafs's limits on size and count.
const maxListing = 256 << 10

func (f *file) Getdent64(count uint32, rewind bool, record func(lisafs.Dirent64)) error {
	defer f.handle.lock()()
	if f.node.gone {
		return unix.ENOENT
	}
	if rewind || !f.listed {
		entries, err := f.node.list()
		if err != nil {
			return err
		}
		f.entries, f.listed = entries, true
	}
	device := f.node.share.device
	for room := int(min(count, maxListing)); room > 0 && len(f.entries) > 0; f.entries = f.entries[1:] {
		e := f.entries[0]
		dirent := lisafs.Dirent64{
			Ino: primitive.Uint64(e.inode), Type: primitive.Uint8(e.kind >> direntKindShift), Name: lisafs.SizedString(e.name),
			DevMajor: primitive.Uint32(unix.Major(device)), DevMinor: primitive.Uint32(unix.Minor(device)),
		}
		room -= dirent.SizeBytes()
		record(dirent)
	}
	if len(f.entries) == 0 {
		f.entries = nil
	}
	return nil
}
