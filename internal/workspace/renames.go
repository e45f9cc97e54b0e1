package workspace

import (
	"bytes"
	"cmp"
	"hash/maphash"
	"slices"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// Limits on the search for files that were renamed and edited.
const (
	maxSimilarFiles = 200
	maxSimilarSize  = 256 << 10
	minSimilarity   = 50
)

// findRenames pairs deleted files with added ones of the same, or much the
// same, content.
func findRenames(changes []*Change) {
	var deleted, added []*Change
	oldSizes, newSizes := map[int64]bool{}, map[int64]bool{}
	for _, c := range changes {
		switch {
		case c.Refused != "" || c.InGit || c.Folded != "":
		case c.Old.Kind == tree.File && c.Deleted():
			deleted, oldSizes[c.Old.Size] = append(deleted, c), true
		case c.Old.Kind == tree.None && c.New.Kind == tree.File:
			added, newSizes[c.New.Size] = append(added, c), true
		}
	}
	// Of several files with one content, that of the same name is the likeliest.
	for _, byName := range []bool{true, false} {
		key := func(c *Change, sum string) string {
			if _, name := tree.Split(c.Path); byName {
				return sum + name
			}
			return sum
		}
		found := map[string][]*Change{}
		for _, c := range deleted {
			if c.Partner == nil && newSizes[c.Old.Size] && (byName || c.Old.Size > 0) {
				if sum, err := c.sumOld(); err == nil {
					found[key(c, sum)] = append(found[key(c, sum)], c)
				}
			}
		}
		for _, c := range added {
			if c.Partner == nil && oldSizes[c.New.Size] {
				if sum, err := c.sumNew(); err == nil && len(found[key(c, sum)]) > 0 {
					pair(found[key(c, sum)][0], c, 100)
					found[key(c, sum)] = found[key(c, sum)][1:]
				}
			}
		}
	}
	paired := func(c *Change) bool { return c.Partner != nil }
	findSimilar(slices.DeleteFunc(deleted, paired), slices.DeleteFunc(added, paired))
}

func pair(deleted, added *Change, similarity int) {
	deleted.Partner, added.Partner = added, deleted
	deleted.Similarity, added.Similarity = similarity, similarity
}

func findSimilar(deleted, added []*Change) {
	if len(deleted) == 0 || len(added) == 0 || len(deleted) > maxSimilarFiles || len(added) > maxSimilarFiles {
		return
	}
	seed := maphash.MakeSeed()
	lines := func(data []byte, _ error) (sums []uint64) {
		for line := range bytes.Lines(data) {
			sums = append(sums, maphash.Bytes(seed, line))
		}
		slices.Sort(sums)
		return slices.Clone(slices.Compact(sums))
	}
	var old [][]uint64
	for _, c := range deleted {
		old = append(old, lines(c.ReadOld(maxSimilarSize)))
	}
	type match struct {
		deleted, added *Change
		score          int
	}
	var matches []match
	for _, c := range added {
		now := lines(c.ReadNew(maxSimilarSize))
		for i, was := range old {
			if score := 100 * shared(was, now) / max(len(was), len(now), 1); score >= minSimilarity {
				matches = append(matches, match{deleted[i], c, min(score, 99)})
			}
		}
	}
	slices.SortStableFunc(matches, func(a, b match) int { return cmp.Compare(b.score, a.score) })
	for _, m := range matches {
		if m.deleted.Partner == nil && m.added.Partner == nil {
			pair(m.deleted, m.added, m.score)
		}
	}
}

// shared counts the values that two sorted lists have in common.
func shared(a, b []uint64) (n int) {
	for len(a) > 0 && len(b) > 0 {
		switch {
		case a[0] < b[0]:
			a = a[1:]
		case a[0] > b[0]:
			b = b[1:]
		default:
			a, b, n = a[1:], b[1:], n+1
		}
	}
	return n
}
