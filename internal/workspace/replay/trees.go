package replay

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"sync"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/merge"
)

// side is one of two trees that began as the same.
type side struct {
	tree string
	// changes and renames are worked out only where the other side has met one of them.
	changes func() ([]gitfile.Difference, error)
	renames func() map[string]string
}

func (r *Replayer) sideOf(base, tree string) side {
	s := side{tree: tree, changes: sync.OnceValues(func() ([]gitfile.Difference, error) { return r.Diff(base, tree) })}
	s.renames = sync.OnceValue(func() map[string]string {
		changes, _ := s.changes() // with no renames, the merge is not clean
		return findRenames(r.Graph, changes)
	})
	return s
}

// findRenames returns the new path of each file that some changes rename.
func findRenames(g *gitfile.Graph, changes []gitfile.Difference) map[string]string {
	var deleted, added []merge.File
	empty := g.Hash.ID(gitfile.Object{Kind: gitfile.Blob})
	for _, d := range changes {
		item := cmp.Or(d.Before, d.After)
		file := merge.File{Path: d.Path, Sum: item.ID, Empty: item.ID == empty, Read: func(limit int64) ([]byte, error) {
			return readBlob(g, item, limit)
		}}
		if d.After.ID == "" && item.IsFile() {
			deleted = append(deleted, file)
		} else if d.Before.ID == "" && item.IsFile() {
			added = append(added, file)
		}
	}
	renames := map[string]string{}
	for _, rename := range merge.FindRenames(deleted, added) {
		renames[deleted[rename.From].Path] = added[rename.To].Path
	}
	return renames
}

func readBlob(g *gitfile.Graph, item gitfile.Item, limit int64) ([]byte, error) {
	if item.ID == "" {
		return nil, nil
	}
	object, err := g.Read(item.ID)
	if int64(len(object.Data)) > limit {
		return nil, merge.ErrTooLarge
	}
	return object.Data, err
}

// treeMerge adds their changes to our tree.
type treeMerge struct {
	*Replayer
	base         string
	ours, theirs side
	edits        map[string]gitfile.Item
	err          error // the first in reading a tree
}

// Trees merges two trees that began as base. An error says why that is not clean.
func (r *Replayer) Trees(base, ours, theirs string) (string, error) {
	m := &treeMerge{Replayer: r, base: base, ours: r.sideOf(base, ours), theirs: r.sideOf(base, theirs), edits: map[string]gitfile.Item{}}
	changes, err := m.theirs.changes()
	if err != nil {
		return "", err
	}
	// Deletions go first, since a rename settles its new path too.
	changes = slices.Clone(changes)
	slices.SortStableFunc(changes, func(a, b gitfile.Difference) int { return cmp.Compare(len(a.After.ID), len(b.After.ID)) })
	for _, d := range changes {
		if _, settled := m.edits[d.Path]; settled {
			continue
		}
		if err := cmp.Or(m.take(d), m.err); err != nil {
			return "", err
		}
	}
	return r.Edit(ours, m.edits)
}

func (m *treeMerge) leaf(tree, name string) gitfile.Item {
	item, err := m.Leaf(tree, name)
	m.err = cmp.Or(m.err, err)
	return item
}

func (m *treeMerge) take(d gitfile.Difference) (err error) {
	ours := m.leaf(m.ours.tree, d.Path)
	if d.Before.ID == "" && m.movedAway(path.Dir(d.Path), m.ours) {
		return fmt.Errorf("the run added %s to a folder that you renamed", d.Path)
	}
	if d.Before.ID == "" || ours == d.Before || ours.ID != "" && d.After.ID != "" {
		m.edits[d.Path], err = m.Items(d.Path, d.Before, ours, d.After)
		return err
	}
	// One side at least no longer has the file, and may have renamed it.
	ourPath, theirPath := d.Path, d.Path
	if ours.ID == "" {
		ourPath = m.ours.renames()[d.Path]
	}
	if d.After.ID == "" {
		theirPath = m.theirs.renames()[d.Path]
	}
	target, other := ourPath, m.theirs
	if ourPath == d.Path {
		target, other = theirPath, m.ours
	}
	switch {
	case ourPath == "" && theirPath == "":
		return nil
	case ourPath == "" || theirPath == "":
		return fmt.Errorf("%s is deleted on one side, and changed on the other", d.Path)
	case ourPath != theirPath && (theirPath != d.Path && theirPath != target || m.leaf(other.tree, target).ID != ""):
		return fmt.Errorf("you and the run do not agree on the new name of %s", d.Path)
	}
	m.edits[d.Path] = gitfile.Item{}
	m.edits[target], err = m.Items(target, d.Before, m.leaf(m.ours.tree, ourPath), m.leaf(m.theirs.tree, theirPath))
	return err
}

// movedAway reports whether a side has renamed the files of a folder, and left nothing of it.
func (m *treeMerge) movedAway(dir string, s side) bool {
	was, err1 := m.Find(m.base, dir)
	now, err2 := m.Find(s.tree, dir)
	if m.err = cmp.Or(m.err, err1, err2); was.Mode != gitfile.ModeTree || now.ID != "" {
		return false
	}
	for from := range s.renames() {
		if path.Dir(from) == dir {
			return true
		}
	}
	return false
}

// Items merges two versions of one path.
func (r *Replayer) Items(name string, base, ours, theirs gitfile.Item) (gitfile.Item, error) {
	if item, clean := merge.Value(base, ours, theirs); clean {
		return item, nil
	}
	conflict := fmt.Errorf("you and the run both changed %s", name)
	mode, clean := merge.Value(base.Mode, ours.Mode, theirs.Mode)
	if !clean || !ours.IsFile() || !theirs.IsFile() || base.ID != "" && !base.IsFile() {
		return gitfile.Item{}, conflict
	}
	if id, clean := merge.Value(base.ID, ours.ID, theirs.ID); clean {
		return gitfile.Item{ID: id, Mode: mode}, nil
	}
	var v merge.Versions
	var errs [3]error
	v.Base, errs[0] = readBlob(r.Graph, base, merge.MaxFile)
	v.Ours, errs[1] = readBlob(r.Graph, ours, merge.MaxFile)
	v.Theirs, errs[2] = readBlob(r.Graph, theirs, merge.MaxFile)
	if err := cmp.Or(errs[:]...); err != nil {
		return gitfile.Item{}, fmt.Errorf("%w, and %w", conflict, err)
	}
	result, err := r.Merge(name, v)
	if !result.Clean {
		var known bool
		if v.Base, known = r.Seen(name); known {
			result, err = r.Merge(name, v)
		}
	}
	if err != nil {
		return gitfile.Item{}, fmt.Errorf("%w, and %w", conflict, err)
	} else if !result.Clean {
		return gitfile.Item{}, conflict
	}
	return gitfile.Item{ID: r.Add(gitfile.Object{Kind: gitfile.Blob, Data: result.Content}), Mode: mode}, nil
}
