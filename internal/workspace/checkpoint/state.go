// Package checkpoint keeps earlier states of a run's layer, and puts the layer back into one. It runs on the host.
//
// A State is the layer as data: its entries, and the bases of their paths. Content is in objects, one for each
// version of a file, which states share. Whatever changes a layer here is worked out on states, and
// then written as their difference. A layer is hostile input, and is read and written without following links.
package checkpoint

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/journal"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/risk"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// Place is a path in a root.
type Place = journal.Place

// Entry is a file, link, folder or whiteout of a layer.
type Entry struct {
	Kind     tree.Kind
	Mode     uint32
	UID, GID uint32
	Size     int64
	Target   string
	MTime    int64       // not of a folder
	Marks    layer.Marks // of a folder
	// Object has a file's content, and Origin is the path of its layer.Origin.
	Object uint64
	Origin string
}

// Base is a layer.Base. Its content, if that is kept, is Target or starts at Offset of Object.
type Base struct {
	Mode         uint32
	Size         int64
	Inode        uint64
	MTime, CTime int64
	Object       uint64
	Offset       int64
	Target       string
}

// State is all that a layer has at one moment.
type State struct {
	Entries map[Place]Entry
	Bases   map[Place]Base
}

func newState() State { return State{map[Place]Entry{}, map[Place]Base{}} }

func (s State) clone() State {
	c := newState()
	maps.Copy(c.Entries, s.Entries)
	maps.Copy(c.Bases, s.Bases)
	return c
}

func (s State) equal(other State) bool {
	return maps.Equal(s.Entries, other.Entries) && maps.Equal(s.Bases, other.Bases)
}

func parentOf(p Place) Place { return Place{Root: p.Root, Path: subpath.Parent(p.Path)} }

// above lists the folders above a place, from the top of its root down.
func above(p Place) (folders []Place) {
	for p.Path != "" {
		p = parentOf(p)
		folders = append(folders, p)
	}
	slices.Reverse(folders)
	return folders
}

// sorted has each folder before what is in it.
func sorted[V any](places map[Place]V) []Place {
	return slices.SortedFunc(maps.Keys(places), func(a, b Place) int { return cmp.Or(a.Root-b.Root, strings.Compare(a.Path, b.Path)) })
}

// covers reports whether a folder above keeps the project's entry at a place from showing.
func (s State) covers(p Place) bool {
	for name := ""; p.Path != ""; {
		_, name = subpath.Split(p.Path)
		p = parentOf(p)
		if e, has := s.Entries[p]; has && (e.Kind != tree.Dir || e.Marks.Opaque || e.Marks.OwnsGit && layer.IsGitState(name)) {
			return true
		}
	}
	return false
}

// InGit reports whether a place is in a git folder. Every root but the first is one.
func InGit(p Place) bool { return p.Root > 0 || strings.Contains("/"+p.Path+"/", "/.git/") }

// isWork is false for what changes all the time and tells nobody anything, and so is no reason for a checkpoint.
func isWork(p Place) bool {
	if _, name := subpath.Split(p.Path); InGit(p) {
		return strings.Contains("/"+p.Path, "/refs/") || name == "HEAD" || name == "packed-refs" || name == "tables.list"
	}
	return !risk.IsCache(p.Path) && !strings.HasSuffix(p.Path, ".log")
}

// differences lists the files, links and deletions in which two states differ, in order.
func differences(a, b State) []Place {
	differs := map[Place]bool{}
	for _, pair := range [][2]State{{a, b}, {b, a}} {
		for p, e := range pair[0].Entries {
			if other := pair[1].Entries[p]; e != other && (e.Kind != tree.Dir || e.Marks.Opaque != other.Marks.Opaque && !InGit(p)) {
				differs[p] = true
			}
		}
	}
	return sorted(differs)
}

// blockSize is what a file or folder counts for besides its length, as in the file server's quota.
const blockSize = 4096

func cost(size int64) int64 { return blockSize + (size+blockSize-1)&^(blockSize-1) }

// eachObject visits the objects that a state names, and zero.
func (s State) eachObject(visit func(id uint64)) {
	for _, e := range s.Entries {
		visit(e.Object)
	}
	for _, b := range s.Bases {
		visit(b.Object)
	}
}

func inPackage(p Place) int {
	if risk.InPackage(p.Path) {
		return 1
	}
	return 0
}
