package recorder

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/audit"
)

const (
	// reserve is how far a full record may still grow while its run is being
	// ended, so that a flood cannot hide what comes right after it.
	reserve = 32 << 20
	// A record leaves minFree bytes of its disk alone, looking every freeEvery.
	minFree   = 64 << 20
	freeEvery = 4 << 20
)

// ErrFull is in the error given to Options.Failed when a record has reached
// its size limit, or the floor of free space.
var ErrFull = errors.New("the record is full")

// writer keeps a record within its bounds, and counts what it could not write.
type writer struct {
	file
	opts Options

	lookedAt int64 // the size at the last look at free space
	failure  error
	stopAt   int64 // once there is a failure, the size past which events are lost
	lost     int64
}

func (w *writer) write(batch []*audit.Event) {
	if w.failure != nil && w.size >= w.stopAt || !w.try(batch) {
		for _, e := range batch {
			w.lost += e.Times()
		}
		return
	}
	if w.failure != nil {
		return
	}
	if rule, err := w.full(); err != nil {
		w.try([]*audit.Event{{Time: time.Now().UTC(), Kind: audit.Limit, Target: "record", Rule: rule, Reason: err.Error()}})
		w.fail(err)
	}
}

func (w *writer) try(batch []*audit.Event) bool {
	if err := w.append(batch); err != nil {
		w.fail(fmt.Errorf("the record cannot be written: %w", err))
		return false
	}
	if w.opts.Wrote != nil {
		w.opts.Wrote()
	}
	return true
}

func (w *writer) full() (rule string, err error) {
	if w.size >= w.opts.MaxBytes {
		return "audit.max_size", fmt.Errorf("%w at %d bytes; raise audit.max_size, or set audit.files to changes", ErrFull, w.size)
	}
	if w.size-w.lookedAt < freeEvery {
		return "", nil
	}
	w.lookedAt = w.size
	var disk unix.Statfs_t
	if unix.Fstatfs(int(w.f.Fd()), &disk) == nil && disk.Blocks > 0 && disk.Bavail*uint64(disk.Bsize) < minFree {
		return "default", fmt.Errorf("%w: its disk has under %d MiB free; `glassroom prune` makes room", ErrFull, minFree>>20)
	}
	return "", nil
}

func (w *writer) fail(err error) {
	if w.failure != nil {
		return
	}
	w.failure, w.stopAt = err, w.size+reserve
	if w.opts.Failed != nil {
		go w.opts.Failed(err)
	}
}

func (w *writer) end(end audit.Event) error {
	w.opts.Failed = nil
	last := []*audit.Event{&end}
	if w.lost > 0 {
		loss := audit.Event{Time: end.Time, Kind: audit.Loss, Target: "record", Count: w.lost, Reason: w.failure.Error()}
		last = []*audit.Event{&loss, &end}
	}
	if !w.try(last) {
		w.lost++
	}
	if w.lost > 0 {
		return fmt.Errorf("%d events were lost: %w", w.lost, w.failure)
	}
	return nil
}
