package workspace

import (
	"bytes"
	"cmp"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/merge"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/risk"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

const (
	conflictReverts = "it would undo what you committed after the run began"
	// maxCompared is the largest file that is compared with what git has.
	maxCompared = 256 << 20
)

// change returns the run's change to a file of the checkout, or nil.
func (c *Checkout) change(path string) *Change {
	if c.files == nil {
		return nil
	}
	if file := c.files.byPath[subpath.Join(c.dir, path)]; file != nil && !file.isFolder() {
		return file
	}
	return nil
}

// hostVersion returns a file of the checkout as the user has it. A hidden one is not read.
func (c *Checkout) hostVersion(path string) (v Version) {
	if path = subpath.Join(c.dir, path); c.files != nil {
		v.Entry, _ = c.files.project.Stat(path)
		v.read = func(limit int64) ([]byte, error) {
			if c.files.hidden(path, v.Kind) {
				return nil, ErrBaseNotKept
			}
			return content(v.Entry, c.files.project, path, limit)
		}
	}
	return v
}

// nowVersion returns a file of the checkout as the sandbox has it.
func (c *Checkout) nowVersion(path string) Version {
	if file := c.change(path); file != nil {
		return file.newVersion()
	}
	return c.hostVersion(path)
}

// compareItem reports whether a file is just what git has as item, and whether it is so but for its line ends.
func (r *Repo) compareItem(v Version, item gitfile.Item) (exact, alike bool) {
	want := r.version("", item)
	if v.Kind == tree.Dir && (want.Submodule || item.ID == "") {
		return item.ID == "", true
	}
	if v.Kind != want.Kind || want.Submodule || v.Kind == tree.File && (v.Mode^want.Mode)&0o100 != 0 {
		return false, false
	}
	has, err1 := v.Read(maxCompared)
	data, err2 := want.Read(maxCompared)
	if cmp.Or(err1, err2) != nil {
		return false, false
	}
	exact = bytes.Equal(has, data)
	return exact, exact || bytes.Equal(bytes.ReplaceAll(has, []byte("\r\n"), []byte("\n")), data)
}

func (r *Repo) isExactly(v Version, item gitfile.Item) bool {
	exact, _ := r.compareItem(v, item)
	return exact
}

func (r *Repo) isAlike(v Version, item gitfile.Item) bool {
	_, alike := r.compareItem(v, item)
	return alike
}

func (c *Checkout) editOf(d gitfile.Difference) Edit {
	name := subpath.Join(c.dir, d.Path)
	return Edit{Before: c.repo.version(name, d.Before), After: c.repo.version(name, d.After)}
}

// judge judges a file of a commit or an index as if it were checked out. One that the user has already is harmless.
func (c *Checkout) judge(d gitfile.Difference) risk.Finding {
	review := c.repo.review
	finding := review.views[0].judgeEdit(subpath.Join(c.dir, d.Path), false, c.editOf(d), review.linked)
	if finding.Why != "" && c.files != nil && !risk.OfCache(d.Path, false).Held && c.repo.isAlike(c.hostVersion(d.Path), d.After) {
		return risk.Finding{}
	}
	return finding
}

// heldAmong says which of some files is held back, if any is.
func (c *Checkout) heldAmong(files []gitfile.Difference) string {
	for _, d := range files {
		if finding := c.judge(d); finding.Held {
			return "changes " + subpath.Join(c.dir, d.Path) + ": " + finding.Why
		}
	}
	return ""
}

// committed returns what the user has committed since the sandbox took git's state.
func (c *Checkout) committed() []gitfile.Difference {
	if c.userCommits == nil {
		c.userCommits = new([]gitfile.Difference)
		if c.at.base.head != "" && c.at.base.commit != c.at.host.commit && c.at.host.commit != "" {
			*c.userCommits, _ = c.repo.diffCommits(c.at.base.commit, c.at.host.commit) // the older one may be pruned, or not known
		}
	}
	return *c.userCommits
}

// findReverts finds the files of the run that lack a commit of the user's. The sandbox's git, with
// its older HEAD, takes such a commit for uncommitted edits, which `git stash`, `reset --hard`
// and `clean` take away. The run's change to such a file counts from before the commit.
// If among is not nil, only its paths are looked at.
func (r *Repo) findReverts(among *[][]byte) {
	suspect := map[string]bool{}
	for _, path := range *cmp.Or(among, new([][]byte)) {
		suspect[string(path)] = true
	}
	for _, c := range r.checkouts {
		if r.state == nil || c.files == nil || len(c.files.changes) == 0 || among != nil && len(suspect) == 0 {
			continue
		}
		for _, d := range c.committed() {
			file := c.change(d.Path)
			if file == nil || among != nil && !suspect[file.Path] || file.Refused != "" ||
				c.files.restarted[file.Path] || !r.lacks(file, d) {
				continue
			}
			if (file.Conflict != "" || file.Old.Kind == tree.None) && !r.isAlike(file.baseVersion(), d.After) {
				continue // the run had the file from before the commit, and its base says so
			}
			file.lacksCommit, r.state.needed = true, true
			file.Conflict, file.Base = conflictEdited, nil
			if base, ok := r.baseOfItem(d.Before); ok && d.Before.ID != "" {
				file.Base = baseFrom(file.Path, base)
			}
			if file.Old.Kind == tree.None {
				file.Conflict = conflictDeleted
			}
		}
	}
}

// lacks reports whether the sandbox's file shows no trace of a commit: it has
// none of the lines that this added, and all that it removed.
func (r *Repo) lacks(c *Change, commit gitfile.Difference) bool {
	if c.New.Kind == tree.None || c.New.Kind == tree.Dir {
		return commit.After.ID != "" && (commit.Before.ID == "" || c.Conflict != "")
	}
	if commit.Before.ID == commit.After.ID {
		return (c.New.Mode^commit.After.Mode)&0o100 != 0
	}
	before, ok1 := lineSet(r.version("", commit.Before))
	after, ok2 := lineSet(r.version("", commit.After))
	now, ok3 := lineSet(c.newVersion())
	if !ok1 || !ok2 || !ok3 {
		return r.isAlike(c.newVersion(), commit.Before)
	}
	for line := range after {
		if !before[line] && now[line] {
			return false
		}
	}
	for line := range before {
		if !after[line] && !now[line] {
			return false
		}
	}
	return true
}

// lineSet leaves out line ends, which git may convert.
func lineSet(v Version) (lines map[string]bool, ok bool) {
	data, err := v.Read(merge.MaxFile)
	lines = map[string]bool{}
	for line := range bytes.Lines(data) {
		lines[string(bytes.TrimRight(line, "\r\n"))] = true
	}
	return lines, err == nil
}

// keepFolders calls off the removal of the folders above a file that stays.
func (v *view) keepFolders(stays *Change) {
	for dir := subpath.Parent(stays.Path); dir != ""; dir = subpath.Parent(dir) {
		if c := v.byPath[dir]; c != nil && c.Old.Kind == tree.Dir && c.New.Kind != tree.Dir {
			c.Conflict = conflictStays
		}
	}
}

// replayed returns what the commits make of a file that neither side has edited since committing it.
// The user's file is at ourPath, and the result belongs at path.
func (r *Review) replayed(file *Change, ourPath, path string) (content []byte, ok bool) {
	for _, repo := range r.Repos {
		for _, c := range repo.checkouts {
			inside := c.files == file.view && subpath.Within(path, c.dir) && subpath.Within(ourPath, c.dir) &&
				subpath.Within(file.Path, c.dir)
			if !inside || c.Stays != "" || c.to == "" {
				continue
			}
			in := func(commit, path string) (rel string, item gitfile.Item) {
				rel, _ = subpath.Rel(path, c.dir)
				item, _ = repo.graph.LeafOf(commit, rel) // what cannot be read is like no file
				return rel, item
			}
			rel, ours := in(c.at.host.commit, ourPath)
			_, theirs := in(c.at.run.commit, file.Path)
			_, merged := in(c.to, path)
			if c.moves() && merged.IsFile() && repo.isExactly(c.hostVersion(rel), ours) && repo.isExactly(file.newVersion(), theirs) {
				content, err := repo.content(merged, merge.MaxFile)
				return content, err == nil
			}
		}
	}
	return nil, false
}
