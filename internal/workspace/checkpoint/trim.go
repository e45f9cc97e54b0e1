package checkpoint

import (
	"maps"
	"os"
	"slices"
	"strconv"
)

const (
	// maxCheckpoints bounds those of one run.
	maxCheckpoints = 1000
	// placeCost is about what a path takes in a checkpoint's file.
	placeCost = 128
)

func (d *stored) cost() int64 {
	return cost(placeCost * int64(len(d.Put.Entries)+len(d.Put.Bases)+len(d.RemovedEntries)+len(d.RemovedBases)))
}

// trim drops the oldest checkpoints, but never the newest, until the rest take at most room bytes. It then removes
// the objects that nothing names, other than those in inUse. What an undo needs is not counted, and stays.
func (h *History) trim(room int64, inUse map[uint64]bool) error {
	if h.objects.prepare() != nil || len(h.stored) == 0 {
		return nil // nothing is stored
	}
	forUndo := map[uint64]bool{}
	for _, a := range append(slices.Clone(h.applies), h.pending) {
		if a != nil {
			a.State.eachObject(func(id uint64) { forUndo[id] = true })
		}
	}
	lastUse := h.lastUses()
	drop, used := 0, int64(0)
	freed := make([]int64, len(h.stored)) // by dropping each, once those before it have gone
	for i, d := range h.stored {
		freed[i] += d.cost()
	}
	for id, i := range lastUse {
		if !forUndo[id] && id != 0 {
			freed[i] += cost(h.objects.sizes[id])
		}
	}
	for _, bytes := range freed {
		used += bytes
	}
	for ; drop < len(h.stored)-1 && (used > room || len(h.stored)-drop > maxCheckpoints); drop++ {
		used -= freed[drop]
	}
	if err := h.drop(drop); err != nil {
		return err
	}
	for id := range h.objects.sizes {
		if last, named := lastUse[id]; (!named || last < drop) && !forUndo[id] && !inUse[id] {
			h.objects.remove(id)
		}
	}
	return nil
}

// lastUses has, for each object that the checkpoints name, the index of the last one that does.
func (h *History) lastUses() map[uint64]int {
	s, lastUse := newState(), map[uint64]int{}
	note := func(id uint64, i int) { lastUse[id] = max(lastUse[id], i) }
	for i, d := range h.stored {
		// What this one replaces was last in the one before, unless it is named again.
		for _, p := range slices.AppendSeq(slices.Clone(d.RemovedEntries), maps.Keys(d.Put.Entries)) {
			note(s.Entries[p].Object, i-1)
		}
		for _, p := range slices.AppendSeq(slices.Clone(d.RemovedBases), maps.Keys(d.Put.Bases)) {
			note(s.Bases[p].Object, i-1)
		}
		if d.Whole {
			s.eachObject(func(id uint64) { note(id, i-1) })
		}
		d.advance(s)
	}
	s.eachObject(func(id uint64) { note(id, len(h.stored)-1) })
	return lastUse
}

// drop removes the oldest checkpoints. The next is made whole first, so that a crash loses none of the others.
func (h *History) drop(count int) error {
	if count == 0 {
		return nil
	}
	oldest := h.stored[count].Checkpoint
	whole := &stored{Checkpoint: oldest, Whole: true, Put: h.asStored(oldest.Number)}
	if err := h.write(whole); err != nil {
		return err
	}
	h.stored[count] = whole
	for ; count > 0; count-- {
		if err := os.Remove(h.path(strconv.Itoa(h.stored[count-1].Number))); err != nil {
			return err
		}
		h.stored = slices.Delete(h.stored, count-1, count)
	}
	// An apply that has been undone matters only to the checkpoints from before the undo.
	h.applies = slices.DeleteFunc(h.applies, func(a *apply) bool {
		return a.Undone && a.Until < oldest.Number && os.Remove(h.path(applyPrefix+a.Token)) == nil
	})
	return nil
}
