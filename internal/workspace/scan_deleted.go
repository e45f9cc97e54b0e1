package workspace

import (
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/risk"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// scanDeleted lists the deletion of a path and all below it, and reports
// whether applying that leaves nothing there.
func (v *view) scanDeleted(path string, old tree.Entry, movedIn bool) (gone bool, err error) {
	c := &Change{Path: path, Old: old, Base: v.bases[path]}
	switch {
	case old.Kind == tree.None:
		return true, nil
	case old.Kind == tree.Special || old.Kind == tree.Whiteout || !layer.ValidPath(path):
		return false, nil
	case v.served(path, old.Kind).Withholds():
		if v.left == nil && path != v.state && !risk.InPackage(path) {
			v.stay = append(v.stay, path)
		}
		return false, nil
	case v.cameLater(path, old, movedIn):
		return false, nil
	case old.Kind != tree.Dir:
		return v.wanted(path) && v.addJudged(c, movedIn).Conflict == "", nil
	}
	v.add(c)
	mark := len(v.changes)
	gone, err = v.scanEmptied(path, movedIn)
	c.Implied = len(v.changes) > mark
	seen := c.Base.is(tree.Dir) || c.Base == nil && (!v.later(old.Born) || v.ours(path, old) || c.Implied)
	if gone = gone && v.wanted(path) && seen; !gone {
		v.changes = slices.Delete(v.changes, mark-1, mark)
	}
	return gone, err
}

func (v *view) scanEmptied(dir string, movedIn bool) (emptied bool, err error) {
	names, err := v.project.List(dir)
	if err != nil {
		return false, err
	}
	emptied = true
	for _, name := range names {
		if err := v.count(); err != nil {
			return false, err
		}
		path := subpath.Join(dir, name)
		old, err := v.project.Stat(path)
		if err != nil {
			return false, err
		}
		gone, err := v.scanDeleted(path, old, movedIn)
		if err != nil {
			return false, err
		}
		emptied = emptied && gone
	}
	return emptied, nil
}

// stayingNotices tells of the hidden files that stay, and where their folder went if it was renamed.
func (v *view) stayingNotices(changes []*Change) (notices []Notice) {
	renamed := map[string]string{}
	for _, c := range changes {
		if c.Partner == nil || !c.Deleted() || len(v.stay) == 0 {
			continue
		}
		for from, to := c.Path, c.Partner.Path; strings.Contains(from, "/") && strings.Contains(to, "/"); {
			from, to = subpath.Parent(from), subpath.Parent(to)
			renamed[from] = to
		}
	}
	for _, path := range v.stay {
		cause, removed := "it is hidden", "its folder"
		if !v.hidden(path, v.project.Kind(path)) {
			cause, removed = "the run did not see all that is in it", "it"
		}
		why := cause + ", so it stays although the run removed " + removed
		for dir := subpath.Parent(path); dir != ""; dir = subpath.Parent(dir) {
			if to := renamed[dir]; to != "" && to != dir {
				why = cause + ", so it stays although the run renamed its folder; move it to " + v.name(to+path[len(dir):]) + " yourself"
				break
			}
		}
		notices = append(notices, Notice{Path: v.name(path), Why: why})
	}
	return notices
}
