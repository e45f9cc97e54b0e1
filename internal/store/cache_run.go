package store

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
)

const (
	// cacheLayersDir, in a live run's folder, has a layer for each folder of the cache.
	cacheLayersDir = "cache"
	// mergesFile, in a run's folder, has a line for each merge that goes if the run is discarded:
	// the cache's id, its generation, and the merge's number.
	mergesFile = "cached"
)

// CacheFolder is the part of a project's cache that one tool keeps.
type CacheFolder struct {
	// Name is what the tool is known by, and can name a file.
	Name string
	// Only, if set, is the one entry of the folder that is kept.
	Only string
	// Joinable says that the files of two runs can be put together. Otherwise, of runs that overlap, the first to end wins.
	Joinable bool
}

// RunCache is a live run's use of its project's cache.
type RunCache struct {
	run     *Run
	id      string
	folders []CacheFolder
	trees   map[string]string // each folder's path
}

// OpenCache gives a run its project's cache as it is now, which stays so until Keep or Drop.
func (r *Run) OpenCache(folders []CacheFolder) (*RunCache, error) {
	project := r.Info().Project
	id, err := cacheID(project)
	if err != nil {
		return nil, err
	}
	u := &RunCache{run: r, id: id, folders: folders, trees: map[string]string{}}
	err = r.store.withCache(id, func(c *cache) error {
		user := cacheUser{Trees: map[string]string{}, Saw: c.Last}
		for _, folder := range folders {
			tree, err := c.treeOf(folder.Name)
			if err != nil {
				return err
			}
			user.Trees[folder.Name], u.trees[folder.Name] = tree.ID, c.treeDir(tree.ID)
		}
		c.Users[r.ID] = user
		return setLink(filepath.Join(c.dir, "project"), project)
	})
	return u, err
}

// Layer returns the tree of a folder, which must not be changed, and makes the layer that takes the run's changes to it.
func (u *RunCache) Layer(folder string) (tree, layer string, err error) {
	layer = u.layer(folder)
	return u.trees[folder], layer, errors.Join(os.MkdirAll(layer+"/upper", 0o755), os.Mkdir(layer+"/work", 0o700))
}

func (u *RunCache) layer(folder string) string {
	return filepath.Join(u.run.Path(cacheLayersDir), folder)
}

func (u *RunCache) wrote(folder CacheFolder) bool {
	upper := u.layer(folder.Name) + "/upper"
	return hasEntries(upper) && (folder.Only == "" || exists(upper+"/"+folder.Only))
}

// Kept is what came of Keep.
type Kept struct {
	// Tainted says that nothing was kept, since some of what the run saw has been dropped meanwhile.
	Tainted bool
	// Emptied are the folders that had to go for the cache to stay in its bound.
	Emptied []string
}

// Keep merges the run's layers into the cache, and holds that to limit bytes. The sandbox must be gone.
func (u *RunCache) Keep(limit int64) (kept Kept, err error) {
	err = u.close(func(c *cache, user cacheUser) error {
		var changed []CacheFolder
		for _, folder := range u.folders {
			// A tree that a live run sees is never changed, so the same tree has the same content.
			if u.wrote(folder) && (folder.Joinable || user.Trees[folder.Name] == c.Trees[folder.Name].ID) {
				changed = append(changed, folder)
			}
		}
		if kept.Tainted = user.Tainted && len(changed) > 0; kept.Tainted || len(changed) == 0 {
			return nil
		}
		if err := u.merge(c, user, changed); err != nil {
			return err
		}
		kept.Emptied = c.bound(limit)
		return nil
	})
	return kept, err
}

// Drop throws the run's layers away. The sandbox must be gone.
func (u *RunCache) Drop() error { return u.close(func(*cache, cacheUser) error { return nil }) }

func (u *RunCache) close(last func(*cache, cacheUser) error) error {
	err := u.run.store.withCache(u.id, func(c *cache) error {
		user, known := c.Users[u.run.ID]
		user.Tainted = user.Tainted || !known
		delete(c.Users, u.run.ID)
		return last(c, user)
	})
	return errors.Join(err, u.run.dropCacheLayers())
}

func (r *Run) dropCacheLayers() error { return r.store.trashCache(r.Path(cacheLayersDir)) }

func (u *RunCache) merge(c *cache, user cacheUser, folders []CacheFolder) error {
	c.Last++
	merge := cacheMerge{Number: c.Last, Grown: map[string]int64{}}
	// This comes first, so that the cache never has what a discard would not find.
	if err := u.run.addMerges(fmt.Sprintln(u.id, c.Generation, merge.Number)); err != nil {
		return err
	}
	for _, folder := range folders {
		m := treeMerge{upper: u.layer(folder.Name) + "/upper", only: folder.Only, undo: filepath.Join(c.undoDir(merge.Number), folder.Name)}
		if seen := user.Trees[folder.Name]; seen != c.Trees[folder.Name].ID {
			m.seen = c.treeDir(seen)
		}
		tree, err := c.treeToChange(folder.Name)
		if err != nil {
			return err
		}
		if err := m.into(c.treeDir(tree.ID)); err != nil {
			return fmt.Errorf("merge the cache of %s: %w", folder.Name, err)
		}
		tree.Size += m.added - m.displaced
		c.Trees[folder.Name], merge.Grown[folder.Name] = tree, m.added-m.displaced
		merge.Displaced += m.displaced
	}
	c.Merges = append(c.Merges, merge)
	return nil
}

func (r *Run) addMerges(lines string) error {
	had, err := os.ReadFile(r.Path(mergesFile))
	if ignoreMissing(err) != nil {
		return err
	}
	return WriteFile(r.Path(mergesFile), append(had, lines...))
}

// inheritMerges is for a run that has taken over the changes of another. To discard it is to discard both.
func (r *Run) inheritMerges(id string) error {
	earlier := &Run{ID: id, store: r.store}
	lines, err := os.ReadFile(earlier.Path(mergesFile))
	if err != nil {
		return ignoreMissing(err)
	}
	if info, err := earlier.readFile(); err == nil && info.Changes.State != Continued {
		return nil // it had no changes to hand over
	}
	return r.addMerges(string(lines))
}

// DropCached takes what a run added out of its project's cache, with all that later runs have added.
func (r *Run) DropCached() error {
	lines, err := os.ReadFile(r.Path(mergesFile))
	if err != nil {
		return ignoreMissing(err)
	}
	for line := range strings.Lines(string(lines)) {
		var id, generation string
		var number int64
		if _, err := fmt.Sscan(line, &id, &generation, &number); err != nil || !validName(id) || !exists(r.store.Path(cachesDir, id)) {
			continue
		}
		err := r.store.withCache(id, func(c *cache) error {
			if c.Generation == generation {
				c.takeBack(number)
			}
			return nil
		})
		if err != nil {
			return fmt.Errorf("drop what run %s added to the cache: %w", r.ID, err)
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = r.store.EmptyCacheTrash(ctx) // it is out of reach already, and the next run or prune takes up the rest
	return ignoreMissing(os.Remove(r.Path(mergesFile)))
}

// HasCached reports whether the run has added to a cache, and has not been discarded.
func (r *Run) HasCached() bool { return exists(r.Path(mergesFile)) }

// updateCache follows a change to run.json.
func (r *Run) updateCache(before, info Info) (err error) {
	switch {
	case info.Continues != before.Continues:
		err = r.inheritMerges(info.Continues)
	case info.Evidence, info.Changes.State == Discarded:
		err = r.DropCached()
	}
	if info.State == Crashed {
		err = errors.Join(err, r.dropCacheLayers())
	}
	return err
}
