package workspace

import (
	"slices"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// scanDeleted lists the deletion of a path and all below it, and reports
// whether applying that leaves nothing there.
func (v *view) scanDeleted(path string, old tree.Entry, movedIn bool) (gone bool, err error) {
	c := &Change{Path: path, Old: old, Base: v.bases[path]}
	switch {
	case old.Kind == tree.None:
		return true, nil
	case old.Kind == tree.Special || old.Kind == tree.Whiteout || v.hidden(path, old.Kind) || !layer.ValidPath(path):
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
		path := tree.Join(dir, name)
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
