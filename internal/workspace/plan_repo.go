package workspace

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/journal"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// repoGroup ends the name of a repository's group of steps. No path ends so.
const repoGroup = "/"

func (p *planner) planRepo(r *Repo) error {
	group := journal.Place{Root: p.number, Path: r.marker()}
	var files []string
	for _, c := range r.all {
		files = append(files, c.Path)
	}
	p.record.Groups[group] = append([]string{r.marker()}, files...)
	left := p.record.Groups[group]
	switch {
	case r.Refused != "":
		p.result.Refused = append(p.result.Refused, Notice{Path: r.Name(), Why: r.Refused})
	case r.Held != "" && !p.Risky:
		p.result.Held = append(p.result.Held, Notice{Path: r.Name(), Why: r.Held})
	case !p.picks(r):
	default:
		if folder := p.folder(r.Dir, journal.Files); !folder.ok || folder.path != r.Dir {
			const why = "the project has a file in the place of one of its folders"
			p.result.Refused = append(p.result.Refused, Notice{Path: r.Name(), Why: why})
			break
		}
		rp := &repoPlanner{gitPlanner: gitPlanner{p, r.Dir, r.hash}, repo: r}
		if err := rp.plan(); err != nil || len(rp.unapplied) == 0 {
			return err
		}
		left = slices.Concat(files, rp.unapplied, []string{r.partMarker("")})
	}
	// What an earlier apply has settled stays settled.
	if p.left[r.partMarker("")] && left[0] == r.marker() {
		left = files
		for path, wanted := range p.left {
			if wanted && strings.HasPrefix(path, r.partMarker("")) {
				left = append(left, path)
			}
		}
	}
	p.result.Left.Repos++
	for _, path := range left {
		p.record.Left = append(p.record.Left, journal.Place{Root: p.number, Path: path})
	}
	return nil
}

type repoPlanner struct {
	gitPlanner
	repo *Repo
	// unapplied is the markers of the refs and checkouts that are left over.
	unapplied []string
	moves     []gitfile.Move
	// roots is the objects that the planned refs and indexes name.
	roots []root
}

func (p *repoPlanner) plan() error {
	r, mark := p.repo, len(p.record.Steps)
	for _, c := range r.needed {
		if err := p.copy(c, journal.Step{}); err != nil {
			return err
		}
	}
	for _, ref := range r.Refs {
		p.planRef(ref)
	}
	p.countCommits()
	for _, c := range r.checkouts {
		if err := p.planCheckout(c); err != nil {
			return err
		}
	}
	if err := cmp.Or(p.planMoves(), p.planObjects()); err != nil {
		return err
	}
	if len(p.record.Steps) > mark {
		p.result.Applied.Repos++
	}
	for _, note := range r.Notes {
		p.result.Flagged = append(p.result.Flagged, Notice{Path: r.Name(), Why: note})
	}
	return nil
}

func (p *repoPlanner) holds(why string) bool { return why != "" && !p.Risky }

func (p *repoPlanner) planCheckout(c *Checkout) error {
	r := p.repo
	switch {
	case c.at.run.head == "" || c.earlier || c.index.skipped || !r.wants(c.indexName()) && !c.moves():
		return nil
	case p.holds(c.Held):
		if p.unapplied = append(p.unapplied, r.partMarker(c.indexName())); !c.moves() {
			p.result.Held = append(p.result.Held, Notice{Path: r.Name() + " " + c.indexName(), Why: c.Held})
		}
		return nil
	case c.Stays != "":
		p.planDiversion(c)
		return nil
	}
	if x := &c.index; len(x.edits) > 0 {
		old, err := p.project.Stat(r.path(c.indexName()))
		if err != nil {
			return err
		}
		step := journal.Step{Path: r.path(c.indexName()), Phase: journal.Indexes, Lock: true, IndexHash: r.hash}
		step.Content, step.Before.Sum, step.After.Sum = x.merged.Encode(r.hash), x.host.Sum(), x.merged.Sum()
		if !p.write(step, old) {
			return errBlocked(p.name(step.Path))
		}
		for _, entries := range x.edits {
			p.roots = append(p.roots, r.rootsOf(entries)...)
		}
	}
	for _, extra := range r.extras {
		rel, _ := subpath.Rel(extra.Path, r.Dir)
		if member, _ := gitfile.SplitWorktree(rel); member != c.member || extra.Conflict != "" {
			continue
		}
		if err := p.copy(extra, journal.Step{Phase: journal.Indexes, Minor: true}); err != nil {
			return err
		}
	}
	return nil
}

// planDiversion settles the files that the run's commits have, and keeps the rest for when the user has taken those up.
func (p *repoPlanner) planDiversion(c *Checkout) {
	if !c.Reported() {
		p.result.Conflicts = append(p.result.Conflicts, Notice{Path: c.Name(), Why: c.Stays, Beside: c.Branch})
	}
	// A live run may add more, and keeps its bases.
	live := p.record.Checkpoint != 0
	more, holdsMore := live, map[string]bool{}
	for _, file := range slices.Backward(c.ownFiles()) {
		if p.done[file] = file.onBranch || file.Implied && !holdsMore[file.Path]; !p.done[file] && !file.Skipped() {
			more, holdsMore[subpath.Parent(file.Path)] = true, true
		} else if !live {
			continue
		}
		if item, committed := c.runItem(file); committed && !file.isFolder() {
			if base, ok := p.repo.baseOfItem(item); ok {
				p.record.Bases[journal.Place{Root: file.view.number, Path: file.Path}] = base
			}
		}
	}
	if more {
		p.record.Diverted = append(p.record.Diverted, c.diversion())
	}
	// If the user has the branch in another worktree, that is where to take the commits up.
	if other := c.elsewhere(); other == nil || c.branch() == nil {
		p.result.Finish = append(p.result.Finish, c.finish(more))
	}
}

// planObjects adds the objects that the planned refs and indexes need, so that those of a ref that is held stay out.
func (p *repoPlanner) planObjects() error {
	r := p.repo
	lacking, err := r.reach(p.roots)
	if err != nil {
		return err
	}
	files := map[string]*Change{}
	slices.Sort(lacking)
	for _, id := range slices.Compact(lacking) {
		if c := r.added(loosePath(id)); c != nil {
			files[c.Path] = c
		} else if pack := r.made.PackOf(id); pack >= 0 {
			for _, c := range r.packs[pack] {
				files[c.Path] = c
			}
		} else if !p.write(journal.Step{Path: r.path(loosePath(id)), Object: true, Content: r.graph.Loose(id)}, tree.Entry{}) {
			return errBlocked(p.name(r.path(loosePath(id))))
		}
	}
	// An unfinished rebase names objects in files of its own.
	rebasing := p.Risky && slices.ContainsFunc(r.checkouts, func(c *Checkout) bool {
		operation, _ := c.operation(r.refs.run)
		return operation == "rebase"
	})
	for rel := range r.objectFiles {
		dir, name := subpath.Split(rel)
		isLFS := gitfile.SHA256.IsID(name) && rel == gitfile.LFSPath(name)
		isLoose := r.hash.IsID(strings.TrimPrefix(dir, "objects/")+name) && len(dir) == len("objects/00")
		if c := r.added(rel); c != nil && (isLFS && len(p.roots) > 0 || isLoose && rebasing) {
			files[c.Path] = c
		}
	}
	for _, path := range slices.Sorted(maps.Keys(files)) {
		step := journal.Step{Object: true}
		if strings.HasSuffix(path, ".idx") {
			step.Phase = journal.PackIndexes
		}
		if err := p.copy(files[path], step); err != nil {
			return err
		}
	}
	return nil
}

// copy plans a file or folder of the repository as the sandbox has it.
func (p *repoPlanner) copy(c *Change, step journal.Step) error {
	if c.New.Kind == tree.Dir {
		if c.Old.Kind != tree.Dir {
			p.folder(c.Path, journal.Files)
		}
		return nil
	}
	if !c.Deleted() {
		if path, ok := p.place(c.Path, step.Phase); !ok || path != c.Path {
			if !step.Minor {
				return errBlocked(c.Name())
			}
			return nil
		}
	}
	step.Path, step.Group = c.Path, p.repo.marker()
	c.New.Mode &= 0o777
	return p.addChange(c, step)
}
