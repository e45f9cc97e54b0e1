package review

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/workspace"
)

// ErrNoChange is in the error for a path that chooses nothing.
var ErrNoChange = errors.New("the run has no unapplied change")

// Paths chooses what lies at or below some full paths. With none, it
// chooses everything.
type Paths []string

// InProject takes paths that are absolute, or relative to a run's project. They are never opened.
func InProject(run *store.Run, paths []string) (absolute Paths) {
	for _, path := range paths {
		if !filepath.IsAbs(path) {
			path = filepath.Join(run.Info().Project, path)
		}
		absolute = append(absolute, filepath.Clean(path))
	}
	return absolute
}

// Read gives show all the changes of a layer, and those at paths.
func Read(layer *workspace.Workspace, paths Paths, show func(*workspace.Review, workspace.Part) error) error {
	all, err := layer.Review()
	if err != nil {
		return err
	}
	defer all.Close()
	part, err := paths.Choose(all)
	if err != nil {
		return err
	}
	return show(all, part)
}

func (f Paths) Covers(path string) bool {
	return len(f) == 0 || subpath.Within(path, f...)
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
			return workspace.Part{}, fmt.Errorf("%w to %s; `glassroom diff %s --stat` lists what it has", ErrNoChange, path, r.RunID())
		}
	}
	return workspace.Part{Changes: changes, Repos: repos}, nil
}
