package checkpoint

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// ErrNotKept reports content of which the layer had no more than the size.
var ErrNotKept = errors.New("its earlier content was not kept")

// Version is a file or link as the sandbox saw it. With no Kind, there was none.
type Version struct {
	tree.Entry
	object uint64
	offset int64
	from   *objects
}

// Read returns the file, or the link's target, if it is at most limit bytes long.
func (v Version) Read(limit int64) ([]byte, error) {
	switch {
	case v.Kind != tree.File:
		return []byte(v.Target), nil
	case v.object == 0:
		return nil, ErrNotKept
	}
	return v.from.read(v.object, v.offset, v.Size, limit)
}

// Difference is a file or link that may differ between two checkpoints.
type Difference struct {
	Place
	Before, After Version
}

// Compare lists what the sandbox changed from one checkpoint to another, in order. Zero is an empty layer.
// It reads nothing of the project, so what the user changed meanwhile is not in it.
func (h *History) Compare(from, to int) (list []Difference) {
	a, b := h.whole(from), h.whole(to)
	places := map[Place]bool{}
	for _, s := range []State{a, b} {
		for p := range s.Entries {
			places[p] = true
		}
		for p := range s.Bases {
			places[p] = true
		}
	}
	for _, p := range sorted(places) {
		if d := (Difference{p, h.version(a, b, p), h.version(b, a, p)}); d.Before != d.After {
			list = append(list, d)
		}
	}
	return list
}

// version finds what shows through from the project in the bases, of s or else of the other state.
func (h *History) version(s, other State, p Place) Version {
	v := Version{from: &h.objects}
	e, own := s.Entries[p]
	base, known := other.Bases[p]
	switch {
	case e.Kind == tree.File || e.Kind == tree.Link:
		v.Entry, v.object = tree.Entry{Kind: e.Kind, Mode: e.Mode, Size: e.Size, Target: e.Target}, e.Object
	case own || s.covers(p) || !known:
	case tree.KindOf(base.Mode) == tree.File:
		v.Entry, v.object, v.offset = tree.Entry{Kind: tree.File, Mode: base.Mode & 0o7777, Size: base.Size}, base.Object, base.Offset
	case tree.KindOf(base.Mode) == tree.Link:
		target, _ := h.objects.read(base.Object, base.Offset, base.Size, unix.PathMax) // one that is not kept shows as empty
		v.Entry = tree.Entry{Kind: tree.Link, Mode: base.Mode & 0o7777, Target: base.Target + string(target)}
	}
	return v
}
