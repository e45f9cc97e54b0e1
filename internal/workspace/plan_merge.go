package workspace

import (
	"bytes"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/journal"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// planMerge plans a file that both sides have changed.
func (p *planner) planMerge(c *Change) error {
	m, earlier := c.merge, p.reopened[c.Path]
	if m == nil {
		// The user has changed it again, so that markers cannot show it. Both versions are there already.
		p.done[c] = true
		p.result.Conflicts = append(p.result.Conflicts, Notice{Path: c.Name(), Why: c.Conflict, Beside: p.name(earlier)})
		return nil
	}
	if path, ok := p.place(m.path, journal.Files); !ok || path != m.path {
		return errBlocked(p.name(m.path))
	}
	if !m.Clean && !p.Markers {
		return p.planAside(c)
	}
	if p.done[c] = true; !bytes.Equal(m.Content, m.ours) || m.mode != m.old.Mode || m.old.Kind != tree.File {
		p.writeMerged(c, m.Content, m.mode)
	}
	if c.Flag != "" {
		p.result.Flagged = append(p.result.Flagged, Notice{Path: c.Name(), Why: c.Flag})
	}
	if m.Clean {
		p.result.Merged = append(p.result.Merged, Notice{Path: c.Name(), Why: c.Merged})
	} else {
		p.result.Conflicts = append(p.result.Conflicts, Notice{Path: p.name(m.path), Why: c.Conflict, Marked: true})
	}
	if earlier == "" {
		return nil
	}
	// The copy beside has served its purpose, unless the user has edited it.
	now, err := c.sumNew()
	if old, _ := p.project.Stat(earlier); err == nil && old.Kind == tree.File {
		if sum, _ := p.project.Sum(earlier); sum == now {
			p.add(journal.Step{Path: earlier, Group: earlier, Before: p.before(earlier, old)})
		}
	}
	return err
}

// planAside plans a conflict that markers could show. The user's version follows the run's rename, so that the two lie side by side.
func (p *planner) planAside(c *Change) error {
	m, place := c.merge, journal.Place{Root: p.number, Path: c.Path}
	if c.Partner != nil {
		p.writeMerged(c, m.ours, m.ourMode)
	}
	if c.Partner != nil || (c.lacksCommit || p.record.Checkpoint != 0) && c.Base != nil {
		p.record.Bases[place] = journal.Base{Mode: unix.S_IFREG | m.baseMode, Content: m.base}
	}
	p.record.Aside[place] = c.beside
	return p.addChange(c, journal.Step{Group: c.Path})
}

func (p *planner) writeMerged(c *Change, content []byte, mode uint32) {
	step := journal.Step{Path: c.merge.path, Group: c.Path, Content: content, Before: p.before(c.merge.path, c.merge.old)}
	step.After = journal.State{Entry: tree.Entry{Kind: tree.File, Mode: mode, Size: int64(len(content))}, Sum: tree.SumOf(content)}
	p.add(step)
}

func (p *planner) add(step journal.Step) {
	step.Root = p.number
	p.record.Steps = append(p.record.Steps, step)
}

// planEmptied removes the folders that the run has removed, and that were to stay only for a file that has merged into its new name.
func (p *planner) planEmptied(changes []*Change) {
	gone := map[string]bool{}
	for _, c := range changes {
		if c.Deleted() && c.Conflict == "" && p.done[c] {
			gone[c.Path] = true
		}
	}
	for _, c := range changes {
		for dir := subpath.Parent(c.Path); c.Merged != "" && gone[c.Path] && dir != "" && !gone[dir]; dir = subpath.Parent(dir) {
			names, err := p.project.List(dir)
			stays := slices.ContainsFunc(names, func(name string) bool { return !gone[subpath.Join(dir, name)] })
			if err != nil || stays || p.upper.Kind(dir) == tree.Dir || p.byPath[dir] != nil {
				break
			}
			old, _ := p.project.Stat(dir)
			gone[dir] = true
			p.add(journal.Step{Path: dir, Group: dir, Before: p.before(dir, old)})
		}
	}
}
