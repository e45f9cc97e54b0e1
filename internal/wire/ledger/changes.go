package ledger

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
)

const (
	// block is what each name counts for. Lengths are rounded up to it.
	block = 4096
	// nameRoom covers a new name, a new folder's first block, and the growth of the folder that contains it.
	nameRoom = 3 * block
	maxSize  = 1 << 56
)

// blocks is what a length counts for, holes included.
func blocks(size uint64) int64 { return int64(min(size, maxSize)+block-1) &^ (block - 1) }

// Write lets write change the file at fd. length gives the most that it will then have, from what it has now.
func (l *Ledger) Write(fd int, length func(now int64) int64, write func() error) error {
	return l.update(func(b *books) error {
		before, err := stat(fd, "")
		if err != nil {
			return err
		}
		more := max(blocks(uint64(length(int64(before.Size))))-blocks(before.Size), 0)
		if more > 0 {
			if err := b.reserve(more); err != nil {
				return err
			}
		}
		err = write()
		if after, failed := stat(fd, ""); failed == nil {
			b.used += blocks(after.Size) - blocks(before.Size) - more
			if _, deleted := b.deleted[after.Ino]; deleted {
				b.deleted[after.Ino] = block + blocks(after.Size)
			}
		}
		return err
	})
}

// Make lets build make a name in dir: a new entry, or a link to one that is there.
func (l *Ledger) Make(dir int, name string, build func() error) error {
	return l.update(func(b *books) error {
		if err := b.reserve(nameRoom); err != nil {
			return err
		}
		b.used -= nameRoom // in memory alone, until the true cost is known
		if err := b.resizing(dir, build); err != nil {
			return err
		}
		made, err := stat(dir, name)
		if err != nil {
			b.used += nameRoom
			return nil //nolint:nilerr // it was made
		}
		b.used += block
		if hasOneName(&made) {
			b.release(made.Ino) // of an earlier file with this number
			b.used += blocks(made.Size)
		}
		return nil
	})
}

func hasOneName(st *unix.Statx_t) bool { return st.Nlink <= 1 || rawfs.Kind(st) == unix.S_IFDIR }

// resizing counts what change does to the length of the folder dir.
func (b *books) resizing(dir int, change func() error) error {
	before, err := stat(dir, "")
	if err != nil {
		return err
	}
	err = change()
	if after, failed := stat(dir, ""); failed == nil {
		b.used += blocks(after.Size) - blocks(before.Size)
	}
	return err
}

// Unlink is unlinkat.
func (l *Ledger) Unlink(dir int, name string, flags int) error {
	return l.update(func(b *books) error { return b.unlink(dir, name, flags) })
}

func (b *books) unlink(dir int, name string, flags int) error {
	st, err := stat(dir, name)
	if err == nil {
		err = b.checkDeleted()
	}
	if err == nil {
		err = b.resizing(dir, func() error { return unix.Unlinkat(dir, name, flags) })
	}
	if err == nil {
		b.lostName(&st)
	}
	return err
}

// lostName takes in that a name has gone. st describes its file just before.
func (b *books) lostName(st *unix.Statx_t) {
	switch {
	case !hasOneName(st):
		b.used -= block
	case !b.ledger.isPinned(st.Ino):
		b.used -= block + blocks(st.Size)
	default:
		b.release(st.Ino)
		b.deleted[st.Ino] = block + blocks(st.Size)
	}
}

// Rename is renameat2.
func (l *Ledger) Rename(from int, name string, to int, newName string, flags uint) error {
	return l.update(func(b *books) error {
		moved, errMoved := stat(from, name)
		oldFolder, errOld := stat(from, "")
		newFolder, errNew := stat(to, "")
		for _, err := range []error{errMoved, errOld, errNew} {
			if err != nil {
				return err
			}
		}
		replaced, err := stat(to, newName)
		vacant := errors.Is(err, unix.ENOENT)
		if vacant {
			err = b.reserve(0) // the folder may grow, which is allowed up to the quota itself
		} else if err == nil {
			err = b.checkDeleted()
		}
		if err != nil {
			return err
		}
		rename := func() error { return b.resizing(to, func() error { return renameAt(from, name, to, newName, flags) }) }
		if oldFolder.Ino == newFolder.Ino {
			err = rename()
		} else {
			err = b.resizing(from, rename)
		}
		if err == nil && !vacant && flags&unix.RENAME_EXCHANGE == 0 && replaced.Ino != moved.Ino {
			b.lostName(&replaced)
		}
		return err
	})
}

// renameAt does RENAME_NOREPLACE itself, which NFS lacks. Under the lock, no name appears meanwhile.
func renameAt(from int, name string, to int, newName string, flags uint) error {
	if flags == unix.RENAME_NOREPLACE {
		if _, err := stat(to, newName); err == nil {
			return unix.EEXIST
		}
		flags = 0
	}
	return unix.Renameat2(from, name, to, newName, flags)
}
