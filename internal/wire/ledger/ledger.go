// Package ledger counts the bytes of all volumes that share a quota, in one file. It runs
// on the host and in the file servers' jails, on any number of machines at once.
//
// Every change to a volume is made through it, under a lock on the file's first byte, so
// the count is exact. Room is charged before it is used, so a crash leaves the count too
// high and never too low. The volumes must be on one file system. Errors are bare errnos.
package ledger

import (
	"errors"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"
)

// Ledger is one user of the file. It is safe for concurrent use.
type Ledger struct {
	fd    int
	quota int64
	// mu keeps this process's changes apart, which the lock of one open file does not.
	mu sync.Mutex

	pinsMu sync.Mutex
	pins   map[uint64]int // by inode
}

// OpenFile opens a ledger's file, and makes it if it is missing.
func OpenFile(path string) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	return os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
}

// New uses a descriptor from OpenFile, which no other Ledger has. The caller keeps it open.
func New(fd int, quota int64) *Ledger {
	return &Ledger{fd: fd, quota: quota, pins: map[uint64]int{}}
}

// Quota is the bound on the count.
func (l *Ledger) Quota() int64 { return l.quota }

// Used returns the count.
func (l *Ledger) Used() (used int64, err error) {
	err = l.update(func(b *books) error {
		b.releaseDeleted()
		used = b.used
		return nil
	})
	return used, err
}

// locked calls do while nobody else changes a volume.
func (l *Ledger) locked(do func() error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.fcntl(unix.F_OFD_SETLKW, &unix.Flock_t{Type: unix.F_WRLCK, Len: 1}); err != nil {
		return err
	}
	defer l.unlockByte(0)
	return do()
}

func (l *Ledger) update(change func(*books) error) error {
	return l.locked(func() error {
		b, err := l.read()
		if err != nil {
			return err
		}
		err = change(b)
		_ = b.write() // the change is made, and what it may take was charged before
		return err
	})
}

func (l *Ledger) fcntl(command int, lock *unix.Flock_t) error {
	for {
		if err := unix.FcntlFlock(uintptr(l.fd), command, lock); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

func (l *Ledger) unlockByte(at int64) {
	_ = l.fcntl(unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_UNLCK, Start: at, Len: 1}) // it ends with the process at worst
}

// pinByte is the byte that each user of a file has a shared lock on.
func pinByte(inode uint64) int64 { return 1 + int64(inode%(1<<62)) }

// Pin says that a file is in use until unpin. If anyone deletes it meanwhile, it stays
// charged, since the disk does not get its blocks back. It fails for one that is deleted already.
func (l *Ledger) Pin(fd int) (unpin func(), err error) {
	st, err := stat(fd, "")
	if err != nil {
		return nil, err
	}
	inode := st.Ino
	if err := l.addPin(inode); err != nil {
		return nil, err
	}
	// Whoever deletes it looks for pins afterwards, so one of the two sees the other.
	if isDeleted(fd) {
		l.dropPin(inode)
		return nil, unix.ENOENT
	}
	return func() {
		l.dropPin(inode)
		if isDeleted(fd) {
			_, _ = l.Used() // otherwise it is released when room is short
		}
	}, nil
}

func isDeleted(fd int) bool {
	st, err := stat(fd, "")
	return err != nil || st.Nlink == 0
}

func (l *Ledger) addPin(inode uint64) error {
	l.pinsMu.Lock()
	defer l.pinsMu.Unlock()
	if l.pins[inode] == 0 {
		if err := l.fcntl(unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_RDLCK, Start: pinByte(inode), Len: 1}); err != nil {
			return err
		}
	}
	l.pins[inode]++
	return nil
}

func (l *Ledger) dropPin(inode uint64) {
	l.pinsMu.Lock()
	defer l.pinsMu.Unlock()
	l.pins[inode]--
	if l.pins[inode] == 0 {
		delete(l.pins, inode)
		l.unlockByte(pinByte(inode))
	}
}

// isPinned is true also if it cannot be told.
func (l *Ledger) isPinned(inode uint64) bool {
	l.pinsMu.Lock()
	defer l.pinsMu.Unlock()
	probe := unix.Flock_t{Type: unix.F_WRLCK, Start: pinByte(inode), Len: 1}
	return l.pins[inode] > 0 || l.fcntl(unix.F_OFD_GETLK, &probe) != nil || probe.Type != unix.F_UNLCK
}

// stat describes an entry of dir or, with no name, dir itself. On a network file
// system it sends what was written, and takes nothing from the cache.
func stat(dir int, name string) (st unix.Statx_t, err error) {
	err = unix.Statx(dir, name, unix.AT_EMPTY_PATH|unix.AT_SYMLINK_NOFOLLOW|unix.AT_STATX_FORCE_SYNC, unix.STATX_BASIC_STATS, &st)
	return st, err
}
