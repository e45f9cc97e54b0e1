package review

import (
	"fmt"
	"slices"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace"
)

// Paths chooses what lies at or below some full paths. With none, it
// chooses everything.
type Paths []string

func (f Paths) Covers(path string) bool {
	return len(f) == 0 || slices.ContainsFunc(f, func(dir string) bool {
		return subpath.Within(path, dir)
	})
}

// Choose returns the chosen part of a review. A path that chooses nothing is an error.
func (f Paths) Choose(r *workspace.Review) (workspace.Part, error) {
	if len(f) == 0 {
		return r.Part, nil
	}
	changes := slices.DeleteFunc(slices.Clone(r.Changes), func(c *workspace.Change) bool {
		return !f.Covers(c.Abs()) && (c.Partner == nil || !f.Covers(c.Partner.Abs()))
	})
	repos := slices.DeleteFunc(slices.Clone(r.Repos), func(r *workspace.Repo) bool { return !f.Covers(r.Abs()) })
	for _, path := range f {
		one := Paths{path}
		if !slices.ContainsFunc(changes, func(c *workspace.Change) bool { return one.Covers(c.Abs()) }) &&
			!slices.ContainsFunc(repos, func(r *workspace.Repo) bool { return one.Covers(r.Abs()) }) {
			return workspace.Part{}, fmt.Errorf("the run has no unapplied change to %s; `glassroom diff %s --stat` lists what it has",
				path, r.RunID())
		}
	}
	return workspace.Part{Changes: changes, Repos: repos}, nil
}
