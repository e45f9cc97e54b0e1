// Package owners keeps what an image's files cannot have on the host: owners, set-id bits, true
// modes, link counts and extended attributes. The host writes a table of them when it unpacks an
// image, and a sandbox's kernel shows the files accordingly.
package owners

import (
	"cmp"
	"encoding/binary"
	"errors"
	"iter"
	"slices"
	"sort"
)

// Attributes are those of one file.
type Attributes struct {
	UID, GID uint32
	// Mode has the permissions, the set-id bits and the sticky bit.
	Mode uint32
	// Links counts the file's names in the image. It is zero for a folder.
	Links  uint32
	Xattrs Xattrs
}

// Entry is a file and its absolute path, which is free of symbolic links.
type Entry struct {
	Path string
	Attributes
}

// Xattrs are extended attributes, in their stored form.
type Xattrs string

// With adds one.
func (x Xattrs) With(name, value string) Xattrs {
	return x + Xattrs(appendText(appendText(nil, name), value))
}

// All yields each name and value.
func (x Xattrs) All() iter.Seq2[string, string] {
	return func(yield func(string, string) bool) {
		for r := (reader{rest: []byte(x)}); len(r.rest) > 0; {
			if name, value := r.text(), r.text(); r.short || !yield(string(name), string(value)) {
				return
			}
		}
	}
}

// A table is searched where it lies, so its size costs a start nothing. After magic come the number of
// entries, the offset of each, and the entries in the order of their paths. Numbers are four bytes, little-endian.
const magic = "glassroom owners 1\n"

// Table lists the files that are not simply root's, with one name and the mode that they have on the host.
type Table struct {
	data, offsets []byte
}

// Encode makes a table, and sorts entries to do so.
func Encode(entries []Entry) []byte {
	slices.SortFunc(entries, func(a, b Entry) int { return cmp.Compare(a.Path, b.Path) })
	data := binary.LittleEndian.AppendUint32([]byte(magic), uint32(len(entries)))
	offsets := len(data)
	data = append(data, make([]byte, 4*len(entries))...)
	for i, e := range entries {
		binary.LittleEndian.PutUint32(data[offsets+4*i:], uint32(len(data)))
		data = appendText(data, e.Path)
		for _, number := range []uint32{e.UID, e.GID, e.Mode, e.Links} {
			data = binary.LittleEndian.AppendUint32(data, number)
		}
		data = appendText(data, string(e.Xattrs))
	}
	return data
}

// Size is what an entry adds to a table.
func (e *Entry) Size() int { return 7*4 + len(e.Path) + len(e.Xattrs) }

// Open reads a table from data, which it keeps.
func Open(data []byte) (*Table, error) {
	r := reader{rest: data}
	start := r.take(uint64(len(magic)))
	offsets := r.take(4 * uint64(r.number()))
	if r.short || string(start) != magic {
		return nil, errors.New("the image's table of owners is damaged, or of a later version; remove the image and get it again")
	}
	return &Table{data: data, offsets: offsets}, nil
}

// Find looks up a path.
func (t *Table) Find(path string) (Attributes, bool) {
	count := len(t.offsets) / 4
	i := sort.Search(count, func(i int) bool {
		r := t.at(i)
		return string(r.text()) >= path
	})
	if i == count {
		return Attributes{}, false
	}
	r := t.at(i)
	if string(r.text()) != path {
		return Attributes{}, false
	}
	return r.attributes(), true
}

// All yields the entries.
func (t *Table) All() iter.Seq2[string, Attributes] {
	return func(yield func(string, Attributes) bool) {
		for i := range len(t.offsets) / 4 {
			r := t.at(i)
			if path := string(r.text()); !yield(path, r.attributes()) {
				return
			}
		}
	}
}

func (t *Table) at(i int) reader {
	r := reader{rest: t.data}
	r.take(uint64(binary.LittleEndian.Uint32(t.offsets[4*i:])))
	return r
}

func appendText(data []byte, text string) []byte {
	return append(binary.LittleEndian.AppendUint32(data, uint32(len(text))), text...)
}

// reader gives zeros once it has run short, and so a damaged entry is root's and shut to all others.
type reader struct {
	rest  []byte
	short bool
}

func (r *reader) take(n uint64) (taken []byte) {
	if n > uint64(len(r.rest)) {
		r.rest, r.short = nil, true
		return nil
	}
	taken, r.rest = r.rest[:n], r.rest[n:]
	return taken
}

func (r *reader) number() uint32 {
	if b := r.take(4); len(b) == 4 {
		return binary.LittleEndian.Uint32(b)
	}
	return 0
}

func (r *reader) text() []byte { return r.take(uint64(r.number())) }

func (r *reader) attributes() Attributes {
	return Attributes{UID: r.number(), GID: r.number(), Mode: r.number() & 0o7777, Links: r.number(), Xattrs: Xattrs(r.text())}
}
