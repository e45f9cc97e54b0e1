package workspace

import (
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/journal"
)

// movedRefs is the refs that a journal has moved in one repository. They are judged
// by their values, since `git gc` and every write to a reftable store them in other files.
type movedRefs struct {
	treeFolder
	config gitfile.Config
	refs   *gitfile.Refs
}

func openMoved(site journal.Site, group journal.Place) (m movedRefs, err error) {
	m.treeFolder = treeFolder{site.Projects[group.Root], strings.TrimSuffix(group.Path, repoGroup)}
	m.config = readConfig(m.tree, subpath.Join(m.dir, "config"))
	m.refs, err = gitfile.OpenRefs(m.treeFolder, m.config)
	return m, err
}

func (m movedRefs) is(name string, want journal.RefState) bool {
	sameStash := func(a, b gitfile.LogEntry) bool { return a.New == b.New }
	return m.refs.Value(name) == want.Value && (name != gitfile.Stash || slices.EqualFunc(m.refs.Stashes(), want.Stashes, sameStash))
}

// edited returns the refs that the user has moved since, and those whose old commit git has since pruned.
func (m movedRefs) edited(moves []journal.RefMove, j *journal.Journal) (names []string) {
	var opened openFiles
	objects := opened.store(subpath.Join(m.tree.Path, m.dir), m.config.Hash())
	defer opened.close()
	for _, move := range moves {
		pruned := func(e gitfile.LogEntry) bool { return m.config.Hash().IsID(e.New) && !objects.Has(e.New) }
		// A crash can come between the stash and its list.
		halfWay := move.Name == gitfile.Stash && j.Status != journal.Applied
		if m.is(move.Name, move.Before) || halfWay {
			continue
		}
		if !m.is(move.Name, move.After) || pruned(gitfile.LogEntry{New: move.Before.Value}) ||
			slices.ContainsFunc(move.Before.Stashes, pruned) {
			names = append(names, subpath.Join(m.dir, move.Name))
		}
	}
	return names
}

// switched returns the moved branches that the user has since checked out or left.
// Such a branch would go back without the files and the index that go with it, or they without it.
func (m movedRefs) switched(moves []journal.RefMove) (names []string) {
	checkedOut := map[string]bool{positionIn(m.refs.Value, "").branch: true}
	members, _ := m.tree.List(subpath.Join(m.dir, "worktrees"))
	for _, member := range members {
		checkedOut[positionIn(m.refs.Value, "worktrees/"+member).branch] = true
	}
	for _, move := range moves {
		if checkedOut[move.Name] != move.CheckedOut && m.is(move.Name, move.After) {
			names = append(names, subpath.Join(m.dir, move.Name))
		}
	}
	return names
}

// editedRefs returns what stands in the way of undoing the moves in a repository, and how many moves there are.
// later has the refs and repositories of the journals that will be undone first, and gets those of this one.
func editedRefs(j *journal.Journal, site journal.Site, group journal.Place, later map[journal.Place]bool) ([]string, int, error) {
	m, err := openMoved(site, group)
	if err != nil {
		return nil, 0, err
	}
	var moves []journal.RefMove
	for _, move := range j.Refs[group] {
		if ref := (journal.Place{Root: group.Root, Path: group.Path + "/" + move.Name}); !later[ref] {
			later[ref], moves = true, append(moves, move)
		}
	}
	names := m.edited(moves, j)
	if names == nil && j.Status == journal.Applied && !later[group] {
		names = m.switched(moves)
	}
	later[group] = true
	return names, len(moves), nil
}

// undoJournal reverses one journal, less the groups that the user has edited.
func (w *Workspace) undoJournal(j *journal.Journal, site journal.Site, edited map[journal.Place]bool) error {
	keep := w.keeper(j, site, edited)
	for group, moves := range j.Refs {
		if rewritten, err := j.RefsRewritten(site, group); err != nil {
			return err
		} else if !rewritten || edited[group] {
			continue
		}
		m, err := openMoved(site, group)
		if err != nil {
			return err
		}
		var back []gitfile.Move
		for _, move := range moves {
			if m.is(move.Name, move.After) {
				back = append(back, gitfile.Move{Name: move.Name, Old: move.After.Value, New: move.Before.Value, Log: move.Before.Stashes})
			}
		}
		p := gitPlanner{newPlanner(&view{project: m.tree, number: group.Root}, &journal.Record{}), m.dir, m.config.Hash()}
		if err := p.writeRefs(m.refs, back); err != nil {
			return err
		}
		if err := j.ReplaceRefs(site, group, p.record.Steps); err != nil {
			return err
		}
	}
	return j.Undo(site, keep)
}
