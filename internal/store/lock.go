package store

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// A run's lock file carries three locks, one on each byte. They belong to an
// open file, so they end with their process however it dies, and they keep
// apart two users in one process.
const (
	lockAlive  = iota // the supervisor, for the life of the run
	lockUpdate        // whoever is rewriting run.json
	lockHold          // whoever is working on a finished run's files
)

func (r *Run) lock(which int64, wait bool) (*os.File, error) {
	f, err := os.OpenFile(r.Path(lockFile), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	command := unix.F_OFD_SETLK
	if wait {
		command = unix.F_OFD_SETLKW
	}
	for {
		err = unix.FcntlFlock(f.Fd(), command, &unix.Flock_t{Type: unix.F_WRLCK, Start: which, Len: 1})
		if !errors.Is(err, unix.EINTR) {
			break
		}
	}
	if err == nil {
		return f, nil
	}
	f.Close()
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EACCES) {
		return nil, fmt.Errorf("run %s is %w", r.ID, ErrBusy)
	}
	return nil, fmt.Errorf("lock run %s: %w", r.ID, err)
}

// unlock does not rely on Close, since a child between fork and exec holds a
// copy of the descriptor.
func unlock(f *os.File) {
	_ = unix.FcntlFlock(f.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_UNLCK})
	f.Close()
}

// Alive reports whether the run's supervisor is there at this moment. When
// that cannot be told it says yes, so that nothing is cleaned up by mistake.
func (r *Run) Alive() bool {
	f, err := os.Open(r.Path(lockFile))
	if err != nil {
		return ignoreMissing(err) != nil
	}
	defer f.Close()
	probe := unix.Flock_t{Type: unix.F_WRLCK, Start: lockAlive, Len: 1}
	return unix.FcntlFlock(f.Fd(), unix.F_OFD_GETLK, &probe) != nil || probe.Type != unix.F_UNLCK
}

// Hold reserves a run's files until release is called: rm, prune and other
// holders fail with ErrBusy meanwhile. It reloads Info.
func (r *Run) Hold() (release func(), err error) {
	f, err := r.lock(lockHold, false)
	if err != nil {
		return nil, err
	}
	if err := r.Reload(); err != nil {
		unlock(f)
		return nil, err
	}
	return func() { unlock(f) }, nil
}
