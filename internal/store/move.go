package store

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
)

// noteProject records that runs with this identity are indexed under path.
func (s *Store) noteProject(id Identity, path string) error {
	for _, key := range id.keys() {
		link := s.Path("projects", key, filepath.Base(s.folderIndex(path)))
		err := withParent(link, func(link string) error { return os.Symlink(path, link) })
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}

// FollowProject finds out whether the project around cwd has been moved there,
// and if so brings its finished runs along. Unless it has, no run is read.
func (s *Store) FollowProject(cwd string) error {
	for _, dir := range foldersAround(cwd) {
		here, err := identify(dir)
		if err != nil {
			continue
		}
		for _, key := range here.keys() {
			if err := s.followKey(key, dir); err != nil {
				return fmt.Errorf("note that the project has moved to %s: %w", dir, err)
			}
		}
	}
	return nil
}

func (s *Store) followKey(key, dir string) error {
	names, err := readNames(s.Path("projects", key))
	for _, name := range names {
		link := s.Path("projects", key, name)
		old, linkErr := os.Readlink(link)
		if linkErr != nil || old == dir {
			continue
		}
		// A folder that cannot be looked at may still be the project.
		if there, statErr := identify(old); ignoreMissing(statErr) == nil && !slices.Contains(there.keys(), key) {
			err = errors.Join(err, s.moveRuns(link, old, dir))
		}
	}
	return err
}

// moveRuns moves the runs indexed under one path to another that matches them better.
// It removes link, which led to them, unless one has to wait.
func (s *Store) moveRuns(link, from, to string) error {
	// A second command must not see half of the runs, or find them locked.
	lock, err := OpenLocked(s.Path("projects.lock"), 0)
	if err != nil {
		return err
	}
	defer lock.Close()
	ids, err := s.indexed(from)
	if err != nil {
		return err
	}
	runs := slices.DeleteFunc(s.readable(ids), func(r *Run) bool {
		info := r.Info()
		before, _ := info.Identity.matchAt(from)
		after, _ := info.Identity.matchAt(to)
		return info.Project != from || after < Similar || after <= before
	})
	left := len(runs)
	runs = slices.DeleteFunc(runs, func(r *Run) bool { return r.Info().State.Live() })
	if err := s.addToIndex(to, runs); err != nil {
		return err
	}
	moved := map[string]bool{}
	for _, r := range runs {
		release, err := r.Lock()
		if err == nil {
			err = r.Update(func(info *Info) { info.moveTo(to) })
			release()
		}
		if err != nil && !errors.Is(err, ErrBusy) && !errors.Is(err, ErrNotFound) && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if err == nil {
			moved[r.ID] = true
			left--
		}
	}
	if err := s.dropFromIndex(from, func(id string) bool { return moved[id] }); err != nil || left > 0 {
		return err
	}
	return ignoreMissing(os.Remove(link))
}

// MoveTo records that the project of the caller's own live run is now at path.
func (r *Run) MoveTo(path string) error {
	return r.move(path, r.Info().Identity, r.Info().Adopted)
}

// Adopt makes the folder at path the project of a finished run, on the user's word.
func (r *Run) Adopt(path string) error {
	release, err := r.Lock()
	if err != nil {
		return err
	}
	defer release()
	info := r.Info()
	match, _ := info.Identity.matchAt(info.Project)
	switch {
	case info.Project == "":
		return fmt.Errorf("run %s had no project", r.ID)
	case path == info.Project && match != Different:
		return nil
	case info.State.Live():
		return fmt.Errorf("run %s is still running; wait for it, or end it with `glassroom kill %[1]s`", r.ID)
	case match == Same && !info.Adopted:
		return fmt.Errorf("the project of run %s is still at %s; leave out --here to use it, "+
			"or copy the changes with `glassroom diff %[1]s | git apply`", r.ID, info.Project)
	}
	id, err := identify(path)
	if err != nil {
		return err
	}
	return r.move(path, id, true)
}

func (r *Run) move(to string, id Identity, adopted bool) error {
	s, from := r.store, r.Info().Project
	if err := errors.Join(s.addToIndex(to, []*Run{r}), s.noteProject(id, to)); err != nil {
		return err
	}
	err := r.Update(func(info *Info) {
		info.moveTo(to)
		// A release that reads only format 1 would apply the changes at the old path.
		info.V, info.Identity, info.Adopted = infoVersion, id, adopted
	})
	if err != nil || from == to {
		return err
	}
	return s.dropFromIndex(from, func(id string) bool { return id == r.ID })
}

func (i *Info) moveTo(project string) {
	if i.MovedFrom = i.FirstProject(); i.MovedFrom == project {
		i.MovedFrom = ""
	}
	if subpath.Within(i.Folder, i.Project) {
		i.Folder = filepath.Join(project, strings.TrimPrefix(i.Folder, i.Project))
	}
	i.Project = project
}

// FirstProject is where the project was when the run began, and so in its record.
func (i Info) FirstProject() string { return cmp.Or(i.MovedFrom, i.Project) }

// addToIndex lists runs under a folder, among its own in order of starting.
func (s *Store) addToIndex(folder string, runs []*Run) error {
	if len(runs) == 0 {
		return nil
	}
	err := s.rewriteIndex(folder, func(ids []string) []string {
		started := map[string]time.Time{}
		for _, r := range slices.Concat(s.readable(ids), runs) {
			started[r.ID] = r.Info().Started
			ids = append(ids, r.ID)
		}
		slices.SortFunc(ids, func(a, b string) int { return cmp.Or(started[a].Compare(started[b]), cmp.Compare(a, b)) })
		return slices.Compact(ids)
	})
	noted := map[Identity]bool{}
	for _, r := range runs {
		if id := r.Info().Identity; err == nil && !noted[id] {
			noted[id] = true
			err = s.noteProject(id, folder)
		}
	}
	return err
}

func (s *Store) dropFromIndex(folder string, drop func(id string) bool) error {
	return s.rewriteIndex(folder, func(ids []string) []string { return slices.DeleteFunc(ids, drop) })
}

func (s *Store) rewriteIndex(folder string, change func(ids []string) []string) error {
	path := filepath.Join(s.folderIndex(folder), "runs")
	return withIndex(path, func(ids []string) error { return writeIndex(path, change(ids)) })
}
