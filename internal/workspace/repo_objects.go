package workspace

import (
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

const (
	maxListedCommits = 20
	maxAlternates    = 8
	maxNewPacks      = 256
	// maxAncestry bounds the commits read, over all refs, to tell a
	// fast-forward from a rewrite.
	maxAncestry = 200_000
)

// hostObjects opens the project's own objects, which are trusted.
func (r *Repo) hostObjects() *gitfile.Store {
	if r.host != nil {
		return r.host
	}
	dirs := []string{r.Abs() + "/objects"}
	r.host = &gitfile.Store{Hash: r.hash, Loose: func(id string) io.ReadCloser {
		for _, dir := range dirs {
			if f := openIn(dir, id[:2]+"/"+id[2:]); f != nil {
				return f
			}
		}
		return nil
	}}
	for i := 0; i < min(len(dirs), maxAlternates); i++ {
		dirs[i], _ = follow(dirs[i], os.Readlink)
		for line := range strings.Lines(string(readIn(dirs[i], "info/alternates", maxSmallFile))) {
			dirs = append(dirs, under(dirs[i], strings.TrimSpace(line)))
		}
		entries, _ := os.ReadDir(dirs[i] + "/pack")
		for _, entry := range entries {
			if stem, ok := strings.CutSuffix(entry.Name(), ".idx"); ok {
				if pack, err := r.openPack(openIn(dirs[i], "pack/"+stem+".idx"), openIn(dirs[i], "pack/"+stem+".pack")); err == nil {
					r.host.Packs = append(r.host.Packs, pack)
				}
			}
		}
	}
	return r.host
}

func openIn(dir, path string) *os.File {
	t, err := tree.Open(dir)
	if err != nil {
		return nil
	}
	defer t.Close()
	f, _ := t.Open(path)
	return f
}

// openPack takes over two files, either of which may be nil.
func (r *Repo) openPack(idx, data *os.File) (*gitfile.Pack, error) {
	r.opened = append(r.opened, idx, data)
	idxInfo, err1 := idx.Stat()
	dataInfo, err2 := data.Stat()
	if err := errors.Join(err1, err2); err != nil {
		return nil, err
	}
	return gitfile.OpenPack(io.NewSectionReader(idx, 0, idxInfo.Size()), io.NewSectionReader(data, 0, dataInfo.Size()), r.hash)
}

// verify checks the new objects, and that refs and index name only what exists.
func (r *Repo) verify() {
	err := r.verifyObjects()
	if err == nil {
		err = r.verifyHistory()
	}
	if err != nil {
		r.refuse(err.Error())
	}
	budget := maxAncestry
	for _, ref := range r.Refs {
		if r.Refused == "" && r.hash.IsID(ref.New) {
			r.describe(ref, &budget)
		}
		if ref.repacked {
			r.settleRepacked(ref)
		}
		// Both have fetched, and the run got more.
		if r.state != nil && isRemote(ref.Name) && r.Refused == "" && r.hash.IsID(ref.New) && !ref.Rewritten {
			ref.Conflict = ""
		}
	}
}

// verifyObjects chooses the objects to add. None of the project's is replaced
// or deleted, and caches such as commit graphs and bitmaps, which git would
// believe, are left behind.
func (r *Repo) verifyObjects() error {
	added := func(rel string) *Change {
		if c := r.objects[rel]; c != nil && c.Old.Kind == tree.None && c.New.Kind == tree.File {
			return c
		}
		return nil
	}
	r.made = &gitfile.Store{Hash: r.hash, Loose: func(id string) io.ReadCloser {
		if c := added("objects/" + id[:2] + "/" + id[2:]); c != nil {
			if f, err := c.openNew(); err == nil {
				return f
			}
		}
		return nil
	}}
	for _, rel := range slices.Sorted(maps.Keys(r.objects)) {
		c := added(rel)
		dir, name := tree.Split(strings.TrimPrefix(rel, "objects/"))
		stem, isIndex := strings.CutSuffix(rel, ".idx")
		switch data := added(stem + ".pack"); {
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
			r.newObjects = append(r.newObjects, c)
		case dir == "pack" && isIndex && data != nil:
			if len(r.made.Packs) == maxNewPacks {
				return fmt.Errorf("it has over %d new packs; run `git gc` in the sandbox, with --continue", maxNewPacks)
			}
			idxFile, _ := c.openNew()
			dataFile, _ := data.openNew()
			pack, err := r.openPack(idxFile, dataFile)
			if err == nil {
				err = pack.Verify()
			}
			if err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			r.made.Packs, r.newObjects = append(r.made.Packs, pack), append(r.newObjects, data, c)
			if promisor := added(stem + ".promisor"); promisor != nil && r.partial() {
				r.newObjects = append(r.newObjects, promisor)
			}
		}
	}
	return nil
}

// partial reports whether the repository is a partial clone, which is allowed
// to lack trees and blobs.
func (r *Repo) partial() bool {
	data, _ := r.view.project.Read(r.path("config"), maxSmallFile)
	if r.New {
		data, _ = r.view.readNow(r.path("config"), maxSmallFile)
	}
	config, _ := gitfile.ParseConfig(data)
	return slices.ContainsFunc(config, func(s gitfile.Setting) bool { return s.Name == "promisor" || s.Name == "partialclone" })
}

func (r *Repo) read(id string) (gitfile.Object, error) {
	if r.made.Has(id) {
		return r.made.Read(id)
	}
	return r.hostObjects().Read(id)
}

// verifyHistory walks from the new refs and index entries down to objects that
// the project has.
func (r *Repo) verifyHistory() error {
	type need struct{ id, kind string } // an empty kind is any
	var pending []need
	seen := map[need]bool{}
	want := func(kind string, ids ...string) {
		for _, id := range ids {
			if n := (need{id, kind}); !seen[n] {
				seen[n], pending = true, append(pending, n)
			}
		}
	}
	wantEntry := func(id string, mode uint32) {
		if mode == gitfile.ModeTree {
			want(gitfile.Tree, id)
		} else if mode != gitfile.ModeSubmodule {
			want(gitfile.Blob, id)
		}
	}
	for _, ref := range r.Refs {
		switch {
		case !r.hash.IsID(ref.New):
		case isHead(ref.Name) || strings.HasPrefix(ref.Name, "refs/heads/"):
			if object, err := r.read(ref.New); err == nil && object.Kind != gitfile.Commit {
				return fmt.Errorf("%s does not name a commit", ref.Name)
			}
			want(gitfile.Commit, ref.New)
		default:
			want("", ref.New)
		}
	}
	for _, m := range r.merged {
		for _, e := range m.taken {
			if !e.Intended() {
				wantEntry(hex.EncodeToString([]byte(e.ID)), e.Mode)
			}
		}
	}
	shallow, _ := r.view.readNow(r.path("shallow"), maxSmallFile)
	for partial := r.partial(); len(pending) > 0; {
		next := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		made := r.made.Has(next.id)
		if made && next.kind == gitfile.Blob || r.hostObjects().Has(next.id) || !made && partial && next.kind != gitfile.Commit {
			continue
		}
		object, err := r.made.Read(next.id)
		if err != nil {
			return err
		}
		switch trees := object.Header("tree"); {
		case next.kind != "" && object.Kind != next.kind, object.Kind == gitfile.Commit && len(trees) != 1:
			return fmt.Errorf("object %s is not a proper %s", next.id, next.kind)
		case object.Kind == gitfile.Commit:
			if want(gitfile.Tree, trees...); !strings.Contains(string(shallow), next.id) {
				want(gitfile.Commit, object.Header("parent")...)
			}
		case object.Kind == gitfile.Tag:
			want("", object.Header("object")...)
		case object.Kind == gitfile.Tree:
			entries, err := object.Entries(r.hash)
			if err != nil {
				return err
			}
			for _, e := range entries {
				wantEntry(e.ID, e.Mode)
			}
		}
	}
	return nil
}

// describe lists a ref's new commits, and finds out whether it loses any.
func (r *Repo) describe(ref *Ref, budget *int) {
	ref.Rewritten = r.hash.IsID(ref.Old)
	seen := map[string]bool{ref.New: true}
	for queue := []string{ref.New}; len(queue) > 0; queue = queue[1:] {
		id := queue[0]
		if id == ref.Old {
			ref.Rewritten = false
			continue
		}
		isNew := !r.hostObjects().Has(id)
		if !isNew && !ref.Rewritten {
			continue
		}
		object, err := r.read(id)
		if err != nil || object.Kind != gitfile.Commit {
			continue
		}
		if isNew {
			if ref.Count++; ref.Count <= maxListedCommits {
				ref.Commits = append(ref.Commits, Commit{id, object.Subject()})
			}
		}
		for _, parent := range object.Header("parent") {
			if !seen[parent] && (*budget > 0 || parent == ref.Old) {
				seen[parent], queue = true, append(queue, parent)
				*budget--
			}
		}
	}
}
