package workspace

import (
	"math"
	"slices"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/merge"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/replay"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// maxVisits bounds the user's commits that a file of the run's commits is looked for in.
const maxVisits = 200

// repair takes out of a line of commits what is not the run's doing, and reports whether there was any.
func (r *Repo) repair(ref *Ref, l *line) (repaired bool, err error) {
	if len(l.commits) == 0 || l.start == "" {
		return false, nil
	}
	c := r.mainCheckout()
	files, err := r.diffCommits(l.start, ref.New)
	if err != nil {
		return false, err
	}
	m := replay.Repairs{
		Older: map[string]gitfile.Item{}, Message: "The files as run " + r.review.runID + " began to edit them\n",
		Swept: func(commit *gitfile.CommitInfo, d gitfile.Difference) bool {
			return c.isOnlyFromUsersCommit(d.Path, d.After, commit.Time)
		},
	}
	for _, d := range files {
		if item, stale := c.olderBase(d.Path, d.Before); stale {
			m.Older[d.Path] = item
		}
	}
	if len(m.Older) == 0 && len(c.visits()) == 0 {
		return false, nil
	}
	start, commits, err := c.replayer().Repair(l.commits, m)
	if commits == nil {
		return false, err
	}
	if l.commits, ref.repairedFrom, ref.repaired = commits, start, l.start; len(commits) > 0 {
		ref.repaired = commits[len(commits)-1].ID
	}
	return true, nil
}

// visit is a commit that the user has had checked out, and since when.
type visit struct {
	tree string
	time int64
}

// visits returns the commits that the user's files have shown since the sandbox took git's state.
func (c *Checkout) visits() []visit {
	r := c.repo
	if c.visited != nil || r.state == nil {
		return c.visited
	}
	head := subpath.Join(c.member, "HEAD")
	log := r.refs.host.Log(head)
	log = log[min(len(r.refs.base.Log(head)), len(log)):]
	c.visited = []visit{}
	for _, e := range log[max(len(log)-maxVisits, 0):] {
		// One that has been pruned since cannot be compared.
		if commit, err := r.graph.Commit(e.New); err == nil && e.New != c.at.base.commit {
			c.visited = append(c.visited, visit{commit.Tree, e.Time})
		}
	}
	return c.visited
}

// ever is later than any commit.
const ever = math.MaxInt64

// isOnlyFromUsersCommit reports whether the run never wrote a file, and has it as item only because the user had committed that by a time.
func (c *Checkout) isOnlyFromUsersCommit(path string, item gitfile.Item, by int64) bool {
	if c.files == nil || c.change(path) != nil || c.files.bases[subpath.Join(c.dir, path)] != nil {
		return false
	}
	return slices.ContainsFunc(c.visits(), func(v visit) bool {
		had, err := c.repo.graph.Leaf(v.tree, path)
		return err == nil && had == item && v.time <= by
	})
}

// olderBase returns what the run's edits to a file began from, if the user has edited it since and committed that.
func (c *Checkout) olderBase(path string, committed gitfile.Item) (base gitfile.Item, stale bool) {
	r, file := c.repo, c.change(path)
	if file == nil || file.lacksCommit || file.Base == nil && c.files.formatOne {
		return base, false
	}
	if userDeleted := file.Old.Kind == tree.None && file.Base != nil; file.Conflict == "" && !userDeleted {
		return base, false
	}
	began, now := file.baseVersion(), file.oldVersion()
	if r.isAlike(began, committed) || !r.isAlike(now, committed) && !hasLaterLines(r.version("", committed), began, now) {
		return base, false
	}
	if data, err := began.Read(merge.MaxFile); err == nil && began.Kind != tree.None {
		base = gitfile.Item{ID: r.graph.Add(gitfile.Object{Kind: gitfile.Blob, Data: data}), Mode: began.GitMode()}
	}
	return base, true
}

// hasLaterLines reports whether a version has some of what was done to a file between began and now.
func hasLaterLines(version, began, now Version) bool {
	has, ok1 := lineSet(version)
	before, ok2 := lineSet(began)
	after, ok3 := lineSet(now)
	for _, lines := range []map[string]bool{before, after} {
		for line := range lines {
			if before[line] != after[line] && has[line] == after[line] {
				return ok1 && ok2 && ok3 && version.Kind != tree.None
			}
		}
	}
	return false
}
