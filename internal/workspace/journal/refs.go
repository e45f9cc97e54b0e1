package journal

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

func (s *Step) storesRefsOf(group Place) bool { return s.Ref && group == Place{s.Root, s.Group} }

// RefsRewritten reports whether git has stored a repository's refs anew, as `git gc`
// does, so that putting the old files back would not put the old refs back.
func (j *Journal) RefsRewritten(site Site, group Place) (bool, error) {
	p, err := j.start(site, true)
	if err != nil {
		return false, err
	}
	defer p.saved.Close()
	for i := range j.Steps {
		step := &j.Steps[i]
		if !step.storesRefsOf(group) {
			continue
		}
		project := site.Projects[step.Root]
		now, err := project.Stat(step.Path)
		if err != nil {
			return false, err
		}
		known := p.isBefore(i, now) || p.isAfter(i, now) || j.Status != Applied && step.between(now)
		lostFolder := step.Before.Kind != tree.None && project.Kind(subpath.Parent(step.Path)) != tree.Dir
		if !known || lostFolder || step.Packed != nil && !p.stillPacked(step) {
			return true, nil
		}
	}
	return false, nil
}

// ReplaceRefs has Undo take other steps for a repository's refs. They lead from
// the files as they are now to the refs as they were, and have their own content.
func (j *Journal) ReplaceRefs(site Site, group Place, steps []Step) error {
	p, err := j.start(site, true)
	if err != nil {
		return err
	}
	defer p.saved.Close()
	for i, step := range j.Steps {
		if step.storesRefsOf(group) {
			j.Steps[i] = Step{Root: step.Root, Path: step.Path}
		}
	}
	project := site.Projects[group.Root]
	owner, err := project.Stat(strings.TrimSuffix(group.Path, "/"))
	if err != nil {
		return err
	}
	slices.SortStableFunc(steps, func(a, b Step) int { return strings.Compare(a.Path, b.Path) })
	for _, step := range steps {
		// Undo takes the phases in reverse, and goes from After to Before.
		back := Step{
			Root: step.Root, Path: step.Path, Phase: Indexes - step.Phase, Group: group.Path, Lock: step.Lock, Minor: step.Minor, Ref: true,
			Before: State{Entry: step.After.Entry}, After: step.Before,
		}
		back.Before.UID, back.Before.GID, back.Before.MTime = owner.UID, owner.GID, time.Now().UnixNano()
		if back.After.Kind == tree.File {
			back.After.Sum, err = project.Sum(step.Path)
		}
		if name := strconv.Itoa(len(j.Steps)); back.Before.Kind == tree.File {
			err = errors.Join(err, p.saved.Remove(name), writeNew(p.saved, name, step.Content, 0o600, nil))
		}
		if err != nil {
			return err
		}
		j.Steps = append(j.Steps, back)
	}
	return j.save()
}
