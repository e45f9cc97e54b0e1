package fileserver

import (
	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
)

// These are for a node that is open, and are called without the share's lock.

func (n *node) read(buf []byte, offset int64) (int, error) {
	fd, err := n.lockedOnce(int(n.reading.Load()), n.reader)
	if err != nil {
		return 0, err
	}
	size, err := unix.Pread(fd, buf, offset)
	return max(size, 0), err
}

func (n *node) write(buf []byte, offset int64) (written int, err error) {
	err = n.extend(offset, int64(len(buf)), func(fd int) (err error) {
		written, err = unix.Pwrite(fd, buf, offset)
		return err
	})
	return max(written, 0), err
}

// append writes at the end, in one step for any other writer, and returns the new end.
func (n *node) append(buf []byte) (written int, end int64, err error) {
	fd, err := n.lockedOnce(int(n.appending.Load()), func() (int, error) {
		if err := n.prepareChange(keepData); err != nil {
			return none, err
		}
		return n.opened(&n.appending, unix.O_WRONLY|unix.O_APPEND)
	})
	if err != nil {
		return 0, 0, err
	}
	n.account.io.Lock()
	defer n.account.io.Unlock()
	size, err := n.noteOthersWrites(fd)
	if err == nil {
		err = n.share.quota.grow(n.account, size+int64(len(buf)))
	}
	if err != nil {
		return 0, 0, err
	}
	err = n.share.writeCounted(fd, func(now int64) int64 { return now + int64(len(buf)) }, func() (err error) {
		written, err = unix.Write(fd, buf)
		return err
	})
	if written < len(buf) {
		n.share.quota.settle(n.account, fd)
	}
	if err != nil {
		return 0, 0, err
	}
	end, err = unix.Seek(fd, 0, unix.SEEK_CUR)
	return written, end, err
}

// allocate has only the plain mode, since the quota goes by a file's length.
func (n *node) allocate(mode uint64, offset, length int64) error {
	if mode != 0 {
		return unix.EOPNOTSUPP
	}
	return n.extend(offset, length, func(fd int) error { return unix.Fallocate(fd, 0, offset, length) })
}

// lockedOnce returns fd or, if that is none, what open does under the share's lock.
func (n *node) lockedOnce(fd int, open func() (int, error)) (int, error) {
	if fd != none {
		return fd, nil
	}
	n.share.mu.Lock()
	defer n.share.mu.Unlock()
	return open()
}

// extend charges for a range of the file, and then lets write fill it.
func (n *node) extend(offset, length int64, write func(fd int) error) error {
	if offset < 0 || length < 0 || offset > maxFileSize || length > maxFileSize-offset {
		return unix.EFBIG
	}
	fd, err := n.lockedOnce(int(n.writing.Load()), n.writer)
	if err != nil {
		return err
	}
	q := n.share.quota
	n.account.io.Lock()
	defer n.account.io.Unlock()
	if _, err := n.noteOthersWrites(fd); err != nil {
		return err
	}
	if err := q.grow(n.account, offset+length); err != nil {
		return err
	}
	err = n.share.writeCounted(fd, func(now int64) int64 { return max(now, offset+length) }, func() error { return write(fd) })
	if err != nil {
		q.settle(n.account, fd)
	}
	return err
}

// noteOthersWrites returns a file's length, and keeps the sandbox from paying
// for what the host has added. The caller holds account.io.
func (n *node) noteOthersWrites(fd int) (size int64, err error) {
	s := n.share
	if s.layered() || s.Exclusive {
		return s.quota.sizeOf(n.account), nil
	}
	st, err := rawfs.Stat(fd)
	if err == nil {
		s.quota.excludeGrowth(n.account, int64(st.Size))
	}
	return int64(st.Size), err
}

func (n *node) sync() error {
	fd, err := n.lockedOnce(int(n.writing.Load()), func() (int, error) {
		if n.upper == none {
			return none, nil
		}
		return n.reader()
	})
	if fd == none {
		return err
	}
	return unix.Fsync(fd)
}

// descriptorForKernel returns a descriptor that the kernel may use directly, or none. Even a
// read-only one lets whoever has it change modes and attributes, unless the mount is
// read-only. It is called with the share's lock.
func (n *node) descriptorForKernel() int {
	if n.upper != none || n.isDir() || !onReadOnlyMount(n.lower) {
		return none
	}
	fd, err := unix.Dup(int(n.reading.Load()))
	if err != nil {
		return none
	}
	return fd
}
