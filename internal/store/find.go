package store

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// Get reads the run with exactly this id.
func (s *Store) Get(id string) (*Run, error) {
	if !validID(id) {
		return nil, fmt.Errorf("%w: %.120q", ErrNotFound, id)
	}
	r := &Run{ID: id, store: s}
	if err := r.Reload(); err != nil {
		return nil, err
	}
	return r, nil
}

// Resolve reads the run that ref names: an id, a name or the start of one id.
// An empty ref means the newest run of the folder cwd. If a project has moved
// to cwd, its runs follow first.
func (s *Store) Resolve(ref, cwd string) (*Run, error) {
	if cwd != "" {
		// On a full disk, a run that is named must still be found, to discard it.
		if err := s.FollowProject(cwd); err != nil && ref == "" {
			return nil, err
		}
	}
	if ref == "" {
		return s.Newest(cwd, nil)
	}
	r, err := s.Locate(ref)
	if err != nil {
		return nil, err
	}
	return s.Get(r.ID)
}

// Locate finds the run that ref names without reading it, so that a damaged
// one can be removed.
func (s *Store) Locate(ref string) (*Run, error) {
	var found []string
	if validID(ref) && exists(s.Path("runs", ref)) {
		found = []string{ref}
	} else if validName(ref) {
		if id, ok := s.named(ref); ok && exists(s.Path("runs", id)) {
			return &Run{ID: id, store: s}, nil
		}
		ids, err := s.ids("runs")
		if err != nil {
			return nil, err
		}
		found = slices.DeleteFunc(ids, func(id string) bool { return !strings.HasPrefix(id, ref) })
	}
	switch len(found) {
	case 0:
		return nil, fmt.Errorf("%w: %.120q; `glassroom ls` lists them", ErrNotFound, ref)
	case 1:
		return &Run{ID: found[0], store: s}, nil
	}
	return nil, fmt.Errorf("%d runs start with %q, such as %s and %s; give more of the id", len(found), ref, found[0], found[1])
}

func (s *Store) ids(dir string) ([]string, error) {
	names, err := readNames(s.Path(dir))
	return slices.DeleteFunc(names, func(name string) bool { return !validID(name) }), err
}

// Newest returns the newest run that was started in cwd, or whose project
// contains cwd, and that want accepts. A nil want accepts any.
func (s *Store) Newest(cwd string, want func(*Run) bool) (*Run, error) {
	folders := foldersAround(cwd)
	cwd = folders[0]
	var newest *Run
	for _, dir := range folders {
		r, err := s.newestIn(dir, func(r *Run) bool {
			info := r.Info()
			return (info.Folder == cwd || info.Project == dir) && (want == nil || want(r))
		})
		if err != nil {
			return nil, err
		}
		if r != nil && (newest == nil || r.Info().Started.After(newest.Info().Started)) {
			newest = r
		}
	}
	if newest == nil {
		return nil, fmt.Errorf("%w in %s; name one from `glassroom ls`", ErrNotFound, cwd)
	}
	return newest, nil
}

// foldersAround returns cwd, without links, and the folders above it that could be its project.
func foldersAround(cwd string) (folders []string) {
	if resolved, err := filepath.EvalSymlinks(cwd); err == nil {
		cwd = resolved
	}
	for dir := cwd; ; dir = filepath.Dir(dir) {
		folders = append(folders, dir)
		// A repository inside another project is a project of its own.
		if dir == filepath.Dir(dir) || exists(filepath.Join(dir, ".git")) {
			return folders
		}
	}
}

func (s *Store) newestIn(folder string, want func(*Run) bool) (*Run, error) {
	ids, err := s.indexed(folder)
	if err != nil {
		return nil, err
	}
	for _, id := range slices.Backward(ids) {
		r, err := s.Get(id)
		switch {
		case errors.Is(err, ErrNotFound):
		case err != nil:
			return nil, err
		case want(r):
			return r, nil
		}
	}
	return nil, nil
}

// readable reads those of the runs that exist and can be read.
func (s *Store) readable(ids []string) (runs []*Run) {
	for _, id := range ids {
		if r, err := s.Get(id); err == nil {
			runs = append(runs, r)
		}
	}
	return runs
}

// List reads every run, newest first. Runs that cannot be read are left out
// and reported in the error.
func (s *Store) List() ([]*Run, error) { return s.list("runs") }

func (s *Store) list(dir string) ([]*Run, error) {
	ids, err := s.ids(dir)
	runs := make([]*Run, 0, len(ids))
	for _, id := range ids {
		if r, getErr := s.Get(id); getErr == nil {
			runs = append(runs, r)
		} else if !errors.Is(getErr, ErrNotFound) {
			err = errors.Join(err, getErr)
		}
	}
	slices.SortFunc(runs, func(a, b *Run) int { return b.info.Started.Compare(a.info.Started) })
	return runs, err
}

// Live returns the runs that are running or suspended, newest first.
func (s *Store) Live() ([]*Run, error) {
	runs, err := s.list("live")
	return slices.DeleteFunc(runs, func(r *Run) bool { return !r.info.State.Live() }), err
}

// Recover closes each run that a dead process left open, after cleanUp has
// dealt with what it left. No two processes clean up one run. If cleanUp fails, the run
// is offered again next time.
func (s *Store) Recover(cleanUp func(*Run) error) error {
	ids, err := s.ids("live")
	for _, id := range ids {
		if r := (&Run{ID: id, store: s}); !r.isOurs() && !r.Alive() {
			err = errors.Join(err, r.recover(cleanUp))
		}
	}
	return err
}

func (r *Run) recover(cleanUp func(*Run) error) error {
	if !r.began() {
		return r.erase()
	}
	release, err := r.Lock()
	if errors.Is(err, ErrBusy) {
		return nil
	}
	if err != nil {
		return err
	}
	defer release()
	if !exists(r.liveMarker()) {
		return nil
	}
	if err := cleanUp(r); err != nil {
		return fmt.Errorf("clean up after run %s: %w", r.ID, err)
	}
	return r.Finish(nil)
}
