package fileserver

import (
	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

// A volume is a WriteThrough share whose changes go through a ledger, which other sandboxes use too.

func (s *share) isVolume() bool { return s.folders.Ledger != nil }

// hostMode is the mode that an entry of this kind gets when the sandbox asks for mode.
func (s *share) hostMode(kind, mode uint32) uint32 {
	if !s.isVolume() {
		return mode
	}
	return wall.VolumeMode(mode, kind == unix.S_IFDIR)
}

// pin comes before the kernel gets a handle, with which it could keep a deleted file's blocks.
func (n *node) pin() (err error) {
	if n.share.isVolume() && n.unpin == nil && n.parent != nil {
		n.unpin, err = n.share.folders.Ledger.Pin(n.upper)
	}
	return err
}

// writeCounted calls write, after which the file at fd is no longer than length says.
func (s *share) writeCounted(fd int, length func(now int64) int64, write func() error) error {
	if !s.isVolume() {
		return write()
	}
	return s.folders.Ledger.Write(fd, length, write)
}

func (s *share) makeCounted(dir int, name string, build maker) (fd int, err error) {
	if !s.isVolume() {
		return build(dir, name)
	}
	err = s.folders.Ledger.Make(dir, name, func() (err error) {
		fd, err = build(dir, name)
		return err
	})
	return fd, err
}

func (s *share) unlinkCounted(dir int, name string, flags int) error {
	if !s.isVolume() {
		return unix.Unlinkat(dir, name, flags)
	}
	return s.folders.Ledger.Unlink(dir, name, flags)
}

func (s *share) renameCounted(from int, name string, to int, newName string, flags uint) error {
	if !s.isVolume() {
		return unix.Renameat2(from, name, to, newName, flags)
	}
	return s.folders.Ledger.Rename(from, name, to, newName, flags)
}

// showLedger shows a volume's quota as the size of the disk.
func (s *share) showLedger(fs *unix.Statfs_t) error {
	quota := s.folders.Ledger.Quota()
	used, err := s.folders.Ledger.Used()
	fs.Blocks = uint64(quota / fs.Bsize)
	fs.Bfree = uint64(max(quota-used, 0) / fs.Bsize)
	fs.Bavail = min(fs.Bavail, fs.Bfree)
	return err
}
