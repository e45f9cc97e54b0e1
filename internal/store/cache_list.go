package store

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// CacheLife is how long a cache is kept that no run uses.
const CacheLife = 30 * 24 * time.Hour

// CacheInfo describes a project's cache.
type CacheInfo struct {
	id string
	// Project is where the project was when a run last used the cache.
	Project string
	Size    int64
	Used    time.Time
	inUse   bool
}

// Caches lists the caches by their projects. With an error, it still has those that could be read.
func (s *Store) Caches() (caches []CacheInfo, err error) {
	err = sweepEach(s.Path(cachesDir), func(dir string) error {
		state, err := readCache(dir)
		if err != nil {
			return err
		}
		info := CacheInfo{id: filepath.Base(dir), Size: state.size(), Used: lastUsed(dir)}
		info.Project, _ = os.Readlink(filepath.Join(dir, "project")) // none, if its first run has only just begun
		for id := range state.Users {
			info.inUse = info.inUse || (&Run{ID: id, store: s}).Alive()
		}
		caches = append(caches, info)
		return nil
	})
	slices.SortStableFunc(caches, func(a, b CacheInfo) int { return strings.Compare(a.Project, b.Project) })
	return caches, err
}

// RemoveCache empties the cache of the project that is, or was, at or around a path.
// A live run keeps what it sees, and adds nothing.
func (s *Store) RemoveCache(path string) error {
	path, err := filepath.Abs(path)
	if err != nil {
		return err
	}
	caches, listErr := s.Caches()
	folders := foldersAround(path)
	if !exists(path) { // a typing mistake must not empty the cache of the project around it
		folders = folders[:1]
	}
	for _, dir := range folders {
		id, _ := cacheID(dir) // a project that is gone is known by its path
		found := slices.DeleteFunc(slices.Clone(caches), func(c CacheInfo) bool { return c.id != id && c.Project != dir })
		if len(found) == 0 {
			continue
		}
		for _, info := range found {
			err = errors.Join(err, s.withCache(info.id, func(c *cache) error { c.empty(); return nil }))
		}
		return errors.Join(err, s.EmptyCacheTrash(context.Background()))
	}
	return errors.Join(listErr, fmt.Errorf("there is no cache of a project at %s; `glassroom ls --homes` lists them", path))
}

// StaleCaches lists the caches that no run has used for CacheLife, and those whose project is no longer where it was.
func (s *Store) StaleCaches() ([]CacheInfo, error) {
	caches, err := s.Caches()
	return slices.DeleteFunc(caches, func(c CacheInfo) bool {
		id, _ := cacheID(c.Project)
		return c.inUse || id == c.id && time.Since(c.Used) < CacheLife
	}), err
}

// RemoveStaleCache empties a cache, unless a run has used it since it was listed.
func (s *Store) RemoveStaleCache(info CacheInfo) error {
	return s.withCache(info.id, func(c *cache) error {
		if len(c.Users) == 0 && lastUsed(c.dir).Equal(info.Used) {
			c.empty()
		}
		return nil
	})
}

// ExpireCaches empties the caches that no run has used for CacheLife. It reads no other.
func (s *Store) ExpireCaches() error {
	return sweepEach(s.Path(cachesDir), func(dir string) error {
		if used := lastUsed(dir); !used.IsZero() && time.Since(used) > CacheLife {
			return s.RemoveStaleCache(CacheInfo{id: filepath.Base(dir), Used: used})
		}
		return nil
	})
}
