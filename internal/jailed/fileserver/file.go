package fileserver

import (
	"math"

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

// newFile is called with the share's lock.
func newFile(c *control, flags uint32) *file {
	f := &file{handle: c, node: c.node}
	f.node.refs++
	f.Init(c.FD(), flags, f)
	return f
}

func (f *file) FD() *lisafs.OpenFD { return &f.OpenFD }

func (f *file) Close() {
	defer f.handle.lock()()
	f.node.release()
}

func (f *file) Stat() (lisafs.Statx, error) {
	defer f.handle.lock()()
	return f.node.stat()
}

func (*file) Renamed() {}

func (*file) Flush() error { return nil }

func (f *file) Sync() error { return f.node.sync() }

func (f *file) Read(buf []byte, offset uint64) (uint64, error) {
	n, err := f.node.readUnlocked(buf, int64(offset))
	return uint64(n), err
}

// AppendOffset, as that of a lisafs write, is the end of the file as the host then has it.
const AppendOffset = math.MaxUint64

func (f *file) Write(buf []byte, offset uint64) (written uint64, err error) {
	var n int
	if offset == AppendOffset {
		n, _, err = f.node.append(buf)
	} else {
		n, err = f.node.write(buf, int64(offset))
	}
	return uint64(n), err
}

func (f *file) Allocate(mode, offset, length uint64) error {
	return f.node.allocate(mode, int64(offset), int64(length))
}

// maxListing keeps one reply within lisafs's limits on size and count.
const maxListing = 256 << 10

func (f *file) Getdent64(count uint32, rewind bool, record func(lisafs.Dirent64)) error {
	defer f.handle.lock()()
	if f.node.gone {
		return unix.ENOENT
	}
	if rewind || !f.listed {
		entries, _, err := f.node.list()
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
