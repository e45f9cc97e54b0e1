package workspace

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/journal"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// planner turns the chosen changes of one root into steps.
type planner struct {
	*view
	ApplyOptions
	runID  string
	record *journal.Record
	result *Result
	// done is the changes that the steps settle.
	done map[*Change]bool
	// folders is where each folder that has been asked for will be.
	folders map[string]plannedFolder
	// vacated is the files of a git folder that are deleted, and may make way for a folder.
	vacated map[string]bool
}

type plannedFolder struct {
	path string
	ok   bool
	step int // the step that makes it, or -1
}

func newPlanner(v *view, record *journal.Record) *planner {
	return &planner{
		view: v, record: record, result: &Result{}, done: map[*Change]bool{},
		folders: map[string]plannedFolder{"": {ok: true, step: -1}}, vacated: map[string]bool{},
	}
}

func (w *Workspace) plan(r *Review, o ApplyOptions) (journal.Record, Result, error) {
	record := journal.Record{
		Checkpoint: w.frozen, Started: time.Now().UnixNano(), Groups: map[journal.Place][]string{},
		Refs: map[journal.Place][]journal.RefMove{}, Aside: map[journal.Place]string{}, Bases: map[journal.Place]journal.Base{},
	}
	var result Result
	done := map[*Change]bool{}
	for _, v := range r.views {
		p := newPlanner(v, &record)
		p.ApplyOptions, p.runID, p.result, p.done = o, w.run.ID, &result, done
		if err := p.planFiles(r.changesOf(v)); err != nil {
			return record, result, err
		}
		for _, repo := range r.Repos {
			if repo.view != v {
				continue
			}
			if err := p.planRepo(repo); err != nil {
				return record, result, err
			}
		}
	}
	for _, c := range r.Changes {
		switch {
		case c.Skipped():
			result.Skipped = append(result.Skipped, Notice{Path: c.Name(), Why: c.Refused})
			continue
		case done[c]:
			if c.Conflict == "" && !waits(c, o) {
				result.Applied.add(c)
			}
			continue
		case c.Implied:
		case c.Refused != "":
			result.Refused = append(result.Refused, Notice{Path: c.Name(), Why: c.Refused})
		case c.Held != "" && !o.Risky:
			result.Held = append(result.Held, Notice{Path: c.Name(), Why: c.Held})
		case waits(c, o) && !c.onBranch:
			result.Waiting = append(result.Waiting, Notice{Path: c.Name(), Why: c.Waits})
		}
		result.Left.add(c)
		record.Left = append(record.Left, journal.Place{Root: c.view.number, Path: c.Path})
		if slices.Contains(c.view.orphans, c) {
			record.Left = append(record.Left, journal.Place{Root: c.view.number, Path: c.Path + allBelow})
		}
	}
	if len(record.Steps) > 0 || len(result.Conflicts) > 0 {
		result.Flagged = append(result.Flagged, r.Notes...)
	}
	// A submodule goes before the repository that records it.
	slices.SortStableFunc(result.Finish, func(a, b Finish) int { return len(b.Dir) - len(a.Dir) })
	record.OnlyConflicts = result.Applied.Empty()
	if w.frozen != 0 {
		planSettling(r, o, done, &record)
	}
	return record, result, nil
}

// waits reports whether a change is kept out of a checkout that is not the run's. One that
// is asked for without its repository is wanted all the same.
func waits(c *Change, o ApplyOptions) bool {
	if c.checkout == nil || o.Pick != nil && (c.checkout.earlier || !o.picks(c.checkout.repo)) {
		return false
	}
	return c.checkout.Stays != "" || !o.Risky
}

func (p *planner) allowed(c *Change) bool {
	return c.Refused == "" && (c.Held == "" || p.Risky) && !waits(c, p.ApplyOptions)
}

func (p *planner) chosen(c *Change) bool {
	picked := p.Pick == nil || p.Pick(c) || c.Partner != nil && p.Pick(c.Partner)
	// A file is not deleted ahead of its new name, nor merged into that and kept.
	return picked && p.allowed(c) && (c.Partner == nil || !c.Deleted() && c.merge == nil || p.allowed(c.Partner))
}

func (p *planner) planFiles(changes []*Change) error {
	// A folder goes only once all in it has, so look from the bottom up.
	chosen, kept := map[*Change]bool{}, map[string]bool{}
	for _, c := range slices.Backward(changes) {
		switch {
		case c.Old.Kind == tree.Dir && c.New.Kind != tree.Dir && c.Conflict == "" && kept[c.Path]:
		case c.Implied:
			chosen[c] = c.Deleted() && p.allowed(c)
		default:
			chosen[c] = p.chosen(c)
		}
		if !chosen[c] {
			kept[subpath.Parent(c.Path)] = true
		}
	}
	for _, c := range changes {
		if !chosen[c] || p.done[c] {
			continue
		}
		if err := p.planChange(c); err != nil {
			return err
		}
	}
	p.planEmptied(changes)
	return nil
}

func (p *planner) planChange(c *Change) error {
	if c.merge != nil || p.reopened[c.Path] != "" {
		return p.planMerge(c)
	}
	if c.New.Kind == tree.Dir && c.Old.Kind != tree.Dir {
		p.folder(c.Path, journal.Files)
		return nil
	}
	step := journal.Step{Path: c.Path, Group: c.Path}
	if c.New.Kind == tree.File || c.New.Kind == tree.Link {
		var ok bool
		if step.Path, ok = p.place(c.Path, journal.Files); !ok {
			return nil
		}
	} else if c.Conflict != "" {
		p.done[c] = true
		p.result.Conflicts = append(p.result.Conflicts, Notice{Path: c.Name(), Why: c.Conflict})
		return nil
	}
	return p.addChange(c, step)
}

// addChange completes a step that gives step.Path the new state of c.
func (p *planner) addChange(c *Change, step journal.Step) (err error) {
	step.Root, step.After.Entry, step.Source = p.number, c.New, c.Path
	step.After.UID, step.After.GID = tree.Anyone, tree.Anyone
	// A time in the future would keep build tools rebuilding, or never.
	step.After.MTime = min(c.New.MTime, p.record.Started)
	if c.Conflict != "" && !step.Object {
		if step.Path = c.beside; c.beside == "" {
			return errBlocked(c.Name())
		}
		p.result.Conflicts = append(p.result.Conflicts, Notice{
			Path: c.Name(), Why: c.Conflict, Beside: c.Beside(), Markable: c.merge != nil,
		})
	} else {
		step.Before = p.before(c.Path, c.Old)
		if c.Old.Kind == tree.File && c.New.Kind == tree.File {
			// As if it had been edited in place.
			step.After.UID, step.After.GID, step.After.Xattrs = c.Old.UID, c.Old.GID, step.Before.Xattrs
		}
	}
	if c.New.Kind == tree.Dir && c.Old.Kind != tree.Dir {
		step.After.Mode |= p.now(subpath.Parent(c.Path)).Mode & unix.S_ISGID
	}
	if c.InGit && c.Held == "" {
		step.After.Mode &^= unix.S_ISUID
	}
	if c.New.Kind == tree.File {
		step.After.Sum, err = c.sumNew()
	}
	if c.Flag != "" && !c.Implied && c.Folded == "" && c.Conflict == "" {
		p.result.Flagged = append(p.result.Flagged, Notice{Path: c.Name(), Why: c.Flag})
	}
	p.done[c], p.record.Steps = true, append(p.record.Steps, step)
	return err
}

func (p *planner) before(path string, e tree.Entry) journal.State {
	if e.Kind == tree.File || e.Kind == tree.Dir {
		return journal.State{Entry: e, Xattrs: p.project.Xattrs(path)}
	}
	return journal.State{Entry: e}
}

// place plans the folders above path, and returns where path will be. That
// differs from path below a folder that is the sandbox's side of a conflict.
func (p *planner) place(path string, phase journal.Phase) (string, bool) {
	dir, name := subpath.Split(path)
	folder := p.folder(dir, phase)
	return subpath.Join(folder.path, name), folder.ok
}

// folder plans that dir exists by the given phase.
func (p *planner) folder(dir string, phase journal.Phase) plannedFolder {
	f, planned := p.folders[dir]
	if planned {
		if f.step >= 0 && p.record.Steps[f.step].Phase > phase {
			p.record.Steps[f.step].Phase = phase
			p.folder(subpath.Parent(dir), phase)
		}
		return f
	}
	f = plannedFolder{step: -1}
	c := p.byPath[dir]
	if c == nil || c.New.Kind != tree.Dir || c.Old.Kind == tree.Dir || c.InGit && c.Old.Kind == tree.File && c.Held == "" {
		// The folder is the project's, or one that the plan itself needs.
		old, _ := p.project.Stat(dir)
		if f.path, f.ok = dir, old.Kind == tree.Dir; old.Kind != tree.None && !p.vacated[dir] {
			p.folders[dir] = f
			return f
		}
		c = &Change{Path: dir, Old: old, New: tree.Entry{Kind: tree.Dir, Mode: 0o755}, view: p.view}
	}
	if p.allowed(c) {
		f.path, f.ok = p.place(dir, phase)
	}
	if f.ok {
		f.step = len(p.record.Steps)
		if f.ok = p.addChange(c, journal.Step{Path: f.path, Phase: phase, Group: dir}) == nil; f.ok {
			f.path = p.record.Steps[f.step].Path
		} else {
			f.step = -1
		}
	}
	p.folders[dir] = f
	return f
}
