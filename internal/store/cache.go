package store

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/base/errclass"
	"github.com/glassroom-sandbox/glassroom/internal/base/filelock"
)

// A project's cache has a tree for each tool's folder. No sandbox writes a tree: a run
// has a layer over each, which is merged when the run has ended. A tree that a
// live run sees is never changed, but replaced by a copy made of hard links.
//
//	caches/ID/cache.json         a cacheState
//	caches/ID/project            a symbolic link whose text is where the project last was
//	caches/ID/trees/TREE/        a tree
//	caches/ID/undo/MERGE/FOLDER  what takes a merge back
//	cache-trash/                 what waits to be deleted, so that no run has to
const (
	cachesDir    = "caches"
	cacheTrash   = "cache-trash"
	cacheFile    = "cache.json"
	cacheVersion = 1
	// maxMerges bounds the merges that can be taken back without dropping all.
	maxMerges = 200
)

type cacheState struct {
	V int `json:"v"`
	// Generation is new whenever the cache has been emptied.
	Generation string `json:"generation"`
	// Changing is set while trees are changed. One who finds it set empties the cache.
	Changing bool `json:"changing,omitempty"`
	// Trees is keyed by folder.
	Trees map[string]cacheTree `json:"trees"`
	// Last is the number of the newest merge, and Settled that of the newest which can no longer be taken back.
	Last    int64 `json:"last"`
	Settled int64 `json:"settled"`
	// Merges can be taken back. The oldest is first.
	Merges []cacheMerge `json:"merges,omitempty"`
	// Users is keyed by the id of a live run.
	Users map[string]cacheUser `json:"users"`
}

type cacheTree struct {
	ID   string `json:"id"`
	Size int64  `json:"size"`
}

type cacheMerge struct {
	Number int64 `json:"number"`
	// Grown is what each folder that it changed gained, and Displaced the size of what it replaced or deleted.
	Grown     map[string]int64 `json:"grown"`
	Displaced int64            `json:"displaced"`
}

type cacheUser struct {
	// Trees has the id of the tree that the run sees of each folder.
	Trees map[string]string `json:"trees"`
	// Saw is cacheState.Last at the run's start. Tainted says that something which it sees has since been dropped.
	Saw     int64 `json:"saw"`
	Tainted bool  `json:"tainted,omitempty"`
}

// undoSize is the size of what is kept to take merges back.
func (s *cacheState) undoSize() (size int64) {
	for _, merge := range s.Merges {
		size += merge.Displaced
	}
	return size
}

func (s *cacheState) size() int64 {
	size := s.undoSize()
	for _, tree := range s.Trees {
		size += tree.Size
	}
	return size
}

// inUse reports whether a live run sees a tree.
func (s *cacheState) inUse(folder, tree string) bool {
	for _, user := range s.Users {
		if user.Trees[folder] == tree {
			return true
		}
	}
	return false
}

// taint marks the live runs that saw a merge, since what they add may follow from it.
func (s *cacheState) taint(merge int64) {
	for id, user := range s.Users {
		user.Tainted = user.Tainted || user.Saw >= merge
		s.Users[id] = user
	}
}

// empty drops everything. Live runs keep the trees that they see.
func (s *cacheState) empty() {
	s.taint(0)
	s.V, s.Generation, s.Changing, s.Trees, s.Merges = cacheVersion, rand.Text(), false, map[string]cacheTree{}, nil
}

// cacheID names the cache of the folder at path. A copy of it gets another, as does a new folder or repository in its place.
func cacheID(path string) (string, error) {
	id, err := identify(path)
	if err != nil {
		return "", err
	}
	key := fmt.Sprint(id.Inode, id.Born, id.GitMark)
	if id.Born == 0 {
		if id.GitMark == 0 {
			return "", errclass.Unsupported("the file system of %s keeps no birth times, so a later folder at that path could get its cache; "+
				"use a git repository on another file system, or pass --cache=false", path)
		}
		key += path
	}
	sum := sha256.Sum256([]byte(key))
	return fmt.Sprintf("%x", sum[:12]), nil
}

// cache is a project's cache, locked.
type cache struct {
	cacheState
	store *Store
	dir   string
	lock  *filelock.File
}

// readCache returns the zero state for a cache that is missing or damaged.
func readCache(dir string) (state cacheState, err error) {
	data, err := os.ReadFile(filepath.Join(dir, cacheFile))
	if err != nil {
		return state, ignoreMissing(err)
	}
	err = json.Unmarshal(data, &state)
	if state.V > cacheVersion {
		return cacheState{}, fmt.Errorf("the cache %s is stored in format %d, and this glassroom reads format %d; upgrade glassroom",
			dir, state.V, cacheVersion)
	}
	if err != nil || state.V != cacheVersion || state.Trees == nil || state.Users == nil {
		return cacheState{}, nil
	}
	return state, nil
}

// withCache locks a cache, making it if need be, while change works on it. A change that fails half done empties the cache.
func (s *Store) withCache(id string, change func(*cache) error) (err error) {
	c := &cache{store: s, dir: s.Path(cachesDir, id)}
	if c.lock, err = OpenLocked(filepath.Join(c.dir, lockFile), 0); err != nil {
		return err
	}
	defer c.lock.Close()
	if c.cacheState, err = readCache(c.dir); err != nil {
		return err
	}
	if c.V == 0 {
		c.Users = map[string]cacheUser{}
	}
	maps.DeleteFunc(c.Users, func(id string, _ cacheUser) bool { return !(&Run{ID: id, store: s}).Alive() })
	if c.V == 0 || c.Changing {
		c.empty()
	}
	if err = change(c); err != nil && c.Changing {
		c.empty()
	}
	if len(c.Trees)+len(c.Users) == 0 {
		return errors.Join(err, s.trashCache(c.dir))
	}
	c.Changing = false
	if saveErr := c.save(); saveErr != nil {
		return errors.Join(err, saveErr)
	}
	return errors.Join(err, c.trashUnused())
}

func (c *cache) save() error {
	data, _ := json.Marshal(c.cacheState) // strings and numbers always marshal
	return WriteFile(filepath.Join(c.dir, cacheFile), append(data, '\n'))
}

func (c *cache) treeDir(id string) string { return filepath.Join(c.dir, "trees", id) }

func (c *cache) undoDir(merge int64) string {
	return filepath.Join(c.dir, "undo", strconv.FormatInt(merge, 10))
}

// trashUnused clears away the trees and the means to undo that the state no longer names.
func (c *cache) trashUnused() error {
	used := map[string]bool{}
	for _, tree := range c.Trees {
		used[c.treeDir(tree.ID)] = true
	}
	for _, user := range c.Users {
		for _, id := range user.Trees {
			used[c.treeDir(id)] = true
		}
	}
	for _, merge := range c.Merges {
		used[c.undoDir(merge.Number)] = true
	}
	trash := func(path string) error {
		if used[path] {
			return nil
		}
		return c.store.trashCache(path)
	}
	return errors.Join(sweepEach(filepath.Join(c.dir, "trees"), trash), sweepEach(filepath.Join(c.dir, "undo"), trash))
}

// trashCache moves a part of a cache out of every run's reach. A missing one is no error.
func (s *Store) trashCache(path string) error {
	if !exists(path) {
		return nil
	}
	if withParent(s.Path(cacheTrash, rand.Text()), func(trash string) error { return os.Rename(path, trash) }) != nil {
		return RemoveTree(path) // a full disk may have no room for the name
	}
	return nil
}

// EmptyCacheTrash deletes what has been dropped from caches, until ctx ends. A later call takes up the rest.
func (s *Store) EmptyCacheTrash(ctx context.Context) error {
	err := sweepEach(s.Path(cacheTrash), func(path string) error {
		lock, err := filelock.Try(path, os.O_RDONLY)
		if errors.Is(err, filelock.ErrBusy) || errors.Is(err, fs.ErrNotExist) {
			return nil // another process is at it
		} else if err != nil {
			return err
		}
		defer lock.Close()
		return removeTreeUntil(ctx, path)
	})
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// treeOf returns a folder's tree, which is made if there is none.
func (c *cache) treeOf(folder string) (cacheTree, error) {
	tree, known := c.Trees[folder]
	if known && exists(c.treeDir(tree.ID)) {
		return tree, nil
	}
	if known { // it was deleted by hand
		c.settle(len(c.Merges))
	}
	tree = cacheTree{ID: folder + "-" + newID()}
	err := withParent(c.treeDir(tree.ID), func(dir string) error { return os.Mkdir(dir, 0o755) })
	if err == nil {
		c.Trees[folder] = tree
	}
	return tree, err
}

// treeToChange returns a folder's tree, having replaced it by a copy if a live run sees it.
func (c *cache) treeToChange(folder string) (cacheTree, error) {
	tree, err := c.treeOf(folder)
	if err == nil && c.inUse(folder, tree.ID) {
		seen := tree.ID
		tree.ID = folder + "-" + newID()
		if err = linkTree(c.treeDir(seen), c.treeDir(tree.ID)); err == nil {
			c.Trees[folder] = tree
		}
	}
	if err != nil || c.Changing {
		return tree, err
	}
	c.Changing = true
	return tree, c.save()
}

// settle gives up the means to take back the oldest n merges.
func (c *cache) settle(n int) {
	if n > 0 {
		c.Settled, c.Merges = c.Merges[n-1].Number, c.Merges[n:]
	}
}

// bound brings the cache under limit, and returns the folders that it had to empty, largest first.
func (c *cache) bound(limit int64) (emptied []string) {
	for len(c.Merges) > 0 && (len(c.Merges) > maxMerges || c.undoSize() > limit/4 || c.size() > limit) {
		c.settle(1)
	}
	// A tool's files depend on each other, so its folder goes as a whole.
	for c.size() > limit {
		largest := slices.MaxFunc(slices.Sorted(maps.Keys(c.Trees)), func(a, b string) int {
			return cmp.Compare(c.Trees[a].Size, c.Trees[b].Size)
		})
		delete(c.Trees, largest)
		emptied = append(emptied, largest)
	}
	return emptied
}

// takeBack drops what a merge added, and all merges since, which may have been built on it.
func (c *cache) takeBack(number int64) {
	first := slices.IndexFunc(c.Merges, func(merge cacheMerge) bool { return merge.Number == number })
	if first < 0 && number > c.Settled {
		return // it went with an earlier one
	}
	if first < 0 || c.undoSince(first) != nil {
		c.empty()
	}
	c.taint(number)
}

func (c *cache) undoSince(first int) error {
	for _, merge := range slices.Backward(c.Merges[first:]) {
		for folder, grown := range merge.Grown {
			if !exists(c.treeDir(c.Trees[folder].ID)) {
				return fs.ErrNotExist
			}
			tree, err := c.treeToChange(folder)
			if err != nil {
				return err
			}
			if err := undoMerge(c.treeDir(tree.ID), filepath.Join(c.undoDir(merge.Number), folder)); err != nil {
				return err
			}
			tree.Size -= grown
			c.Trees[folder] = tree
		}
	}
	c.Merges = c.Merges[:first]
	return nil
}

// lastUsed is when a run last began or ended with the cache in dir.
func lastUsed(dir string) time.Time {
	info, err := os.Stat(filepath.Join(dir, cacheFile))
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}
