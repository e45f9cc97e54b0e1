package workspace

import (
	"errors"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// baseIndexFile, in a layer of version 1, is the project's index as the run began.
const baseIndexFile = "index"

// mergedIndex is the project's index with the sandbox's changes added.
type mergedIndex struct {
	member                    string
	change                    *Change
	base, ours, merged, taken gitfile.Index
}

func parseIndex(data []byte, err error, h gitfile.Hash) (gitfile.Index, error) {
	if err != nil || len(data) == 0 {
		return nil, err
	}
	return gitfile.ParseIndex(data, h)
}

func (r *Repo) compareIndexes() {
	for _, member := range slices.Sorted(maps.Keys(r.indexes)) {
		c := r.indexes[member]
		old, err := c.ReadOld(gitfile.MaxIndex)
		ours, ourErr := parseIndex(old, err, r.hash)
		now, err := c.ReadNew(gitfile.MaxIndex)
		theirs, theirErr := parseIndex(now, err, r.hash)
		if ourErr != nil || errors.Is(theirErr, gitfile.ErrSplitIndex) {
			r.Notes = append(r.Notes, "the index is split or unreadable, and is left as it is; `git reset` brings it up to date")
			continue
		}
		if theirErr != nil {
			r.refuse(theirErr.Error())
			continue
		}
		ours.Distrust(c.Old.MTime / 1e9)
		base := r.baseIndex(member, c, ours, theirs)
		merged, taken, changed := gitfile.MergeIndex(r.uncommitted(member, base), ours, r.uncommitted(member, theirs))
		if !changed {
			if c.Old.Kind == tree.File {
				r.view.unchanged = append(r.view.unchanged, c)
			}
			continue
		}
		r.merged = append(r.merged, mergedIndex{member, c, base, ours, merged, taken})
		r.Staged += len(taken)
		for _, e := range ours {
			if !merged.Has(e.Path) {
				r.Staged++
			}
		}
		if slices.ContainsFunc(taken, func(e gitfile.IndexEntry) bool {
			return e.Unwatched() && r.view.now(tree.Join(tree.Parent(r.Dir), e.Path)).Kind == tree.File
		}) {
			r.Held = "it tells git not to look at some files for changes"
		}
	}
}

// uncommitted returns an index less the paths that the user has committed
// meanwhile, which a merge then leaves as the user has them.
func (r *Repo) uncommitted(member string, index gitfile.Index) gitfile.Index {
	paths := r.committedIn(member)
	if len(paths) == 0 || r.leftAlone[member] {
		return index
	}
	return slices.DeleteFunc(slices.Clone(index), func(e gitfile.IndexEntry) bool {
		_, committed := paths[e.Path]
		return committed
	})
}

// baseIndex returns the index that the sandbox began with, as well as it can
// be known.
func (r *Repo) baseIndex(member string, c *Change, ours, theirs gitfile.Index) gitfile.Index {
	if data, found, err := r.baseFile(tree.Join(member, "index"), gitfile.MaxIndex); found || r.view.inGitState(c.Path) {
		if base, err := parseIndex(data, err, r.hash); err == nil {
			return base
		}
	}
	if own, _ := gitDirsOf(r.w.root(0).Path); own == tree.Join(r.Abs(), member) {
		data, err := os.ReadFile(r.w.path(baseIndexFile))
		if base, err := parseIndex(data, err, r.hash); err == nil {
			return base
		}
	}
	// An index that apply or undo wrote is no conflict, but may hold what the
	// user staged during the run.
	if c.Conflict == "" && !r.view.later(c.Old.CTime) {
		return ours
	}
	// The user's git may have rewritten an index of which there is no copy.
	// What differs from the last commit is the user's, unless that commit is too.
	name := tree.Join(member, "HEAD")
	for range 2 {
		if e, _ := r.view.project.Stat(r.path(name)); r.view.edited(r.path(name), e) {
			return theirs
		}
		value := r.hostRef(name)
		if target, symbolic := strings.CutPrefix(value, gitfile.SymbolicPrefix); symbolic {
			name = target
		} else if value == "" {
			return nil
		} else if base, err := r.hostObjects().IndexOf(value); err == nil {
			return base
		}
	}
	return theirs
}
