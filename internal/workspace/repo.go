package workspace

import (
	"cmp"
	"os"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/risk"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// Repo is what a run did to one git repository. It is applied as a whole: as
// objects, refs and index entries, not as files.
type Repo struct {
	// Dir is the git folder, relative to the root.
	Dir string
	// New says that the project has no repository there.
	New  bool
	Refs []*Ref
	// Staged counts the paths whose index entry changes.
	Staged int
	// Notes are things to know; the reasons are as in a Change.
	Notes         []string
	Held, Refused string

	view *view
	w    *Workspace
	hash gitfile.Hash
	// all is the changed paths that the repository stands for.
	all []*Change
	// These are sorted out of all. The keys are relative to Dir.
	refs, objects, indexes map[string]*Change
	// extras, such as reflogs, go along if anything else changed. So do
	// needed files, but a repository is broken without them.
	extras, needed []*Change
	packedChanged  bool

	// state is nil unless the layer has all of the repository's. Only then are
	// there three sides to compare, and not just times.
	state                       *gitUnit
	baseRefs, runRefs, hostRefs *refSide
	// leftAlone is the worktrees whose index and unfinished work stay as the user has them.
	leftAlone map[string]bool
	committed map[string]map[string]committed

	hostPacked map[string]string
	merged     []mergedIndex
	host, made *gitfile.Store
	opened     []*os.File
	newObjects []*Change
}

// Name returns the git folder relative to the project, or in full if it is outside.
func (r *Repo) Name() string { return r.view.name(r.Dir) }

// Abs returns the full path of the git folder.
func (r *Repo) Abs() string { return tree.Join(r.view.Path, r.Dir) }

func (r *Repo) path(rel string) string { return tree.Join(r.Dir, rel) }

func (r *Repo) refuse(why string) { r.Refused = cmp.Or(r.Refused, why) }

func (r *Repo) close() {
	for _, f := range r.opened {
		f.Close()
	}
}

// sortOutGit divides the changes into files and repositories. Whatever in a git
// folder is not plain data stays a file, and is held.
func (v *view) sortOutGit(w *Workspace) (files []*Change, repos []*Repo) {
	owners := map[string]*Repo{}
	var repoOf func(dir string) *Repo
	repoOf = func(dir string) *Repo {
		repo, done := owners[dir]
		if done {
			return repo
		}
		if dir != "" {
			repo = repoOf(tree.Parent(dir))
		}
		if v.startsRepo(dir, repo) {
			repo = &Repo{
				Dir: dir, New: v.project.Kind(tree.Join(dir, "HEAD")) == tree.None, view: v, w: w,
				refs: map[string]*Change{}, objects: map[string]*Change{}, indexes: map[string]*Change{},
				leftAlone: map[string]bool{}, committed: map[string]map[string]committed{},
			}
			if state := v.gitDirs[dir]; state != nil && state.dirs[0] == dir {
				repo.state = state
			}
			repos = append(repos, repo)
		}
		owners[dir] = repo
		return repo
	}
	for _, state := range v.gitStates {
		repoOf(state.dirs[0])
	}
	for _, c := range v.changes {
		dir := tree.Parent(c.Path)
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

// isFolder reports whether the path is a folder or nothing, before and after.
func (c *Change) isFolder() bool { return c.only(tree.Dir) }

func (c *Change) only(kind tree.Kind) bool {
	return !c.unread && (c.Old.Kind == kind || c.Old.Kind == tree.None) && (c.New.Kind == kind || c.New.Kind == tree.None)
}

func (v *view) startsRepo(dir string, outer *Repo) bool {
	if outer == nil {
		_, name := tree.Split(dir)
		return strings.EqualFold(name, ".git") || isGitDir(v.project, dir)
	}
	// Submodules keep their git folders in that of their superproject or worktree.
	rel, _ := tree.Within(dir, outer.Dir)
	_, rel = splitWorktree(rel)
	return strings.HasPrefix(rel, "modules/") && (isGitDir(v.project, dir) || v.hasHead(dir) && v.now(dir+"/objects").Kind == tree.Dir)
}

// splitWorktree divides a path in a git folder into the linked worktree's
// folder that it is in, if any, and the rest.
func splitWorktree(rel string) (member, rest string) {
	if parts := strings.SplitN(rel, "/", 3); parts[0] == "worktrees" && len(parts) > 1 {
		member = "worktrees/" + parts[1]
		rest, _ = tree.Within(rel, member)
		return member, rest
	}
	return "", rel
}

// claim takes a change as part of the repository, or leaves it as a file.
func (r *Repo) claim(c *Change) bool {
	rel, _ := tree.Within(c.Path, r.Dir)
	member, rest := splitWorktree(rel)
	top, _, _ := strings.Cut(rest, "/")
	isRef := member == "" && top == "refs" && rest != top
	switch {
	case c.Refused != "":
		return false
	case r.view.now(r.path("HEAD")).Kind != tree.File || r.view.now(r.path(tree.Join(member, "HEAD"))).Kind != tree.File:
		if c.hold("it is part of a git repository or worktree that is being deleted"); !c.Deleted() {
			c.Held = "it is in a git folder that has no proper HEAD"
		}
		return false
	case c.isFolder():
		if r.New && !c.Deleted() {
			r.needed = append(r.needed, c)
		}
		return true
	case !c.only(tree.File) && (!isRef && !strings.HasPrefix(rest, "logs/") || c.New.Kind == tree.Link || c.Old.Kind == tree.Link):
		c.hold("it changes the layout of a git folder")
		return false
	case strings.HasSuffix(rest, ".lock") && top != "hooks", rest == "gc.pid", rest == "gc.log", rest == "info/refs":
		return true
	}
	finding := risk.InGitDir(rest)
	switch {
	case isRef:
		r.refs[rel] = c
		if finding.Held {
			r.Held = cmp.Or(r.Held, finding.Why)
		}
	case rest == "config" && member == "":
		if c.note(c.byContent(risk.OfGitConfig)); c.Held != "" || !r.New {
			return false
		}
		r.needed = append(r.needed, c)
	case finding.Held:
		c.note(finding)
		return false
	case rest == "HEAD":
		r.refs[rel] = c
	case rest == "index":
		r.indexes[member] = c
	case rel == "packed-refs":
		r.packedChanged = true
	case top == "objects":
		r.objects[rel] = c
	case top == "reftable" || top == "lfs" && c.Old.Kind == tree.None || rel == "shallow":
		r.needed = append(r.needed, c)
	case top == "lfs":
	case !r.New && (top == "info" || top == "hooks" || rest == "description"):
		return false
	default:
		r.extras = append(r.extras, c)
	}
	return true
}

// compare works out what the changed files mean, and reports whether they mean
// anything: packing objects or refreshing the index does not.
func (r *Repo) compare() bool {
	if len(r.all) == 0 && r.state == nil {
		return false
	}
	config, _ := r.view.project.Read(r.path("config"), maxSmallFile)
	if r.New {
		config, _ = r.view.readNow(r.path("config"), maxSmallFile)
		// What is in a new folder waits for the folder.
		for dir := r.Dir; dir != ""; dir = tree.Parent(dir) {
			if c := r.view.byPath[dir]; c != nil {
				r.Held = cmp.Or(r.Held, c.Held)
			}
		}
	}
	settings, _ := gitfile.ParseConfig(config)
	r.hash = settings.Hash()
	if compared := r.state != nil && r.compareSides(); !compared && len(r.all) > 0 {
		r.compareRefs()
	}
	r.compareIndexes()
	for _, c := range r.needed {
		if c.Conflict != "" {
			r.refuse(c.Name() + " was also changed on the host; the sandbox's version is in " + r.view.Upper)
		}
		if c.Path == r.path("shallow") && !r.New {
			r.Held = cmp.Or(r.Held, "it changes where the repository's history ends")
		}
	}
	return len(r.Refs) > 0 || len(r.merged) > 0 || len(r.needed) > 0 || r.Refused != ""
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
		object := within(c.Path, r.path("objects"))
		c.idle = object && c.Deleted() || !changed && r.isState(c.Path) && !r.view.inGitState(c.Path)
	}
}
