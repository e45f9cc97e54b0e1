package merge

import (
	"bytes"
	"cmp"
	"hash/maphash"
	"path"
	"slices"
)

// Limits on the search for files that were renamed and edited.
const (
	// MaxSimilarSize is the largest file that is compared with others.
	MaxSimilarSize = 1 << 20
	// MinSimilarity is how much of a renamed file is the same, in percent.
	MinSimilarity = 50
	maxPairs      = 250_000
	maxPieces     = 4 << 20
)

var seed = maphash.MakeSeed()

type piece struct {
	sum  uint64
	size int
}

// Outline stands for a file's content in comparisons: its lines, in no order.
type Outline struct {
	pieces []piece
	size   int
}

// OutlineOf cuts long lines and leaves out carriage returns, as git does for its renames.
func OutlineOf(data []byte) (o Outline) {
	for line := range bytes.Lines(data) {
		for chunk := range slices.Chunk(bytes.TrimRight(line, "\r\n"), 64) {
			o.add(chunk, len(chunk))
		}
		o.add(bytes.TrimRight(line, "\r\n"), 1)
	}
	slices.SortFunc(o.pieces, func(a, b piece) int { return cmp.Or(cmp.Compare(a.sum, b.sum), cmp.Compare(a.size, b.size)) })
	return o
}

func (o *Outline) add(data []byte, size int) {
	o.pieces, o.size = append(o.pieces, piece{maphash.Bytes(seed, data), size}), o.size+size
}

// Similarity returns how much of the larger of two files is also in the other, in percent.
func (o Outline) Similarity(other Outline) int {
	if 100*min(o.size, other.size) < MinSimilarity*max(o.size, other.size) {
		return 0
	}
	shared := 0
	for a, b := o.pieces, other.pieces; len(a) > 0 && len(b) > 0; {
		switch cmp.Or(cmp.Compare(a[0].sum, b[0].sum), cmp.Compare(a[0].size, b[0].size)) {
		case -1:
			a = a[1:]
		case 1:
			b = b[1:]
		default:
			a, b, shared = a[1:], b[1:], shared+a[0].size
		}
	}
	return 100 * shared / max(o.size, other.size, 1)
}

// File is one end of a possible rename.
type File struct {
	Path string
	// Sum is equal for equal content. It is empty if that is not known.
	Sum   string
	Empty bool
	Read  func(limit int64) ([]byte, error)
}

// Rename pairs a deleted file with an added one, by their places in the lists.
type Rename struct{ From, To, Similarity int }

// FindRenames pairs deleted files with added ones of the same, or much the same, content.
// Where there are too many to compare, those that come first in deleted are tried.
func FindRenames(deleted, added []File) []Rename {
	f := finder{deleted: deleted, added: added, gone: map[int]bool{}, taken: map[int]bool{}, outlines: map[*File]Outline{}}
	// Of several files with one content, that of the same name is the likeliest.
	f.pairEqual(true)
	f.pairEqual(false)
	f.pairSimilar(true)
	f.pairSimilar(false)
	return f.renames
}

type finder struct {
	deleted, added []File
	gone, taken    map[int]bool
	renames        []Rename
	outlines       map[*File]Outline
	pairs, pieces  int
}

func (f *finder) pair(r Rename) {
	if !f.gone[r.From] && !f.taken[r.To] {
		f.gone[r.From], f.taken[r.To], f.renames = true, true, append(f.renames, r)
	}
}

// group returns the added files that are still free, by a key.
func (f *finder) group(key func(File) string) map[string][]int {
	groups := map[string][]int{}
	for to, file := range f.added {
		if !f.taken[to] {
			groups[key(file)] = append(groups[key(file)], to)
		}
	}
	return groups
}

func nameIf(byName bool, file File) string {
	if byName {
		return path.Base(file.Path)
	}
	return ""
}

func (f *finder) pairEqual(byName bool) {
	key := func(file File) string { return file.Sum + nameIf(byName, file) }
	groups := f.group(key)
	for from, file := range f.deleted {
		if same := groups[key(file)]; len(same) > 0 && file.Sum != "" && !f.gone[from] && (byName || !file.Empty) {
			f.pair(Rename{from, same[0], 100})
			groups[key(file)] = same[1:]
		}
	}
}

func (f *finder) pairSimilar(byName bool) {
	groups := f.group(func(file File) string { return nameIf(byName, file) })
	var matches []Rename
	for from, file := range f.deleted {
		for _, to := range groups[nameIf(byName, file)] {
			if f.gone[from] || f.pairs > maxPairs || f.pieces > maxPieces {
				break
			}
			f.pairs++
			if score := f.outline(&f.deleted[from]).Similarity(f.outline(&f.added[to])); score >= MinSimilarity {
				matches = append(matches, Rename{from, to, min(score, 99)})
			}
		}
	}
	slices.SortStableFunc(matches, func(a, b Rename) int { return cmp.Compare(b.Similarity, a.Similarity) })
	for _, match := range matches {
		f.pair(match)
	}
}

func (f *finder) outline(file *File) Outline {
	o, done := f.outlines[file]
	if !done {
		data, _ := file.Read(MaxSimilarSize) // what cannot be read is like nothing
		o = OutlineOf(data)
		f.outlines[file], f.pieces = o, f.pieces+len(o.pieces)
	}
	return o
}
