// Package filelock takes advisory locks on files and folders. A lock belongs to
// an open file, so it ends with its process however that dies, and it keeps
// apart two users in one process. It runs on the host.
package filelock

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

var (
	// ErrBusy means that someone else has the lock.
	ErrBusy error = unix.EWOULDBLOCK
	// ErrMoved means that the file was removed or replaced before it was locked. It is an fs.ErrNotExist.
	ErrMoved = fmt.Errorf("it was moved: %w", fs.ErrNotExist)
)

// File is an open file through which locks are taken.
type File struct{ *os.File }

// Open opens a file or folder, and locks nothing yet. A file that flag creates is private.
func Open(path string, flag int) (*File, error) {
	f, err := os.OpenFile(path, flag, 0o600)
	if err != nil {
		return nil, err
	}
	return &File{f}, nil
}

// Try opens path and locks all of it, or fails with ErrBusy.
func Try(path string, flag int) (*File, error) {
	return lock(context.Background(), path, flag, unix.LOCK_EX|unix.LOCK_NB)
}

// Wait opens path and locks all of it, waiting for its turn.
func Wait(ctx context.Context, path string, flag int) (*File, error) {
	return lock(ctx, path, flag, unix.LOCK_EX)
}

// WaitShared is Wait for a lock that any number of readers have together.
func WaitShared(ctx context.Context, path string) (*File, error) {
	return lock(ctx, path, os.O_RDONLY, unix.LOCK_SH)
}

func lock(ctx context.Context, path string, flag, how int) (*File, error) {
	f, err := Open(path, flag)
	if err != nil {
		return nil, err
	}
	if err = f.flock(ctx, how); err == nil {
		locked, _ := f.Stat()
		if now, _ := os.Stat(path); os.SameFile(locked, now) {
			return f, nil
		}
		err = ErrMoved
	}
	f.Close()
	return nil, &fs.PathError{Op: "lock", Path: path, Err: err}
}

func (f *File) flock(ctx context.Context, how int) error {
	wait := how&unix.LOCK_NB == 0
	if ctx.Done() != nil {
		how |= unix.LOCK_NB // a blocking flock could not be cancelled
	}
	for pause := time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		err := unix.Flock(int(f.Fd()), how)
		if again := errors.Is(err, unix.EINTR) || wait && errors.Is(err, ErrBusy); !again {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
	}
}

// LockByte locks one byte, so that a file can carry many locks. Unless told to wait, it fails with ErrBusy.
func (f *File) LockByte(at int64, wait bool) error {
	command := unix.F_OFD_SETLK
	if wait {
		command = unix.F_OFD_SETLKW
	}
	return f.fcntl(command, &unix.Flock_t{Type: unix.F_WRLCK, Start: at, Len: 1})
}

// UnlockByte undoes LockByte, which cannot fail.
func (f *File) UnlockByte(at int64) {
	_ = f.fcntl(unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_UNLCK, Start: at, Len: 1})
}

// ByteIsLocked reports whether another open file has locked a byte.
func (f *File) ByteIsLocked(at int64) (bool, error) {
	probe := unix.Flock_t{Type: unix.F_WRLCK, Start: at, Len: 1}
	err := f.fcntl(unix.F_OFD_GETLK, &probe)
	return err == nil && probe.Type != unix.F_UNLCK, err
}

func (f *File) fcntl(command int, lock *unix.Flock_t) error {
	for {
		switch err := unix.FcntlFlock(f.Fd(), command, lock); {
		case err == nil:
			return nil
		case errors.Is(err, unix.EACCES): // POSIX allows it in place of EAGAIN
			return &fs.PathError{Op: "lock", Path: f.Name(), Err: ErrBusy}
		case !errors.Is(err, unix.EINTR):
			return &fs.PathError{Op: "lock", Path: f.Name(), Err: err}
		}
	}
}

// Close releases every lock and closes the file. Closing alone would not do,
// since a child between fork and exec has a copy of the descriptor.
func (f *File) Close() error {
	if f == nil {
		return os.ErrInvalid
	}
	_ = unix.Flock(int(f.Fd()), unix.LOCK_UN)
	_ = f.fcntl(unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_UNLCK})
	return f.File.Close()
}
