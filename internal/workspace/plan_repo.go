package workspace

import (
	"cmp"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/journal"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// repoGroup ends the name of a repository's group of steps. No path ends so.
const repoGroup = "/"

func (p *planner) planRepo(r *Repo) error {
	group := journal.Place{Root: p.number, Path: r.marker()}
	p.record.Groups[group] = []string{r.marker()}
	for _, c := range r.all {
		p.record.Groups[group] = append(p.record.Groups[group], c.Path)
	}
	switch {
	case r.Refused != "":
		p.result.Refused = append(p.result.Refused, Notice{Path: r.Name(), Why: r.Refused})
	case r.Held != "" && !p.Risky:
		p.result.Held = append(p.result.Held, Notice{Path: r.Name(), Why: r.Held})
	case p.PickRepo != nil && !p.PickRepo(r):
	default:
		if folder := p.folder(r.Dir, journal.Files); folder.ok && folder.path == r.Dir {
			p.result.Applied.Repos++
			return (&repoPlanner{p, r, group.Path}).plan()
		}
		p.result.Refused = append(p.result.Refused, Notice{Path: r.Name(), Why: "the project has a file in the place of one of its folders"})
	}
	p.result.Left.Repos++
	for _, path := range p.record.Groups[group] {
		p.record.Left = append(p.record.Left, journal.Place{Root: p.number, Path: path})
	}
	return nil
}

type repoPlanner struct {
	*planner
	repo  *Repo
	group string
}

func (p *repoPlanner) plan() error {
	r := p.repo
	for _, c := range r.newObjects {
		step := journal.Step{Object: true}
		if strings.HasSuffix(c.Path, ".idx") {
			step.Phase = journal.PackIndexes
		}
		if err := p.copy(c, step); err != nil {
			return err
		}
	}
	for _, c := range r.needed {
		step := journal.Step{}
		if _, name := tree.Split(c.Path); name == "tables.list" {
			step = journal.Step{Phase: journal.PackedRefs, Lock: true}
		} else if c.Deleted() {
			step.Phase = journal.Refs
		}
		if err := p.copy(c, step); err != nil {
			return err
		}
	}
	if err := p.planRefs(); err != nil {
		return err
	}
	for _, m := range r.merged {
		if r.checkoutConflicts(m.member) {
			continue
		}
		step := journal.Step{Path: m.change.Path, Phase: journal.Indexes, IndexHash: r.hash, Content: m.merged.Encode(r.hash)}
		step.Before.Sum, step.After.Sum = m.ours.Sum(), m.merged.Sum()
		p.write(step, m.change.Old)
	}
	for _, c := range r.extras {
		rel, _ := tree.Within(c.Path, r.Dir)
		member, rest := splitWorktree(rel)
		logged, _ := strings.CutPrefix(rest, "logs/")
		// The log of a branch that the user has deleted does not come back.
		dropped := c.Base != nil && c.Old.Kind == tree.None && logged != rest && r.ref(logged) == nil
		// The user's worktree may be elsewhere, and yet its branch has moved.
		ownLog := member == "" && r.ref(logged) != nil && !isHead(logged)
		if c.Conflict != "" || dropped || r.checkoutConflicts(member) && !ownLog ||
			slices.ContainsFunc(r.Refs, func(ref *Ref) bool { return ref.Name == logged && ref.Conflict != "" }) {
			continue
		}
		if err := p.copy(c, journal.Step{Phase: journal.Indexes, Minor: true}); err != nil {
			return err
		}
	}
	for _, note := range r.Notes {
		p.result.Flagged = append(p.result.Flagged, Notice{Path: r.Name(), Why: note})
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
	step.Path, step.Group = c.Path, p.group
	c.New.Mode &= 0o777
	return p.addChange(c, step)
}

// write plans step.Content, or with none a deletion, under git's lock.
func (p *repoPlanner) write(step journal.Step, old tree.Entry) bool {
	step.Root, step.Group, step.Lock, step.Before.Entry = p.number, p.group, true, old
	if step.Content != nil {
		if path, ok := p.place(step.Path, step.Phase); !ok || path != step.Path {
			return false
		}
		mode := p.now(p.repo.path("HEAD")).Mode&0o666 | 0o600
		if old.Kind == tree.File {
			mode = old.Mode
		}
		step.After.Entry = tree.Entry{Kind: tree.File, Mode: mode, Size: int64(len(step.Content))}
		step.After.Sum = cmp.Or(step.After.Sum, tree.SumOf(step.Content))
	}
	p.record.Steps = append(p.record.Steps, step)
	return true
}

func (p *repoPlanner) planRefs() error {
	r := p.repo
	dropped := map[string]bool{}
	// A deleted ref's file may be where a new ref needs a folder, so the new
	// ones go first: planning that folder replaces the file.
	refs := slices.Clone(r.Refs)
	slices.SortStableFunc(refs, func(a, b *Ref) int { return min(len(b.New), 1) - min(len(a.New), 1) })
	for _, ref := range refs {
		switch {
		case ref.Conflict != "":
			notice := Notice{Path: r.Name() + " " + ref.Name, Why: ref.Conflict}
			if r.hash.IsID(ref.New) {
				if name := p.asideRef(ref.Name); p.setRef(name, ref.New, tree.Entry{}) {
					notice.Beside = name
				} else {
					return errBlocked(name)
				}
			}
			p.result.Conflicts = append(p.result.Conflicts, notice)
		case ref.New != "":
			if !p.setRef(ref.Name, ref.New, ref.loose) {
				return errBlocked(ref.Name)
			}
			if p.result.Commits += ref.Count; ref.Rewritten && !isHead(ref.Name) {
				p.result.Flagged = append(p.result.Flagged, Notice{Path: r.Name() + " " + ref.Name, Why: "its history is rewritten; it was at " + ref.Old})
			}
		default:
			if _, replaced := p.folders[r.path(ref.Name)]; ref.loose.Kind == tree.File && !replaced {
				p.write(journal.Step{Path: r.path(ref.Name), Phase: journal.Refs}, ref.loose)
			}
			if r.hostPacked[ref.Name] != "" {
				dropped[ref.Name] = true
			}
			p.result.Flagged = append(p.result.Flagged, Notice{Path: r.Name() + " " + ref.Name, Why: "it is deleted; it was at " + ref.Old})
		}
	}
	if len(dropped) == 0 {
		return nil
	}
	file := r.path("packed-refs")
	old, err := p.project.Stat(file)
	if err != nil {
		return err
	}
	data, err := p.project.Read(file, gitfile.MaxIndex)
	if err != nil {
		return err
	}
	rest := gitfile.WithoutPackedRefs(data, func(name string) bool { return dropped[name] })
	if len(rest) == 0 {
		rest = nil
	}
	p.write(journal.Step{Path: file, Phase: journal.PackedRefs, Content: rest}, old)
	return nil
}

func (p *repoPlanner) setRef(name, value string, old tree.Entry) bool {
	r := p.repo
	step := journal.Step{Path: r.path(name), Phase: journal.Refs, Content: []byte(value + "\n")}
	if old.Kind == tree.None {
		step.Packed = &journal.Packed{File: r.path("packed-refs"), Ref: name, ID: r.hostPacked[name], Hash: r.hash}
	}
	return p.write(step, old)
}

// asideRef names the ref that keeps the sandbox's side of a conflict.
func (p *repoPlanner) asideRef(name string) string {
	prefix := "glassroom-" + p.runID + "/"
	if branch, ok := strings.CutPrefix(name, "refs/heads/"); ok || isHead(name) {
		name = "refs/heads/" + prefix + strings.ReplaceAll(branch, "HEAD", "detached")
	} else {
		name = "refs/" + prefix + strings.TrimPrefix(name, "refs/")
	}
	name, _ = tree.Within(p.free(p.repo.path(name)), p.repo.Dir)
	return name
}
