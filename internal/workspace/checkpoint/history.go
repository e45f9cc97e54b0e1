package checkpoint

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/journal"
)

// A history's folder has a file for each checkpoint, named by its number, and these.
const (
	objectsDir  = "objects"
	applyPrefix = "apply-" // and a journal's token
	pendingFile = "pending"
)

var (
	// A checkpoint does not wait for the disk, as a run's own writes do not.
	checkpointFormat = journal.Format{Name: "checkpoint", Version: 1, NoSync: true}
	applyFormat      = journal.Format{Name: "applied checkpoint", Version: 1}
)

// Checkpoint describes a stored state.
type Checkpoint struct {
	Number int
	Time   time.Time
	// Paths are the first of the Changed paths in which it differs from what the layer had before.
	Paths   []Place
	Changed int
}

// stored is a checkpoint as its difference from the one before. The oldest is Whole.
type stored struct {
	Checkpoint
	Whole                        bool
	Put                          State
	RemovedEntries, RemovedBases []Place
}

func difference(from, to State) stored {
	d := stored{Put: newState()}
	d.RemovedEntries = subtract(from.Entries, to.Entries, d.Put.Entries)
	d.RemovedBases = subtract(from.Bases, to.Bases, d.Put.Bases)
	return d
}

func subtract[V comparable](from, to, put map[Place]V) (removed []Place) {
	for p, now := range to {
		if was, had := from[p]; !had || was != now {
			put[p] = now
		}
	}
	for p := range from {
		if _, stays := to[p]; !stays {
			removed = append(removed, p)
		}
	}
	return removed
}

// advance turns the state before into this one.
func (d *stored) advance(s State) {
	if d.Whole {
		clear(s.Entries)
		clear(s.Bases)
	}
	for _, p := range d.RemovedEntries {
		delete(s.Entries, p)
	}
	for _, p := range d.RemovedBases {
		delete(s.Bases, p)
	}
	for p, e := range d.Put.Entries {
		s.Entries[p] = e
	}
	for p, b := range d.Put.Bases {
		s.Bases[p] = b
	}
}

// History is the checkpoints of one run. It is not safe for concurrent use. Whoever changes
// it is the run's supervisor or, once that has gone, has locked the run. Others may read it meanwhile.
type History struct {
	dir     string
	stored  []*stored // oldest first
	applies []*apply  // likewise
	pending *apply    // the state that is being applied, if any
	objects objects
}

// Open reads the history in a folder, which need not exist.
func Open(dir string) (h *History, err error) {
	// The supervisor may drop the oldest checkpoint between the listing and the reading.
	for range 10 {
		h = &History{dir: dir, objects: objects{dir: filepath.Join(dir, objectsDir)}}
		if err = h.read(); !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	if err != nil {
		return nil, fmt.Errorf("read the checkpoints: %w", err)
	}
	return h, nil
}

func (h *History) path(name string) string { return filepath.Join(h.dir, name) }

func (h *History) read() error {
	entries, err := os.ReadDir(h.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		name := entry.Name()
		switch _, notNumber := strconv.Atoi(name); {
		case err != nil || strings.HasSuffix(name, ".tmp"):
		case notNumber == nil:
			h.stored = append(h.stored, new(stored))
			err = journal.ReadFile(h.path(name), checkpointFormat, h.stored[len(h.stored)-1])
		case name == pendingFile:
			h.pending = new(apply)
			err = journal.ReadFile(h.path(name), applyFormat, h.pending)
		case strings.HasPrefix(name, applyPrefix):
			h.applies = append(h.applies, new(apply))
			err = journal.ReadFile(h.path(name), applyFormat, h.applies[len(h.applies)-1])
		}
	}
	slices.SortFunc(h.stored, func(a, b *stored) int { return a.Number - b.Number })
	slices.SortFunc(h.applies, func(a, b *apply) int { return a.Time.Compare(b.Time) })
	if err == nil && len(h.stored) > 0 && !h.stored[0].Whole {
		return &fs.PathError{Op: "find", Path: h.path(strconv.Itoa(h.stored[0].Number - 1)), Err: fs.ErrNotExist}
	}
	return err
}

// List returns the checkpoints, oldest first.
func (h *History) List() (list []Checkpoint) {
	for _, d := range h.stored {
		list = append(list, d.Checkpoint)
	}
	return list
}

// Newest returns the number of the last checkpoint, or zero.
func (h *History) Newest() int {
	if len(h.stored) == 0 {
		return 0
	}
	return h.stored[len(h.stored)-1].Number
}

// Has reports whether a checkpoint is kept.
func (h *History) Has(number int) bool {
	return slices.ContainsFunc(h.stored, func(d *stored) bool { return d.Number == number })
}

// asStored returns a checkpoint as the layer had it. That of a number before the oldest is empty.
func (h *History) asStored(number int) State {
	s := newState()
	for _, d := range h.stored {
		if d.Number <= number {
			d.advance(s)
		}
	}
	return s
}

func (h *History) write(d *stored) error {
	if err := os.MkdirAll(h.dir, 0o700); err != nil {
		return err
	}
	return journal.WriteFile(h.path(strconv.Itoa(d.Number)), checkpointFormat, d)
}

// add stores a state as the next checkpoint. changed is how it differs from what the layer had before.
func (h *History) add(s State, changed []Place) error {
	const named = 20
	d := difference(h.asStored(h.Newest()), s)
	d.Checkpoint = Checkpoint{Number: h.Newest() + 1, Time: time.Now().UTC(), Paths: changed[:min(len(changed), named)], Changed: len(changed)}
	d.Whole = len(h.stored) == 0
	if err := h.write(&d); err != nil {
		return err
	}
	h.stored = append(h.stored, &d)
	return nil
}
