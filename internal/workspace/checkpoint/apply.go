package checkpoint

import (
	"slices"
	"strings"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/journal"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// apply is what an apply of a live run took from its layer. The layer is then settled: what was applied
// becomes the base of later changes, and where it can, it leaves the layer, so that the sandbox sees the project again.
type apply struct {
	Token string // of its journal
	Time  time.Time
	// State is checkpoint From, which was applied.
	From  int
	State State
	Paths map[Place]journal.Settling
	Git   []journal.SettledGit
	// Left is what stayed unapplied.
	Left map[Place]bool
	// Undone says that it has been. Until is the last checkpoint before that.
	Undone bool
	Until  int
}

// take notes what a journal has really settled, which leaves out the steps that it skipped.
func (a *apply) take(j *journal.Journal) {
	a.Token, a.Paths, a.Left = j.Token, map[Place]journal.Settling{}, map[Place]bool{}
	for _, p := range j.Left {
		a.Left[p] = true
	}
	for p, how := range j.Settled {
		if !a.Left[p] || how == journal.Copied {
			a.Paths[p] = how
		}
	}
	a.Git = slices.DeleteFunc(slices.Clone(j.SettledGit), func(git journal.SettledGit) bool { return a.Left[git.Marker] })
}

// restart makes what was applied of a place its base.
func (a *apply) restart(s State, p Place) {
	e := a.State.Entries[p]
	switch e.Kind {
	case tree.None, tree.Whiteout:
		delete(s.Bases, p)
	case tree.Dir:
		s.Bases[p] = Base{Mode: e.Kind.Mode() | e.Mode, Inode: s.Bases[p].Inode}
	default:
		s.Bases[p] = Base{Mode: e.Kind.Mode() | e.Mode, Size: e.Size + int64(len(e.Target)), MTime: e.MTime, Object: e.Object, Target: e.Target}
	}
}

// gitStateIn lists the places of a repository's state among some.
func gitStateIn[V any](places map[Place]V, git journal.SettledGit) (found []Place) {
	for p := range places {
		if p.Root == git.Marker.Root && slices.ContainsFunc(git.Dirs, func(dir string) bool {
			rel, inside := subpath.Rel(p.Path, dir)
			name, _, _ := strings.Cut(rel, "/")
			return inside && layer.IsGitState(name)
		}) {
			found = append(found, p)
		}
	}
	return found
}

// settle returns the state that the layer is to have after the apply. free says whether an entry may leave the layer.
func (a *apply) settle(now State, free func(Place, Entry) bool) State {
	s := now.clone()
	for p, how := range a.Paths {
		if how != journal.Copied && p.Path != "" {
			a.restart(s, p)
		}
	}
	// needed has the folders whose cover stands for a deletion that the project has not had.
	needed := map[Place]bool{}
	for p := range a.Left {
		for _, dir := range append(above(p), p) {
			needed[dir] = true
		}
	}
	for p := range a.State.Entries {
		if _, still := now.Entries[p]; !still {
			for _, dir := range above(p) {
				needed[dir] = true
			}
		}
	}
	for _, p := range sorted(a.Paths) {
		if a.Paths[p] == journal.Followed {
			a.release(s, p, needed, free)
		}
	}
	for _, git := range a.Git {
		a.settleGit(s, git, free)
	}
	return s
}

// release has a place follow the project, if the sandbox has left it as it was applied.
func (a *apply) release(s State, p Place, needed map[Place]bool, free func(Place, Entry) bool) {
	for _, dir := range append(above(p), p) {
		if e := s.Entries[dir]; e.Marks.Opaque && a.State.Entries[dir].Marks.Opaque && !needed[dir] && !s.covers(dir) && free(dir, e) {
			e.Marks.Opaque = false
			s.Entries[dir] = e
		}
	}
	e, has := s.Entries[p]
	switch {
	case !has || e.Marks.Opaque || p.Path == "" || s.covers(p):
	case e.Kind == tree.Dir:
		if was := a.State.Entries[p]; was.Kind == tree.Dir && was.Mode == e.Mode && free(p, e) {
			e.Marks.Implied = true
			s.Entries[p] = e
		}
	case e == a.State.Entries[p] && !needed[p] && free(p, e):
		delete(s.Entries, p)
		delete(s.Bases, p)
	}
}

// settleGit has a repository's state follow the project as one, or else start again from what was applied.
func (a *apply) settleGit(s State, git journal.SettledGit, free func(Place, Entry) bool) {
	applied, now := gitStateIn(a.State.Entries, git), gitStateIn(s.Entries, git)
	top := Place{Root: git.Marker.Root, Path: git.Dirs[0]}
	follows := git.Follow && len(applied) == len(now) && !s.covers(top) && !s.Entries[top].Marks.Opaque &&
		!slices.ContainsFunc(now, func(p Place) bool { return s.Entries[p] != a.State.Entries[p] || a.Left[p] || !free(p, s.Entries[p]) })
	for _, p := range gitStateIn(s.Bases, git) {
		if !a.Left[p] {
			delete(s.Bases, p)
		}
	}
	for _, p := range applied {
		if follows {
			delete(s.Entries, p)
		} else if !a.Left[p] {
			a.restart(s, p)
		}
	}
	// An object that the sandbox has packed and deleted would hide the project's, which its refs may come to need.
	for p, e := range s.Entries {
		switch {
		case p.Root != top.Root || !subpath.Within(p.Path, subpath.Join(top.Path, "objects")):
		case e.Kind == tree.Whiteout:
			delete(s.Entries, p)
		case e.Marks.Opaque:
			e.Marks.Opaque = false
			s.Entries[p] = e
		}
	}
	for _, dir := range git.Dirs {
		p := Place{Root: top.Root, Path: dir}
		if e := s.Entries[p]; e.Kind == tree.Dir {
			e.Marks.OwnsGit = !follows && (p == top || e.Marks.OwnsGit)
			s.Entries[p] = e
		}
	}
}

// unsettle returns a later state as it would be without the apply: with all that was applied, and the bases from before.
func (a *apply) unsettle(now State) State {
	s := now.clone()
	for _, p := range sorted(a.Paths) {
		if a.Paths[p] != journal.Copied {
			a.restoreBase(s, p)
		}
		a.putBack(s, now, p)
	}
	for _, git := range a.Git {
		for _, p := range slices.Concat(gitStateIn(s.Bases, git), gitStateIn(a.State.Bases, git)) {
			a.restoreBase(s, p)
		}
		top := Place{Root: git.Marker.Root, Path: git.Dirs[0]}
		if _, taken := now.Entries[Place{Root: top.Root, Path: subpath.Join(top.Path, "HEAD")}]; !taken {
			applied := gitStateIn(a.State.Entries, git)
			slices.SortFunc(applied, func(x, y Place) int { return strings.Compare(x.Path, y.Path) })
			for _, p := range applied {
				a.putBack(s, now, p)
			}
		}
		for _, dir := range git.Dirs {
			p := Place{Root: top.Root, Path: dir}
			if e := s.Entries[p]; e.Kind == tree.Dir {
				e.Marks.OwnsGit = a.State.Entries[p].Marks.OwnsGit
				s.Entries[p] = e
			}
		}
	}
	// Where nothing shows through, a kernel overlay would list a whiteout.
	for p, e := range s.Entries {
		if e.Kind == tree.Whiteout && !InGit(p) && s.covers(p) {
			delete(s.Entries, p)
		}
	}
	return s
}

func (a *apply) restoreBase(s State, p Place) {
	if base, had := a.State.Bases[p]; had {
		s.Bases[p] = base
	} else {
		delete(s.Bases, p)
	}
}

// putBack gives s what was applied of a place, unless the sandbox has since changed or removed that. now is s as it was.
func (a *apply) putBack(s, now State, p Place) {
	for _, dir := range above(p) {
		was, e := a.State.Entries[dir], s.Entries[dir]
		switch {
		case was.Kind != tree.Dir, e.Kind != tree.Dir && (e.Kind != tree.None || now.covers(dir)):
			return
		case e.Kind == tree.None:
			s.Entries[dir] = was
		case was.Marks.Opaque:
			e.Marks.Opaque, e.Marks.Implied = true, false
			s.Entries[dir] = e
		}
	}
	was, e := a.State.Entries[p], now.Entries[p]
	switch {
	case was.Kind == tree.None:
		return
	case e.Kind == tree.None && !now.covers(p):
		e = was
	case e.Kind == tree.Dir && was.Kind != tree.Dir:
		e.Marks = layer.Marks{Opaque: true} // what the undo puts back there had been removed
	case e.Kind == tree.Dir:
		e.Marks.Opaque, e.Marks.Implied = e.Marks.Opaque || was.Marks.Opaque, e.Marks.Implied && was.Marks.Implied
	case e.Kind == tree.File && e.Origin == p.Path:
		e.Origin = was.Origin // it is a copy of what was applied, and perhaps of nothing that the project had before
	case e.Kind == tree.None:
		return
	}
	s.Entries[p] = e
}

// load returns a checkpoint as the layer must have it now, given the applies and undos since.
func (h *History) load(number int, free func(Place, Entry) bool) State {
	s := h.asStored(number)
	for _, a := range slices.Backward(h.applies) {
		if a.Undone && a.From < number && number <= a.Until {
			s = a.unsettle(s)
		}
	}
	for _, a := range h.applies {
		if !a.Undone && a.From == number {
			s = a.settle(s, free)
		}
	}
	return s
}

// whole returns a checkpoint with all that the sandbox had done by then, whatever had been applied.
func (h *History) whole(number int) State {
	s := h.asStored(number)
	for _, a := range slices.Backward(h.applies) {
		if a.From < number && (!a.Undone || number <= a.Until) {
			s = a.unsettle(s)
		}
	}
	return s
}
