package workspace

import (
	"cmp"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/journal"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

func (p *repoPlanner) planRef(ref *Ref) {
	r := p.repo
	notice := func(list *[]Notice, why string) {
		*list = append(*list, Notice{Path: r.Name() + " " + ref.Name, Why: why})
	}
	switch {
	case ref.Refused != "":
		notice(&p.result.Refused, ref.Refused)
	case p.holds(ref.Held):
		notice(&p.result.Held, ref.Held)
	case ref.Conflict != "":
		p.result.Conflicts = append(p.result.Conflicts, Notice{Path: r.Name() + " " + ref.Name, Why: ref.Conflict, Beside: ref.Beside})
		if ref.Beside != "" {
			p.move(gitfile.Move{Name: ref.Beside, Old: r.refs.host.Value(ref.Beside), New: ref.aside()})
		}
		for _, c := range r.checkouts {
			if ref.Beside != "" && c.inUse() && c.hostBranch() == ref.Name && (c.Stays == "" || c.branch() != ref) {
				p.result.Finish = append(p.result.Finish, c.finishBranch(ref))
			}
		}
		return
	default:
		p.move(gitfile.Move{Name: ref.Name, Old: ref.Old, New: ref.to, Log: ref.stashes})
		for _, id := range ref.Dropped {
			notice(&p.result.Flagged, "a stash is dropped; it was "+id)
		}
		switch {
		case ref.Replayed:
			notice(&p.result.Merged, "the run's commits are on top of yours")
		case isCheckoutRef(ref.Name) || ref.Name == gitfile.Stash:
		case ref.Rewritten:
			notice(&p.result.Flagged, "its history is rewritten; it was at "+ref.Old)
		case ref.New == "":
			notice(&p.result.Flagged, "it is deleted; it was at "+ref.Old)
		}
		return
	}
	p.unapplied = append(p.unapplied, r.partMarker(ref.Name))
}

// countCommits counts the new commits that arrive, under their own ref or another.
func (p *repoPlanner) countCommits() {
	counted := map[*Commit]bool{}
	for _, ref := range p.repo.Refs {
		if ref.Refused != "" || p.holds(ref.Held) || ref.Name == gitfile.Stash {
			continue
		}
		for _, commit := range slices.Concat(ref.Commits, ref.Brings) {
			counted[commit] = true
		}
	}
	p.result.Commits += len(counted)
}

// move plans a ref's new value, with an entry in its log. The run's own logs are not
// applied: `git checkout -` or `HEAD@{1}` would lead from them to commits that nobody has seen.
func (p *repoPlanner) move(m gitfile.Move) {
	r := p.repo
	if m.Old == m.New && m.Name != gitfile.Stash {
		return
	}
	if r.hash.IsID(m.New) {
		p.roots = append(p.roots, root{id: m.New})
		if target, _, err := r.graph.Peel(m.New); err == nil && target != m.New {
			m.Peeled = target
		}
	}
	for _, stash := range m.Log {
		p.roots = append(p.roots, root{id: stash.New})
	}
	if isBranch(m.Name) || isRemote(m.Name) {
		m.Log = p.logEntry(m.Old, m.New, "glassroom apply: run "+p.runID)
	}
	p.moves = append(p.moves, m)
}

func (p *repoPlanner) logEntry(old, now, message string) []gitfile.LogEntry {
	r := p.repo
	if !r.hash.IsID(old) {
		old = ""
	}
	keeps := r.config.Get("core.logallrefupdates")
	if !r.hash.IsID(now) || keeps == "false" || keeps == "" && r.config.Get("core.bare") == "true" {
		return nil
	}
	return []gitfile.LogEntry{{Old: old, New: now, Name: "Glassroom", Time: p.record.Started / 1e9, Message: message}}
}

// logHead adds to the log of a HEAD that comes to another commit or branch.
func (p *repoPlanner) logHead(c *Checkout) {
	name, message := subpath.Join(c.member, "HEAD"), "glassroom apply: run "+p.runID
	at := slices.IndexFunc(p.moves, func(m gitfile.Move) bool { return m.Name == name })
	if at >= 0 && c.at.host.head != "" {
		// `git switch -` reads these words.
		from, to := cmp.Or(shortName(c.at.host.branch), c.at.host.commit), cmp.Or(shortName(c.at.run.branch), c.to)
		message = "checkout: moving from " + from + " to " + to
	}
	log := p.logEntry(c.at.host.commit, c.to, message)
	if at >= 0 {
		p.moves[at].Log = log
	} else if log != nil && c.to != c.at.host.commit {
		p.moves = append(p.moves, gitfile.Move{Name: name, Old: c.at.host.head, New: c.at.host.head, Log: log})
	}
}

func (p *repoPlanner) planMoves() error {
	r := p.repo
	for _, c := range r.checkouts {
		if !c.moves() || c.Stays != "" || p.holds(c.Held) {
			continue
		}
		if p.logHead(c); r.config.UsesReftable() && c.at.host.head == "" {
			// These make older versions of git take the folder for a repository that they cannot use.
			dir := r.path(c.member)
			p.write(journal.Step{Path: subpath.Join(dir, "HEAD"), Content: []byte("ref: refs/heads/.invalid\n")}, tree.Entry{})
			p.write(journal.Step{Path: subpath.Join(dir, "refs/heads"), Content: []byte("the refs are in reftables\n")}, tree.Entry{})
		}
	}
	group := journal.Place{Root: p.number, Path: r.marker()}
	for _, m := range p.moves {
		move := journal.RefMove{Name: m.Name, Before: journal.RefState{Value: m.Old}, After: journal.RefState{Value: m.New}}
		move.CheckedOut = slices.ContainsFunc(r.checkouts, func(c *Checkout) bool { return p.branchAfter(c) == m.Name })
		if m.Name == gitfile.Stash {
			move.Before.Stashes, move.After.Stashes = r.refs.host.Stashes(), m.Log
		}
		if m.Old != m.New || m.Name == gitfile.Stash {
			p.record.Refs[group] = append(p.record.Refs[group], move)
		}
	}
	return p.writeRefs(r.refs.host, p.moves)
}

// branchAfter returns the branch that a worktree is on once the planned moves are made.
func (p *repoPlanner) branchAfter(c *Checkout) string {
	if c.head() != nil && c.head().arrives() && !p.holds(c.Held) {
		return c.at.run.branch
	}
	return c.at.host.branch
}

// gitPlanner plans files of Glassroom's own making in a git folder.
type gitPlanner struct {
	*planner
	dir  string
	hash gitfile.Hash
}

// writeRefs plans the files that make some moves.
func (p *gitPlanner) writeRefs(refs *gitfile.Refs, moves []gitfile.Move) error {
	writes, err := refs.Writes(moves)
	if err != nil {
		return err
	}
	// A deleted ref's file may be where a new ref needs a folder, so the new
	// ones go first: planning that folder replaces the file.
	slices.SortStableFunc(writes, func(a, b gitfile.Write) int { return min(len(b.Content), 1) - min(len(a.Content), 1) })
	for _, w := range writes {
		if path := subpath.Join(p.dir, w.Path); w.Content == nil && p.project.Kind(path) == tree.File {
			p.vacated[path] = true
		}
	}
	mark := len(p.record.Steps)
	for _, w := range writes {
		step := journal.Step{Path: subpath.Join(p.dir, w.Path), Content: w.Content, Phase: journal.Refs, Lock: true, Ref: true}
		old, err := p.project.Stat(step.Path)
		if err != nil {
			return err
		}
		switch w.Kind {
		case gitfile.Table, gitfile.PackedRefs:
			step.Phase, step.Lock = journal.PackedRefs, w.Kind == gitfile.PackedRefs
		case gitfile.Log:
			step.Phase, step.Lock, step.Ref, step.Minor = journal.Indexes, false, false, true
		case gitfile.LooseRef:
			if old.Kind == tree.None && strings.HasPrefix(w.Path, "refs/") {
				step.Packed = &journal.Packed{File: subpath.Join(p.dir, "packed-refs"), Ref: w.Path, ID: refs.Packed(w.Path), Hash: p.hash}
			}
		}
		if _, replaced := p.folders[step.Path]; w.Content == nil && (replaced || old.Kind != tree.File) {
			continue
		}
		if !p.write(step, old) && !step.Minor {
			return errBlocked(p.name(step.Path))
		}
	}
	for i := mark; i < len(p.record.Steps); i++ {
		if step := &p.record.Steps[i]; p.vacated[step.Path] && step.After.Kind == tree.Dir {
			step.Group, step.Ref = p.dir+repoGroup, true
		}
	}
	return nil
}

// write plans step.Content, or with none a deletion, and reports whether it could.
func (p *gitPlanner) write(step journal.Step, old tree.Entry) bool {
	step.Group, step.Before.Entry = p.dir+repoGroup, old
	if step.Content != nil {
		if path, ok := p.place(step.Path, step.Phase); !ok || path != step.Path {
			return false
		}
		mode := p.now(subpath.Join(p.dir, "HEAD")).Mode&0o666 | 0o600
		if old.Kind == tree.File {
			mode = old.Mode
		} else if step.Object {
			mode &= 0o444
		}
		step.After.Entry = tree.Entry{Kind: tree.File, Mode: mode, Size: int64(len(step.Content))}
		step.After.Sum = cmp.Or(step.After.Sum, tree.SumOf(step.Content))
	}
	p.add(step)
	return true
}
