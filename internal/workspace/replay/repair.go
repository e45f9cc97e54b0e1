package replay

import (
	"cmp"
	"fmt"
	"maps"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
)

// Repairs says what in a line of commits is not the run's doing. A sandbox's files and
// its HEAD each follow the user's until it changes them, so they can be of different ages.
type Repairs struct {
	// Older has the files that the run edited from before the commit that the line starts on.
	// Its commits would undo what the user did to them in between.
	Older map[string]gitfile.Item
	// Swept reports whether a file of a commit is only a later one of the user's, which the run's git took for an edit.
	Swept func(c *gitfile.CommitInfo, d gitfile.Difference) bool
	// Message is that of the commit that puts the Older files back.
	Message string
}

// Repair makes commits again so that what each does to its parent is all the run's own. With Older
// files they follow a new commit, start, that has those. again is nil if nothing needs repair.
func (r *Replayer) Repair(commits []*gitfile.CommitInfo, m Repairs) (start string, again []*gitfile.CommitInfo, err error) {
	first, err := r.Commit(commits[0].Parents[0])
	if err != nil {
		return "", nil, err
	}
	parent, was, repaired := first, first.Tree, len(m.Older) > 0
	if repaired {
		who := fmt.Sprintf("Glassroom <> %d +0000", first.Time)
		object := gitfile.Object{Data: fmt.Appendf(nil, "author %s\ncommitter %[1]s\n\n%s", who, m.Message)}
		if parent, err = r.edited(object, &gitfile.CommitInfo{Tree: first.Tree}, m.Older, first); err != nil {
			return "", nil, err
		}
		start = parent.ID
	}
	again = []*gitfile.CommitInfo{}
	for _, c := range commits {
		files, err1 := r.Diff(first.Tree, c.Tree)
		object, err2 := r.Read(c.ID)
		if err := cmp.Or(err1, err2); err != nil {
			return "", nil, err
		}
		// An older file stays so until a commit changes it.
		edits := map[string]gitfile.Item{}
		maps.Copy(edits, m.Older)
		for _, d := range files {
			if delete(edits, d.Path); m.Swept(c, d) {
				edits[d.Path], repaired = d.Before, true
			}
		}
		next, err := r.edited(object, c, edits, parent)
		if err != nil {
			return "", nil, err
		}
		if emptied := next.Tree == parent.Tree && c.Tree != was && len(c.Parents) < 2; !emptied {
			parent, again = next, append(again, next)
		}
		was = c.Tree
	}
	if !repaired {
		return "", nil, nil
	}
	return start, again, nil
}

// edited makes a commit again, with other files and another first parent.
func (r *Replayer) edited(object gitfile.Object, c *gitfile.CommitInfo, edits map[string]gitfile.Item, parent *gitfile.CommitInfo) (
	*gitfile.CommitInfo, error,
) {
	tree, err := r.Edit(c.Tree, edits)
	if err != nil {
		return nil, err
	}
	return r.Commit(r.Add(gitfile.Object{Kind: gitfile.Commit, Data: rewrite(object, c, tree, parent)}))
}
