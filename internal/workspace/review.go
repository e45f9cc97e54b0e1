package workspace

import (
	"errors"
	"fmt"
	"slices"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/credential/judge"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/journal"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/merge"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// Part is some of a review, or all of it.
type Part struct {
	// Changes are in the order of a walk, a folder before what is in it.
	Changes []*Change
	// Repos are the git repositories with changed refs or a changed index.
	Repos []*Repo
	// Notes are things to know about paths that have no change.
	Notes []Notice
	// Moved is the refs that differ between two checkpoints.
	Moved []Notice
}

// Review is what a run has changed and has yet to apply. It must be closed.
type Review struct {
	Part

	runID  string
	hiding *judge.Judge
	// baseIndex is the path of the baseIndexFile.
	baseIndex string
	views     []*view
	linked    aliases
	merger    *merge.Merger
	// allRepos also has those in which the changed files mean nothing.
	allRepos []*Repo
}

// RunID returns the id of the run.
func (r *Review) RunID() string { return r.runID }

// Summary counts what a run has changed and has yet to apply.
type Summary struct {
	Changed int `json:"changed"` // added or changed, an empty folder included
	Deleted int `json:"deleted"`
	Held    int `json:"held"`  // how many of those wait for --risky
	Repos   int `json:"repos"` // git repositories with changed refs or index
}

// Empty reports whether there is nothing to apply.
func (s Summary) Empty() bool { return s == Summary{} }

// Changes returns the summary as run.json has it when a run ends.
func (s Summary) Changes() store.Changes {
	if s.Empty() {
		return store.Changes{State: store.NoChanges}
	}
	return store.Changes{State: store.Unapplied, Files: s.Changed, Deleted: s.Deleted}
}

// Summary counts the changes. It is quicker than a Review.
func (w *Workspace) Summary() (Summary, error) {
	r, err := w.look()
	if err != nil {
		return Summary{}, err
	}
	defer r.Close()
	return r.Summary(), nil
}

// Finish is Summary for when the sandbox has just gone. It also drops the copies
// that turned out unchanged, which would otherwise pass for changes, and hide
// the project's files from a continued run, once the user edits those.
func (w *Workspace) Finish() (Summary, error) {
	r, err := w.look()
	if err != nil {
		return Summary{}, err
	}
	defer r.Close()
	if w.run.Info().Evidence {
		return r.Summary(), nil
	}
	for _, v := range r.views {
		// The kernel leaves a folder there that not even its owner can list.
		if err := store.RemoveTree(v.Work); err != nil {
			return Summary{}, err
		}
	}
	w.noteReverts(r)
	summary := r.Summary()
	// What stays is no worse than before, so long as it has its base.
	if err := r.dropUnchanged(); err == nil && summary.Empty() && !w.run.HasApplied() {
		for _, v := range r.views {
			_ = v.removeBases()
		}
	}
	return summary, nil
}

func (w *Workspace) noteReverts(r *Review) {
	if !slices.ContainsFunc(r.allRepos, func(repo *Repo) bool { return repo.state != nil && repo.state.needed }) {
		return
	}
	paths := [][]byte{}
	for _, c := range r.Changes {
		if c.lacksCommit {
			paths = append(paths, []byte(c.Path))
		}
	}
	w.meta.Reverts = &paths
	_ = w.saveMeta() // without it, more changes count as conflicts
}

// dropUnchanged lets what says nothing new follow the project again.
func (r *Review) dropUnchanged() (err error) {
	for _, v := range r.views {
		for _, c := range v.unchanged {
			if c.covering && !v.inGitState(c.Path) {
				err = errors.Join(err, v.upper.Remove(c.Path))
			}
		}
		err = errors.Join(err, v.dropGitStates())
		if top, _ := v.upper.Stat(""); top.Mode != v.startMode {
			// A kernel overlay leaves the mark when it changes the mode.
			err = errors.Join(err, v.unmark("", layer.XattrImplied))
		}
	}
	return err
}

// Summary counts the changes.
func (r *Review) Summary() (s Summary) {
	for _, c := range r.Changes {
		s.add(c)
	}
	s.Repos = len(r.Repos)
	return s
}

func (s *Summary) add(c *Change) {
	switch {
	case c.Implied || c.Skipped():
		return
	case c.Deleted():
		s.Deleted++
	default:
		s.Changed++
	}
	if c.Held != "" {
		s.Held++
	}
}

// Review lists the changes, with renames, folded folders, merges, conflicts and commits.
func (w *Workspace) Review() (*Review, error) {
	r, err := w.look()
	if err != nil {
		return nil, err
	}
	// Until it is flat, the layer depends on folders that the user may remove.
	// But a flat layer lacks some of what is refused, which the user has yet to see.
	refused := slices.ContainsFunc(r.Changes, func(c *Change) bool { return c.Refused != "" })
	if r.hasRedirects() && !refused && w.finished() == nil && !w.run.Info().Evidence {
		if release, err := w.run.Lock(); err == nil {
			defer release()
			r.Close()
			if r, err = w.reviewFlat(); err == nil {
				return r, nil
			}
			// The disk may be full, which need not stop a diff.
			return w.detail(w.look())
		}
	}
	return w.detail(r, nil)
}

// reviewFlat reviews a layer that does not depend on the project. The caller must have locked the run.
func (w *Workspace) reviewFlat() (*Review, error) {
	r, err := w.look()
	if err != nil || !r.hasRedirects() {
		return w.detail(r, err)
	}
	defer r.Close()
	if err := w.flatten(r); err != nil {
		return nil, err
	}
	return w.detail(w.look())
}

// detail adds to the outcome of look what a summary has no need of.
func (w *Workspace) detail(r *Review, err error) (*Review, error) {
	if err != nil {
		return nil, err
	}
	for _, v := range r.views {
		changes := r.changesOf(v)
		v.fold(changes)
		findRenames(changes)
		v.flagLosses(changes)
		v.findDeletedOnHost(changes)
		r.Notes = append(r.Notes, v.stayingNotices(changes)...)
	}
	r.merger = w.newMerger()
	r.settleRepos()
	for _, v := range r.views {
		v.mergeFiles(r.changesOf(v), r)
	}
	return r, nil
}

func (r *Review) changesOf(v *view) []*Change {
	return slices.DeleteFunc(slices.Clone(r.Changes), func(c *Change) bool { return c.view != v })
}

func (w *Workspace) look() (*Review, error) {
	journals, err := w.journals()
	if err == nil {
		err = w.unfinished(journals)
	}
	if err != nil {
		return nil, err
	}
	r, err := w.scan(journals)
	if err != nil {
		return nil, err
	}
	for _, v := range r.views {
		if len(v.changes) > 0 {
			r.linked.around(r.views[0])
			break
		}
	}
	for _, v := range r.views {
		files, repos := v.splitFilesAndRepos(r)
		for _, c := range files {
			v.judge(c, r.linked)
			if state := v.gitStateOf(c.Path); state != nil {
				state.needed = true
			}
		}
		for _, repo := range repos {
			changed := repo.compare()
			if changed {
				r.Repos = append(r.Repos, repo)
			}
			repo.findReverts(w.meta.Reverts)
			repo.markIdle(changed)
		}
		r.allRepos = append(r.allRepos, repos...)
		r.Changes = append(r.Changes, files...)
	}
	r.waitForEarlier(journals)
	return r, nil
}

// scan opens and scans each root.
func (w *Workspace) scan(journals []*journal.Journal) (*Review, error) {
	r := &Review{runID: w.run.ID, baseIndex: w.path(baseIndexFile)}
	if w.settled() {
		return r, nil
	}
	original, err := w.checkProject()
	if err != nil {
		return nil, err
	}
	known, err := w.known()
	if err != nil {
		return nil, err
	}
	for i, root := range w.Roots() {
		v := &view{
			Root: root, number: i, started: w.meta.Started.UnixNano(), startMode: w.meta.Roots[i].Mode, known: known,
			formatOne: w.meta.V == 1, redirects: map[string]bool{}, gitDirs: map[string]*gitUnit{},
			repos: map[string]*Repo{}, foldings: map[string]*folding{}, taken: map[string]bool{},
		}
		if rel, inside := subpath.Rel(w.run.Store().Dir(), root.Path); inside {
			v.state = rel
		}
		if err = v.open(); err != nil {
			break
		}
		r.views = append(r.views, v)
	}
	if err == nil {
		r.hiding, err = w.openJudge()
	}
	for i := 0; i < len(r.views) && err == nil; i++ {
		r.views[i].hiding = r.hiding
		r.views[i].resumeAfter(journals, w.reopenConflicts)
		err = r.views[i].scan(!original)
	}
	if err != nil {
		r.Close()
		return nil, fmt.Errorf("read the changes of run %s: %w", w.run.ID, err)
	}
	return r, nil
}

func (v *view) open() (err error) {
	if v.project, err = openProject(v.Path); err != nil {
		return err
	}
	if v.upper, err = tree.Open(v.Upper); err != nil {
		v.project.Close()
		return err
	}
	v.upper.Force, v.git = true, newProjectGit(v.project)
	if err = v.readBases(); err != nil {
		v.close()
	}
	return err
}

func (v *view) close() {
	v.project.Close()
	v.upper.Close()
	v.git.opened.close()
	if v.baseFile != nil {
		v.baseFile.Close()
	}
}

func openProject(path string) (*tree.Tree, error) {
	t, err := tree.Open(path)
	if tree.Missing(err) {
		return nil, fmt.Errorf("the folder %s has gone, or has become a link; put it back first", path)
	}
	return t, err
}

// Close releases the files that the review has open.
func (r *Review) Close() {
	for _, v := range r.views {
		for _, repo := range v.repos {
			repo.opened.close()
		}
		v.close()
	}
	if r.hiding != nil {
		r.hiding.Close()
	}
}
