package workspace

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

const (
	maxNewPacks  = 256
	maxLFSObject = 64 << 30
)

// hostObjects opens the project's own objects, which are trusted.
func (r *Repo) hostObjects() *gitfile.Store {
	if r.host == nil {
		r.host = r.opened.store(r.Abs(), r.hash)
	}
	return r.host
}

// objects returns the project's objects and, once verify has passed them, the run's.
func (r *Repo) objects() *gitfile.Graph {
	if r.graph == nil {
		r.graph = gitfile.NewGraph(r.hash, r.hostObjects())
		shallow, _ := r.view.readNow(r.path("shallow"), maxSmallFile)
		r.graph.Shallow = string(shallow)
	}
	return r.graph
}

// verify checks the new objects, and that refs and indexes name only what exists.
func (r *Repo) verify() {
	if r.Refused != "" {
		return
	}
	err := r.verifyObjects()
	if err == nil {
		r.objects().Stores = append(r.objects().Stores, r.made)
		_, err = r.reach(r.runRoots())
	}
	if err != nil {
		r.refuse(err.Error())
	}
}

// added returns the change that adds a file to the repository's objects, or nil.
func (r *Repo) added(rel string) *Change {
	if c := r.objectFiles[rel]; c != nil && c.Old.Kind == tree.None && c.New.Kind == tree.File {
		return c
	}
	return nil
}

func loosePath(id string) string { return "objects/" + id[:2] + "/" + id[2:] }

// verifyObjects finds the objects that may be added. None of the project's is replaced
// or deleted, and caches such as commit graphs and bitmaps, which git would
// believe, are left behind.
func (r *Repo) verifyObjects() error {
	r.made = &gitfile.Store{Hash: r.hash, Loose: func(id string) io.ReadCloser {
		if c := r.added(loosePath(id)); c != nil {
			if f, err := c.openNew(); err == nil {
				return f
			}
		}
		return nil
	}}
	for _, rel := range slices.Sorted(maps.Keys(r.objectFiles)) {
		c := r.added(rel)
		dir, name := subpath.Split(strings.TrimPrefix(rel, "objects/"))
		stem, isIndex := strings.CutSuffix(rel, ".idx")
		switch data := r.added(stem + ".pack"); {
		case c == nil:
		case len(dir) == 2 && r.hash.IsID(dir+name):
			f, err := c.openNew()
			if err != nil {
				return err
			}
			err = gitfile.VerifyLoose(f, dir+name, r.hash)
			if f.Close(); err != nil {
				return err
			}
		case gitfile.SHA256.IsID(name) && rel == gitfile.LFSPath(name):
			if err := verifyLFS(c, name); err != nil {
				return err
			}
		case dir == "pack" && isIndex && data != nil:
			if len(r.made.Packs) == maxNewPacks {
				return fmt.Errorf("it has over %d new packs; run `git gc` in the sandbox, with --continue", maxNewPacks)
			}
			idxFile, _ := c.openNew()
			dataFile, _ := data.openNew()
			pack, err := r.opened.pack(idxFile, dataFile, r.hash)
			if err == nil {
				err = pack.Verify()
			}
			if err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			files := []*Change{data, c}
			if promisor := r.added(stem + ".promisor"); promisor != nil && r.partial() {
				files = append(files, promisor)
			}
			r.made.Packs, r.packs = append(r.made.Packs, pack), append(r.packs, files)
		}
	}
	return nil
}

func verifyLFS(c *Change, sum string) error {
	f, err := c.openNew()
	if err != nil {
		return err
	}
	defer f.Close()
	hash := sha256.New()
	if _, err := io.Copy(hash, io.LimitReader(f, maxLFSObject)); err != nil || hex.EncodeToString(hash.Sum(nil)) != sum {
		return fmt.Errorf("the LFS object %s is forged, damaged or over %d GiB", sum, maxLFSObject>>30)
	}
	return nil
}

// partial reports whether the repository is a partial clone, which is allowed to lack trees and blobs.
func (r *Repo) partial() bool {
	return slices.ContainsFunc(r.config, func(s gitfile.Setting) bool { return s.Name == "promisor" || s.Name == "partialclone" })
}

// root is an object that something names. An empty kind is any.
type root struct{ id, kind string }

func (r *Repo) rootsOf(entries gitfile.Index) (roots []root) {
	for _, e := range entries {
		if !e.Intended() || r.graph.Has(e.Item().ID) {
			roots = appendItem(roots, e.Item())
		}
	}
	return roots
}

func appendItem(roots []root, item gitfile.Item) []root {
	switch item.Mode {
	case gitfile.ModeTree:
		return append(roots, root{item.ID, gitfile.Tree})
	case gitfile.ModeSubmodule:
		return roots
	}
	return append(roots, root{item.ID, gitfile.Blob})
}

// runRoots returns what the run's refs and indexes name.
func (r *Repo) runRoots() (roots []root) {
	for _, ref := range r.Refs {
		kind := ""
		if isCheckoutRef(ref.Name) || isBranch(ref.Name) || ref.Name == gitfile.Stash {
			kind = gitfile.Commit
		}
		for _, tip := range ref.tips {
			roots = append(roots, root{tip, kind})
		}
	}
	for _, c := range r.checkouts {
		for _, path := range c.index.paths {
			roots = append(roots, r.rootsOf(c.index.run.At(path))...)
		}
	}
	return roots
}

// reach walks from some objects down to those that the project has, and returns the ones that it lacks.
func (r *Repo) reach(pending []root) (lacking []string, err error) {
	seen, partial := map[root]bool{}, r.partial()
	for _, top := range pending {
		if top.kind != gitfile.Commit {
			continue
		}
		if object, err := r.graph.Read(top.id); err == nil && object.Kind != gitfile.Commit {
			return nil, fmt.Errorf("a branch does not name a commit, but %s", top.id)
		}
	}
	for len(pending) > 0 {
		next := pending[len(pending)-1]
		if pending = pending[:len(pending)-1]; seen[next] || r.hostObjects().Has(next.id) {
			continue
		}
		seen[next] = true
		if !r.graph.Has(next.id) && partial && next.kind != gitfile.Commit {
			continue
		}
		if lacking = append(lacking, next.id); next.kind == gitfile.Blob && r.graph.Has(next.id) {
			continue
		}
		named, err := r.namedBy(next)
		if err != nil {
			return nil, err
		}
		pending = append(pending, named...)
	}
	return lacking, nil
}

func (r *Repo) namedBy(from root) (named []root, err error) {
	object, err := r.graph.Read(from.id)
	switch {
	case err != nil:
	case from.kind != "" && object.Kind != from.kind:
		err = fmt.Errorf("object %s is not a proper %s", from.id, from.kind)
	case object.Kind == gitfile.Tag:
		named = []root{{id: strings.Join(object.Header("object"), " ")}}
	case object.Kind == gitfile.Commit:
		commit, err := r.graph.ParseCommit(from.id, object)
		if err != nil {
			return nil, err
		}
		named = []root{{commit.Tree, gitfile.Tree}}
		for _, parent := range commit.Parents {
			named = append(named, root{parent, gitfile.Commit})
		}
	case object.Kind == gitfile.Tree:
		var entries []gitfile.TreeEntry
		entries, err = object.Entries(r.hash)
		for _, e := range entries {
			named = appendItem(named, e.Item)
		}
	}
	return named, err
}
