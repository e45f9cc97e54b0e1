package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// Sandbox is the live sandbox that uses a layer.
type Sandbox interface {
	// Pause calls read while the sandbox changes nothing.
	Pause(read func() error) error
	// Edit is Pause for a function that changes the layer. Afterwards the sandbox sees that.
	// evict, unless it is nil, must be called before an entry that is no whiteout is removed, replaced or made.
	Edit(edit func(evict func(p Place, isFolder bool)) error) error
	// LetsGo reports whether a file that nothing has open can leave the layer, and then be seen in the project.
	LetsGo() bool
}

// nobody is the Sandbox of a run that has ended.
type nobody struct{}

func (nobody) Pause(read func() error) error                 { return read() }
func (nobody) Edit(edit func(func(Place, bool)) error) error { return edit(nil) }
func (nobody) LetsGo() bool                                  { return true }

// Layer is a History with the layer that it is of. It must be closed.
type Layer struct {
	*History
	uppers  []*tree.Tree
	sandbox Sandbox
	// limit bounds the layer and its checkpoints together.
	limit int64

	// copies has the files that the layer had when it was last read, and bases its base files as far as baseEnds.
	copies   map[stamp]copied
	bases    map[Place]Base
	baseEnds []int64
	// seen is the layer as of its last checkpoint, or as it was last written.
	seen State
	// size is the layer's at the last scan.
	size int64
}

// OpenLayer opens a history with the upper folders of its layer. sandbox is nil if the run has ended.
func OpenLayer(dir string, uppers []string, sandbox Sandbox, limit int64) (*Layer, error) {
	h, err := Open(dir)
	if err != nil {
		return nil, err
	}
	l := &Layer{
		History: h, sandbox: sandbox, limit: limit, seen: h.load(h.Newest(), func(Place, Entry) bool { return true }),
		copies: map[stamp]copied{}, bases: map[Place]Base{}, baseEnds: make([]int64, len(uppers)),
	}
	if sandbox == nil {
		l.sandbox = nobody{}
	}
	l.uppers, err = openAll(uppers)
	return l, err
}

// Close releases the folders.
func (l *Layer) Close() { closeAll(l.uppers) }

// look reads the layer as it is. steady is as for read.
func (l *Layer) look(ctx context.Context) (s *scan, state State, steady bool, err error) {
	if s, err = l.scan(ctx); err == nil {
		l.size = s.size
		state, steady, err = l.read(ctx, s)
	}
	return s, l.reuse(state), steady, err
}

// reuse has a state name the objects of the last one for the files that have only been read
// again, as all are by a process that has just opened the history.
func (l *Layer) reuse(state State) State {
	folder := tree.Try(l.objects.dir)
	folder.Force = true
	defer folder.Close()
	renamed := map[uint64]uint64{}
	for p, e := range state.Entries {
		old := l.seen.Entries[p]
		object := old.Object
		if old.Object = e.Object; object == e.Object || old != e {
			continue
		}
		a, errA := folder.Sum(objectName(object))
		b, errB := folder.Sum(objectName(e.Object))
		if errA == nil && errB == nil && a == b {
			renamed[e.Object], e.Object = object, object
			state.Entries[p] = e
		}
	}
	for st, c := range l.copies {
		if object, ok := renamed[c.object]; ok {
			l.copies[st] = copied{object, c.origin}
		}
	}
	return state
}

// work lists the differences from the last state that a person would call changes. A repository counts once.
func (l *Layer) work(state State) (changed []Place) {
	var git []Place
	for _, p := range differences(l.seen, state) {
		switch {
		case !isWork(p):
		case !InGit(p):
			changed = append(changed, p)
		case git == nil && !l.isAsBase(state, p):
			git = []Place{{Path: ".git"}}
		}
	}
	// Installed packages come last, so as not to bury the rest.
	slices.SortStableFunc(changed, func(a, b Place) int { return inPackage(a) - inPackage(b) })
	return append(git, changed...)
}

// isAsBase reports whether a small file is a mere copy of the project's, as git's state is when the layer has just taken it.
func (l *Layer) isAsBase(state State, p Place) bool {
	const small = 1 << 20
	e, base := state.Entries[p], state.Bases[p]
	if _, had := l.seen.Entries[p]; had || e.Kind != tree.File || base.Object == 0 || base.Size != e.Size {
		return false
	}
	now, errNow := l.objects.read(e.Object, 0, e.Size, small)
	was, errWas := l.objects.read(base.Object, base.Offset, base.Size, small)
	return errNow == nil && errWas == nil && string(now) == string(was)
}

// Quiet is how long the layer must have been left alone before it gets a checkpoint unasked.
const Quiet = time.Second

// KeepIfQuiet takes a checkpoint if some work has changed and then been left alone. again
// says that something is still changing, so that another call may soon find more.
func (l *Layer) KeepIfQuiet(ctx context.Context) (again bool, err error) {
	s, err := l.scan(ctx)
	if err != nil {
		return false, err
	}
	l.size = s.size
	changed, quiet, toCopy := l.survey(s)
	switch {
	case !changed:
		return false, nil
	case 2*s.size > l.limit:
		return false, errors.Join(fmt.Errorf("%w: they take over half of limits.disk", ErrTooLarge), l.makeRoom(0))
	case !quiet:
		return true, nil
	}
	if err := l.makeRoom(toCopy); err != nil {
		return false, err
	}
	// If a second look finds nothing new, the layer was just so between the two.
	first, _, err := l.read(ctx, s)
	if err != nil {
		return false, err
	}
	first = l.reuse(first)
	s, state, steady, err := l.look(ctx)
	if err == nil && (!steady || !state.equal(first)) {
		if isBusy := len(differences(first, state)) > restless; isBusy {
			return true, nil
		}
		err = l.sandbox.Pause(func() (err error) {
			s, state, _, err = l.look(ctx)
			return err
		})
	}
	if err != nil {
		return false, err
	}
	if work := l.work(state); len(work) > 0 {
		err = l.add(state, work)
	}
	if err == nil {
		l.seen = state
	}
	return time.Since(time.Unix(0, s.changed)) < Quiet, errors.Join(err, l.makeRoom(0))
}

// restless is how many files may keep changing, as logs and databases do, in a layer that counts as quiet.
const restless = 4

// survey compares a scan with the last state. quiet says that some changed work has been left alone, and that git is not at work.
func (l *Layer) survey(s *scan) (changed, quiet bool, toCopy int64) {
	settled := time.Now().Add(-Quiet * 9 / 10).UnixNano()
	note := func(p Place, at int64) {
		changed, quiet = changed || isWork(p), quiet || isWork(p) && at < settled
	}
	for p, e := range s.entries {
		was := l.seen.Entries[p]
		if st, isFile := s.stamps[p]; isFile {
			c, known := l.copies[st]
			if !known {
				toCopy += cost(e.Size)
			}
			if !known || c.object != was.Object {
				note(p, st.ctime)
			}
		} else if e != was && (e.Kind != tree.Dir || e.Marks.Opaque != was.Marks.Opaque) {
			note(p, 0)
		}
	}
	for p, was := range l.seen.Entries {
		if _, still := s.entries[p]; !still && was.Kind != tree.Dir {
			note(p, 0)
		}
	}
	return changed, quiet && !s.locked, toCopy
}

// makeRoom drops checkpoints until the rest fit beside the layer, with more bytes to come.
func (l *Layer) makeRoom(more int64) error {
	inUse := map[uint64]bool{}
	for c := range maps.Values(l.copies) {
		inUse[c.object] = true
	}
	for _, s := range []State{l.seen, {Bases: l.bases}} {
		s.eachObject(func(id uint64) { inUse[id] = true })
	}
	return l.trim(l.limit-l.size-more, inUse)
}

// Keep takes a checkpoint now, unless the newest is just the same, and returns its number. It first
// gives the sandbox a few seconds to finish what it is writing.
func (l *Layer) Keep(ctx context.Context) (number int, err error) {
	if err := l.prepare(ctx); err != nil {
		return 0, err
	}
	err = l.sandbox.Pause(func() error {
		_, state, _, err := l.look(ctx)
		if err == nil {
			err = l.keep(state)
		}
		return err
	})
	return l.Newest(), err
}

func (l *Layer) keep(state State) error {
	if l.Newest() == 0 || !state.equal(l.asStored(l.Newest())) {
		if err := l.add(state, l.work(state)); err != nil {
			return err
		}
	}
	l.seen = state
	return nil
}

// prepare waits for a lull, and does the copying that the sandbox would otherwise be paused for.
func (l *Layer) prepare(ctx context.Context) error {
	const lull, patience = 250 * time.Millisecond, 3 * time.Second
	_, ended := l.sandbox.(nobody)
	for began := time.Now(); !ended; time.Sleep(lull / 2) {
		s, _, _, err := l.look(ctx)
		if err != nil || time.Since(began) > patience || time.Since(time.Unix(0, s.changed)) > lull && !s.locked {
			return err
		}
	}
	return nil
}
