package store

import (
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/glassroom-sandbox/glassroom/internal/base/filelock"
)

// A run's lock file carries three locks, one on each byte.
const (
	lockAlive  = iota // the supervisor, for the life of the run
	lockUpdate        // whoever is rewriting run.json
	lockFiles         // whoever is working on a finished run's files
)

func (r *Run) lock(which int64, wait bool) (*filelock.File, error) {
	f, err := filelock.Open(r.Path(lockFile), os.O_RDWR|os.O_CREATE)
	if err != nil {
		return nil, err
	}
	if err = f.LockByte(which, wait); err == nil {
		return f, nil
	}
	f.Close()
	if errors.Is(err, filelock.ErrBusy) {
		return nil, fmt.Errorf("run %s is %w", r.ID, ErrBusy)
	}
	return nil, err
}

// ownRuns has the folders of the runs that this process keeps alive. Each start of a
// server would otherwise try the locks of all its other runs.
var ownRuns sync.Map

func (r *Run) isOurs() bool {
	_, ok := ownRuns.Load(r.Dir())
	return ok
}

// Alive reports whether the run's supervisor is there at this moment. When
// that cannot be told it says yes, so that nothing is cleaned up by mistake.
func (r *Run) Alive() bool {
	f, err := filelock.Open(r.Path(lockFile), os.O_RDONLY)
	if err != nil {
		return ignoreMissing(err) != nil
	}
	defer f.Close()
	locked, err := f.ByteIsLocked(lockAlive)
	return locked || err != nil
}

// Lock reserves a run's files until release is called: rm, prune and other
// callers fail with ErrBusy meanwhile. It reloads Info.
func (r *Run) Lock() (release func(), err error) {
	f, err := r.lock(lockFiles, false)
	if err != nil {
		return nil, err
	}
	if err := r.Reload(); err != nil {
		f.Close()
		return nil, err
	}
	return func() { f.Close() }, nil
}
