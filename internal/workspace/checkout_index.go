package workspace

import (
	"cmp"
	"errors"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// baseIndexFile, in a layer of version 1, is the project's index as the run began.
const baseIndexFile = "index"

// checkoutIndex is the index of a worktree.
type checkoutIndex struct {
	sides[gitfile.Index]
	// read says that the sides have been read, and baseKnown that base is among them.
	read, baseKnown bool
	// unusable says that one of them cannot be.
	unusable bool
	// skipped says that the index stays as it is.
	skipped bool
	// paths is what the run has staged otherwise than it found it, and than the user has it.
	paths []string

	// edits is what the project's index is to get, and merged is the outcome.
	edits  map[string]gitfile.Index
	merged gitfile.Index
	// unseen is the staged content that neither a commit nor a file shows.
	unseen []gitfile.Difference
}

func parseIndex(data []byte, err error, h gitfile.Hash) (gitfile.Index, error) {
	if err != nil || len(data) == 0 {
		return nil, err
	}
	return gitfile.ParseIndex(data, h)
}

func (c *Checkout) indexIn(side gitfile.Folder) (gitfile.Index, error) {
	data, _, err := side.Read(c.indexName(), gitfile.MaxIndex)
	return parseIndex(data, err, c.repo.hash)
}

// compareIndex finds what the run has staged.
func (c *Checkout) compareIndex() {
	r, x := c.repo, &c.index
	file := r.view.byPath[r.path(c.indexName())]
	if c.at.run.head == "" || !r.wants(c.indexName()) || file == nil && !c.moves() || file != nil && !file.only(tree.File) {
		return
	}
	var hostErr, runErr, baseErr error
	x.host, hostErr = c.indexIn(r.refs.host)
	x.run, runErr = c.indexIn(r.refs.run)
	switch {
	case hostErr != nil || errors.Is(runErr, gitfile.ErrSplitIndex):
		if x.unusable = true; !c.inUse() || !c.moves() {
			r.Notes = append(r.Notes, "the index is split or unreadable, so what the run staged is not staged")
		}
		return
	case runErr != nil:
		r.refuse(runErr.Error())
		return
	}
	x.base, baseErr = c.baseIndex()
	x.read, x.baseKnown = true, baseErr == nil
	if x.paths = x.host.Changed(x.run); x.baseKnown {
		x.paths = slices.DeleteFunc(x.paths, func(path string) bool { return x.base.At(path).Equal(x.run.At(path)) })
	}
	if len(x.paths) == 0 && file != nil && file.Old.Kind == tree.File && !c.moves() {
		r.view.unchanged = append(r.view.unchanged, file)
	}
}

func (c *Checkout) baseIndex() (gitfile.Index, error) {
	r, path := c.repo, c.repo.path(c.indexName())
	if r.view.bases[path] == nil && !r.view.inGitState(path) {
		if own, _ := gitDirsOf(r.review.views[0].Path); own == subpath.Join(r.Abs(), c.member) {
			if data, err := os.ReadFile(r.review.baseIndex); err == nil {
				return parseIndex(data, nil, r.hash)
			}
		}
		// An index that apply or undo wrote is no conflict, but may contain what the user staged during the run.
		if e, _ := r.view.project.Stat(path); r.view.later(e.CTime) {
			return nil, errBothChanged
		}
	}
	return c.indexIn(r.refs.base)
}

// indexMerge has the trees of the commits that three indexes are under, and of the one that their merge is to be under.
type indexMerge struct {
	*Checkout
	trees sides[string]
	to    string
}

// mergeIndex works out the project's new index, or says why that is not clean.
func (c *Checkout) mergeIndex() (why string) {
	r, x := c.repo, &c.index
	if x.unusable && c.inUse() && c.moves() {
		return "the index is split or unreadable, so that only git can bring it up to date"
	} else if !x.read {
		return ""
	}
	m := indexMerge{Checkout: c}
	var errs [3]error
	m.trees.run, errs[0] = r.graph.TreeOf(c.at.run.commit)
	m.trees.host, errs[1] = r.graph.TreeOf(c.at.host.commit)
	m.to, errs[2] = r.graph.TreeOf(c.to)
	m.trees.base, _ = r.graph.TreeOf(c.at.base.commit) // if it is not known, it is like no other
	committed, err := r.graph.Diff(m.trees.host, m.to)
	if err = cmp.Or(cmp.Or(errs[:]...), err); err != nil {
		return "the commits cannot be read: " + err.Error()
	}
	paths := slices.Clone(x.paths)
	for _, d := range committed {
		paths = append(paths, x.host.CoveringPath(d.Path))
	}
	edits := map[string]gitfile.Index{}
	for _, path := range paths {
		entries, err := m.entries(path)
		if err != nil {
			return "what you have staged does not merge with the run's commits: " + err.Error()
		}
		if !entries.Equal(x.host.At(path)) {
			edits[path] = entries
		}
	}
	written, _ := r.view.project.Stat(r.path(c.indexName()))
	x.host.Distrust(written.MTime / 1e9)
	merged, clash := x.host.With(edits)
	if clash != "" {
		return "one of you has staged " + clash + " as a file, and the other as a folder"
	}
	x.edits, x.merged, r.Staged = edits, merged, r.Staged+len(edits)
	m.judge()
	return ""
}

// item returns what a tree has for an entry of the index. That of a sparse folder ends in a slash.
func (m indexMerge) item(tree, path string) gitfile.Item {
	find := m.repo.graph.Leaf
	if strings.HasSuffix(path, "/") {
		find = m.repo.graph.Find
	}
	item, _ := find(tree, strings.TrimSuffix(path, "/")) // a tree that cannot be read has failed the comparison before
	return item
}

// entries returns what the project's index is to have for a path.
func (m indexMerge) entries(path string) (gitfile.Index, error) {
	x := &m.index
	base, run, host := x.base.At(path), x.run.At(path), x.host.At(path)
	in := sides[gitfile.Item]{m.item(m.trees.base, path), m.item(m.trees.run, path), m.item(m.trees.host, path)}
	to := m.item(m.to, path)
	if older, stale := m.olderBase(path, in.base); stale && in.run == in.base {
		in.run = older
	}
	runStaged, runResolved := run.Item()
	isOnlyFromUsersCommit := runStaged != in.run && m.isOnlyFromUsersCommit(path, runStaged, ever)
	userCommitted := in.base != in.host || in.run != to || isOnlyFromUsersCommit
	staged, resolved := host.Item()
	if !userCommitted && (x.baseKnown && host.Equal(base) || !x.baseKnown && resolved && staged == in.host) {
		return run, nil
	}
	if !resolved && in.host != to {
		return nil, errors.New("you have a conflict in " + path)
	} else if !resolved {
		return host, nil
	}
	// First what is committed goes under what the user has staged, and then what the run has only staged goes on top.
	items := m.replayer().Items
	item, err := items(path, in.host, staged, to)
	if was, _ := base.Item(); err != nil && x.baseKnown && !userCommitted {
		item, err = items(path, was, staged, to)
	}
	if err != nil {
		return nil, err
	}
	if intended := len(run) > 0 && run[0].Intended(); runResolved && !intended && !isOnlyFromUsersCommit &&
		(!x.baseKnown || !run.Equal(base)) {
		if both, err := items(path, in.run, item, runStaged); err == nil {
			item = both
		}
	}
	switch {
	case item == staged:
		return host, nil
	case len(host) == 0:
		return run.Staging(path, item), nil
	}
	return host.Staging(path, item), nil
}

// judge holds an index from which git would write a file that is held, and finds what in it has not been shown.
func (m indexMerge) judge() {
	x, r := &m.index, m.repo
	var all []gitfile.Difference
	for _, path := range slices.Sorted(maps.Keys(x.edits)) {
		committed := m.item(m.to, path)
		if before, _ := x.host.At(path).Item(); len(x.edits[path]) == 0 && m.inUse() {
			all = append(all, gitfile.Difference{Path: path, Before: before})
		}
		for _, e := range x.edits[path] {
			if e.Unwatched() && m.files != nil && m.files.now(subpath.Join(m.dir, path)).Kind == tree.File {
				r.Held = "it tells git not to look at some files for changes"
			}
			before, _ := x.host.At(path).Item()
			d := gitfile.Difference{Path: path, Before: before, After: e.Item()}
			switch {
			case e.Intended() || d.After == committed && (!m.inUse() || e.Mode == gitfile.ModeTree):
				continue
			case e.Mode == gitfile.ModeTree:
				m.Held = "it stages a whole folder unseen, " + path
			case d.After != committed && d.After != before && !r.isExactly(m.nowVersion(path), d.After):
				x.unseen = append(x.unseen, gitfile.Difference{Path: path, Before: committed, After: d.After})
			}
			all = append(all, d)
		}
	}
	if why := m.heldAmong(all); why != "" {
		m.Held = "the index " + why
	}
}

// StagedEdits returns the staged content that neither a commit nor a file shows.
func (r *Repo) StagedEdits() (edits []GitEdit) {
	for _, c := range r.checkouts {
		edits = append(edits, r.editsOf(c.index.unseen)...)
	}
	return edits
}

// HeldIndex is why the index waits for --risky, if no ref says so.
func (r *Repo) HeldIndex() string {
	for _, c := range r.checkouts {
		if !c.moves() && c.Held != "" {
			return c.Held
		}
	}
	return ""
}
