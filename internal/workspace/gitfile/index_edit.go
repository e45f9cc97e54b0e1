package gitfile

import (
	"encoding/hex"
	"maps"
	"slices"
	"strings"
)

// Item returns what an entry stages.
func (s Staged) Item() Item { return Item{hex.EncodeToString([]byte(s.ID)), s.Mode} }

// Unmerged reports whether an entry is one side of a conflict.
func (s Staged) Unmerged() bool { return s.Flags&flagStage != 0 }

func (index Index) search(path string) int {
	i, _ := slices.BinarySearchFunc(index, path, func(e IndexEntry, p string) int { return strings.Compare(e.Path, p) })
	return i
}

// At returns the entries of a path: none, one, or the sides of a conflict.
func (index Index) At(path string) Index {
	rest := index[index.search(path):]
	return rest.take(path)
}

// Has reports whether anything is staged at or below path.
func (index Index) Has(path string) bool {
	below := index[index.search(path+"/"):]
	return len(index.At(path)) > 0 || len(below) > 0 && strings.HasPrefix(below[0].Path, path+"/")
}

// CoveringPath returns the path of the entry that stands for path: in a sparse index, that may be a folder above it.
func (index Index) CoveringPath(path string) string {
	if i := index.search(path); i > 0 && index[i-1].Mode == ModeTree && strings.HasPrefix(path, index[i-1].Path) {
		return index[i-1].Path
	}
	return path
}

// Equal reports whether two indexes stage the same.
func (index Index) Equal(other Index) bool {
	return slices.EqualFunc(index, other, func(a, b IndexEntry) bool { return a.Staged == b.Staged })
}

// Item returns what the entries of one path stage. ok is false in a conflict.
func (index Index) Item() (item Item, ok bool) {
	if len(index) == 0 {
		return Item{}, true
	}
	return index[0].Item(), !index[0].Unmerged()
}

// Staging returns the entries of one path, made to stage item. They keep their flags.
func (index Index) Staging(path string, item Item) Index {
	if item.ID == "" {
		return nil
	}
	raw, _ := hex.DecodeString(item.ID)
	s := Staged{Path: path, ID: string(raw), Mode: item.Mode}
	if len(index) == 1 {
		s.Flags, s.More = index[0].Flags&flagAssumed, index[0].More&moreSkipped
	}
	return Index{{Staged: s}}
}

// Changed returns the paths that two indexes do not stage alike.
func (index Index) Changed(other Index) (paths []string) {
	for len(index)+len(other) > 0 {
		if len(index) > 0 && len(other) > 0 && index[0].Staged == other[0].Staged && !index[0].Unmerged() {
			index, other = index[1:], other[1:]
			continue
		}
		var path string
		if len(other) == 0 || len(index) > 0 && index[0].Path < other[0].Path {
			path = index[0].Path
		} else {
			path = other[0].Path
		}
		if !index.take(path).Equal(other.take(path)) {
			paths = append(paths, path)
		}
	}
	return paths
}

// take returns the entries of path at the start of the index, and drops them.
func (index *Index) take(path string) Index {
	rest, n := *index, 0
	for n < len(rest) && rest[n].Path == path {
		n++
	}
	*index = rest[n:]
	return rest[:n]
}

// With returns the index with other entries for some paths, whose cached metadata
// it drops. clash is a path that would then be both a file and a folder.
func (index Index) With(edits map[string]Index) (edited Index, clash string) {
	paths := slices.Sorted(maps.Keys(edits))
	edited = make(Index, 0, len(index)+len(edits))
	for _, path := range paths {
		at := index.search(path)
		edited, index = append(edited, index[:at]...), index[at:]
		index.take(path)
		for _, e := range edits[path] {
			edited = append(edited, IndexEntry{Staged: e.Staged})
		}
	}
	edited = append(edited, index...)
	resolved := func(entries Index) bool { return len(entries) > 0 && !entries[0].Unmerged() }
	for _, path := range paths {
		if !resolved(edits[path]) || edits[path][0].Mode == ModeTree {
			continue
		}
		if below := edited[edited.search(path+"/"):]; resolved(below) && strings.HasPrefix(below[0].Path, path+"/") {
			return nil, path
		}
		for i := range len(path) {
			if path[i] == '/' && (resolved(edited.At(path[:i])) || resolved(edited.At(path[:i+1]))) {
				return nil, path[:i]
			}
		}
	}
	return edited, ""
}
