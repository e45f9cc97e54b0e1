package workspace

import (
	"cmp"
	"slices"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/merge"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// findRenames pairs deleted files with added ones of the same, or much the same, content.
func findRenames(changes []*Change) {
	var deleted, added []*Change
	oldSizes, newSizes := map[int64]bool{}, map[int64]bool{}
	for _, c := range changes {
		switch {
		case c.Refused != "" || c.InGit || c.Folded != "":
		case c.Old.Kind == tree.File && c.Deleted():
			if start, _ := c.startVersion(); start.Kind == tree.File {
				deleted, oldSizes[start.Size] = append(deleted, c), true
			}
		case c.Old.Kind == tree.None && c.New.Kind == tree.File && !c.Base.is(tree.File):
			added, newSizes[c.New.Size] = append(added, c), true
		}
	}
	if len(deleted) == 0 || len(added) == 0 {
		return
	}
	// Where the user has edited the old file, the rename matters most.
	slices.SortStableFunc(deleted, func(a, b *Change) int { return cmp.Compare(len(b.Conflict), len(a.Conflict)) })
	from, to := make([]merge.File, len(deleted)), make([]merge.File, len(added))
	for i, c := range deleted {
		start, _ := c.startVersion()
		if from[i] = (merge.File{Path: c.Path, Empty: start.Size == 0, Read: start.Read}); newSizes[start.Size] {
			from[i].Sum = c.sumStart(start)
		}
	}
	for i, c := range added {
		if to[i] = (merge.File{Path: c.Path, Read: c.readNew}); oldSizes[c.New.Size] {
			to[i].Sum, _ = c.sumNew()
		}
	}
	for _, r := range merge.FindRenames(from, to) {
		old, now := deleted[r.From], added[r.To]
		old.Partner, now.Partner = now, old
		old.Similarity, now.Similarity = r.Similarity, r.Similarity
	}
}

// sumStart returns nothing for a file that cannot be read.
func (c *Change) sumStart(start Version) string {
	if c.Conflict == "" {
		sum, _ := c.sumOld()
		return sum
	}
	data, err := start.Read(start.Size)
	if err != nil {
		return ""
	}
	return tree.SumOf(data)
}
