package workspace

import (
	"cmp"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/risk"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// Repo is what a run did to one git repository. It is applied as objects, refs and index entries, not as files.
type Repo struct {
	// Dir is the git folder, relative to the root.
	Dir string
	// New says that the project has no repository there, and Folded is as in a Change.
	New    bool
	Folded string
	Refs   []*Ref
	// Staged counts the paths whose index entry changes.
	Staged int
	// Notes are things to know; the reasons are as in a Change, and are for all of the repository.
	Notes         []string
	Held, Refused string

	view   *view
	review *Review
	// all is the changed paths that the repository stands for.
	all []*Change
	// These are sorted out of all. extras, such as the message of an unfinished merge,
	// go along with their checkout. A repository is broken without the needed files.
	objectFiles    map[string]*Change // by their paths in Dir
	extras, needed []*Change
	// state is nil unless the layer has all of the repository's. Only then is the base known, and not told by times.
	state *gitUnit

	config    gitfile.Config
	hash      gitfile.Hash
	refs      sides[*gitfile.Refs]
	byName    map[string]*Ref
	checkouts []*Checkout

	host, made *gitfile.Store
	graph      *gitfile.Graph
	history    *gitfile.History // of the project's refs
	applied    *gitfile.History // of the run's, when it was last applied
	commits    map[string]*Commit
	opened     openFiles
	// packs has the files of each of made's packs.
	packs [][]*Change
}

// Name returns the git folder relative to the project, or in full if it is outside.
func (r *Repo) Name() string { return r.view.name(r.Dir) }

// Abs returns the full path of the git folder.
func (r *Repo) Abs() string { return subpath.Join(r.view.Path, r.Dir) }

func (r *Repo) path(rel string) string { return subpath.Join(r.Dir, rel) }

func (r *Repo) refuse(why string) { r.Refused = cmp.Or(r.Refused, why) }

// splitFilesAndRepos divides the changes into files and repositories. Whatever in a git
// folder is not plain data stays a file, and is held.
func (v *view) splitFilesAndRepos(review *Review) (files []*Change, repos []*Repo) {
	owners := map[string]*Repo{}
	var repoOf func(dir string) *Repo
	repoOf = func(dir string) *Repo {
		repo, done := owners[dir]
		if done {
			return repo
		}
		if dir != "" {
			repo = repoOf(subpath.Parent(dir))
		}
		if v.startsRepo(dir, repo) {
			repo = v.repo(dir, review)
			repos = append(repos, repo)
		}
		owners[dir] = repo
		return repo
	}
	for _, state := range v.gitStates {
		repoOf(state.dirs[0])
	}
	for _, c := range v.changes {
		dir := subpath.Parent(c.Path)
		if c.isFolder() {
			dir = c.Path
		}
		repo := repoOf(dir)
		if c.InGit = repo != nil; c.InGit && repo.claim(c) {
			repo.all = append(repo.all, c)
		} else {
			files = append(files, c)
		}
	}
	return files, repos
}

// repo returns the repository whose git folder is dir.
func (v *view) repo(dir string, review *Review) *Repo {
	if v.repos[dir] == nil {
		v.repos[dir] = &Repo{
			Dir: dir, New: v.project.Kind(subpath.Join(dir, "HEAD")) == tree.None, view: v, review: review,
			objectFiles: map[string]*Change{}, byName: map[string]*Ref{}, commits: map[string]*Commit{},
		}
		if state := v.gitDirs[dir]; state != nil && state.dirs[0] == dir {
			v.repos[dir].state = state
		}
	}
	return v.repos[dir]
}

// isFolder reports whether the path is a folder or nothing, before and after.
func (c *Change) isFolder() bool { return c.only(tree.Dir) }

func (c *Change) only(kind tree.Kind) bool {
	return !c.unread && (c.Old.Kind == kind || c.Old.Kind == tree.None) && (c.New.Kind == kind || c.New.Kind == tree.None)
}

func (v *view) startsRepo(dir string, outer *Repo) bool {
	if outer == nil {
		_, name := subpath.Split(dir)
		return strings.EqualFold(name, ".git") || isGitDir(v.project, dir)
	}
	// Submodules keep their git folders in that of their superproject or worktree.
	rel, _ := subpath.Rel(dir, outer.Dir)
	_, rel = gitfile.SplitWorktree(rel)
	return strings.HasPrefix(rel, "modules/") && (isGitDir(v.project, dir) || v.hasHead(dir) && v.now(dir+"/objects").Kind == tree.Dir)
}

// unapplied are the entries of a git folder that are never applied. They are scratch files, or lead
// git to content that is in no commit that diff has shown.
var unapplied = []string{"logs", "rr-cache", "ORIG_HEAD", "FETCH_HEAD", "AUTO_MERGE", "MERGE_RR", "gc.pid", "gc.log", "lfs"}

// claim takes a change as part of the repository, or leaves it as a file.
func (r *Repo) claim(c *Change) bool {
	rel, _ := subpath.Rel(c.Path, r.Dir)
	member, rest := gitfile.SplitWorktree(rel)
	top, below, _ := strings.Cut(rest, "/")
	hasHead := func(member string) bool { return r.view.now(r.path(subpath.Join(member, "HEAD"))).Kind == tree.File }
	switch {
	case c.Refused != "":
		return false
	case c.Deleted() && member != "" && hasHead("") && !hasHead(member) && r.isUnsharedWorktree(member):
		return true
	case !hasHead("") || !hasHead(member):
		if c.hold("it is part of a git repository or worktree that is being deleted"); !c.Deleted() {
			c.Held = "it is in a git folder that has no proper HEAD"
		} else if r.partlyRemoved() {
			c.Refused = "the run removed this repository, and you have used it since; remove it yourself if you want it gone"
		}
		return false
	case c.isFolder():
		// Git takes the mere folder for an unfinished rebase.
		if c.Deleted() && slices.Contains([]string{"rebase-merge", "rebase-apply", "sequencer"}, top) {
			r.extras = append(r.extras, c)
		}
		if r.New && !c.Deleted() && top != "logs" && (top != "objects" || len(below) != 2) && rest != "refs/heads" {
			r.needed = append(r.needed, c)
		}
		return true
	case !c.only(tree.File) && (top != "refs" && top != "logs" || below == "" || c.New.Kind == tree.Link || c.Old.Kind == tree.Link):
		c.hold("it changes the layout of a git folder")
		return false
	case strings.HasSuffix(rest, ".lock") && top != "hooks", rest == "info/refs":
		return true
	}
	return r.claimFile(c, rel, member, rest)
}

func (r *Repo) claimFile(c *Change, rel, member, rest string) bool {
	top, below, _ := strings.Cut(rest, "/")
	finding := risk.InGitDir(rest)
	switch {
	case top == "refs" || top == "reftable" || rest == "index" || rest == "packed-refs" || isCheckoutRef(rel):
	case rest == "config" && member == "":
		if c.note(c.Edit().byContent(risk.OfGitConfig)); c.Held != "" || !r.New {
			return false
		}
		r.needed = append(r.needed, c)
	case top == "hooks" && c.Old.Kind == tree.None && isLFSHook(c, below):
	case c.Deleted() && r.isState(c.Path) && rel != "shallow" && top != "logs":
		r.extras = append(r.extras, c)
	case finding.Held:
		c.note(finding)
		return false
	case strings.HasPrefix(rel, "objects/") || strings.HasPrefix(rel, "lfs/objects/"):
		r.objectFiles[rel] = c
	case slices.Contains(unapplied, top) || top == "objects" || strings.HasPrefix(top, "sharedindex."):
	case rel == "shallow":
		r.needed = append(r.needed, c)
	case !r.New && (top == "info" || top == "hooks" || rest == "description"):
		return false
	default:
		r.extras = append(r.extras, c)
	}
	return true
}

// partlyRemoved reports whether the run has removed the git folder, and some of that is to stay. The rest must then stay too.
func (r *Repo) partlyRemoved() bool {
	return r.view.upper.Kind(r.Dir) != tree.Dir && r.view.byPath[r.Dir] == nil
}

// isLFSHook reports whether c is a hook that the host's own git-lfs will install when it next runs.
func isLFSHook(c *Change, name string) bool {
	script, _ := c.readNew(maxSmallFile) // what cannot be read is held as any hook
	return gitfile.IsLFSHook(name, script)
}

// HasHeld reports whether any of it waits for --risky.
func (r *Repo) HasHeld() bool {
	return r.Held != "" || slices.ContainsFunc(r.Refs, func(ref *Ref) bool { return ref.Held != "" }) ||
		slices.ContainsFunc(r.checkouts, func(c *Checkout) bool { return c.Held != "" })
}

// compare works out what the changed files mean, and reports whether they mean
// anything: packing objects or refreshing the index does not.
func (r *Repo) compare() bool {
	if len(r.all) == 0 && r.state == nil || r.view.now(r.path("HEAD")).Kind != tree.File {
		return false
	}
	if !r.openSides() {
		return r.wants("")
	}
	// What is in a new folder waits for the folder.
	for dir := r.Dir; dir != "" && r.New; dir = subpath.Parent(dir) {
		if c := r.view.byPath[dir]; c != nil {
			r.Held = cmp.Or(r.Held, c.Held)
		}
	}
	r.findCheckouts()
	r.compareRefs()
	checkedOut := false
	for _, c := range r.checkouts {
		c.compareIndex()
		if ended := c.ended(); ended != "" {
			r.Notes, checkedOut = append(r.Notes, "the run has ended your "+ended), true
		}
		checkedOut = checkedOut || len(c.index.paths) > 0
	}
	for _, c := range r.needed {
		if c.Conflict != "" {
			r.refuse(c.Name() + " was also changed on the host; the sandbox's version is in " + r.view.Upper)
		}
		if c.Path == r.path("shallow") && !r.New {
			r.Held = cmp.Or(r.Held, "it changes where the repository's history ends")
		}
	}
	return len(r.Refs) > 0 || checkedOut || len(r.needed) > 0 || r.Refused != ""
}

// markIdle marks what a continued run is better without. changed is what compare returned.
func (r *Repo) markIdle(changed bool) {
	if changed && r.state != nil {
		r.state.needed = true
	}
	for _, c := range r.all {
		// A linked worktree's state can be in the layer without its repository's.
		if state := r.view.gitStateOf(c.Path); changed && state != nil {
			state.needed = true
		}
		// A deleted object would hide the project's, which its newer refs may need.
		object := subpath.Within(c.Path, r.path("objects"))
		c.idle = object && c.Deleted() || !changed && r.isState(c.Path) && !r.view.inGitState(c.Path)
	}
}
