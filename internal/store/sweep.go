package store

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// Sweep removes what interrupted commands left behind, and shortens the
// indexes to the runs that still exist.
func (s *Store) Sweep() error {
	return errors.Join(sweepEach(s.Path("trash"), RemoveTree), sweepEach(s.Path("runs"), s.sweepRun), s.sweepIndexes(),
		s.EmptyCacheTrash(context.Background()))
}

func (s *Store) sweepIndexes() error {
	folders := sweepEach(s.Path("folders"), func(index string) error {
		return errors.Join(sweepEach(filepath.Join(index, setUnapplied), s.sweepMarker),
			sweepEach(filepath.Join(index, setHomes), s.sweepMarker), s.sweepIndex(index))
	})
	return errors.Join(folders, sweepEach(s.Path("projects"), func(key string) error {
		err := sweepEach(key, s.sweepProject)
		_ = os.Remove(key) // if it is empty
		return err
	}))
}

func sweepEach(dir string, sweep func(path string) error) error {
	names, err := readNames(dir)
	errs := []error{err}
	for _, name := range names {
		errs = append(errs, sweep(filepath.Join(dir, name)))
	}
	return errors.Join(errs...)
}

// sweepRun removes the folder of a run that never began.
func (s *Store) sweepRun(path string) error {
	r := &Run{ID: filepath.Base(path), store: s}
	info, err := os.Lstat(path)
	if err != nil || !validID(r.ID) || time.Since(info.ModTime()) < time.Minute || r.began() || r.Alive() {
		return nil
	}
	return r.erase()
}

func (r *Run) began() bool { return exists(r.Path(infoFile)) || exists(r.LayerDir()) }

func (s *Store) sweepMarker(path string) error {
	if _, id, _ := strings.Cut(filepath.Base(path), "-"); exists(s.Path("runs", id)) {
		return nil
	}
	return ignoreMissing(os.Remove(path))
}

// sweepProject removes a link to a folder that has no runs.
func (s *Store) sweepProject(link string) error {
	if exists(s.Path("folders", filepath.Base(link))) {
		return nil
	}
	return ignoreMissing(os.Remove(link))
}

func (s *Store) sweepIndex(dir string) error {
	path := filepath.Join(dir, "runs")
	return withIndex(path, func(ids []string) error {
		if ids = slices.DeleteFunc(ids, func(id string) bool { return !exists(s.Path("runs", id)) }); len(ids) > 0 {
			return writeIndex(path, ids)
		}
		// A run that starts meanwhile makes these fail, rightly.
		for _, path := range []string{path, filepath.Join(dir, setUnapplied), filepath.Join(dir, setHomes), dir} {
			_ = os.Remove(path)
		}
		return nil
	})
}
