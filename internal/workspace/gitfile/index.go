package gitfile

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
)

// MaxIndex is the size of the largest index that is read.
const MaxIndex = 512 << 20

// IndexEntry is one staged path.
type IndexEntry struct {
	Staged
	// stat is git's cache of the file's metadata. While it matches, git does
	// not look at the file, so one from a sandbox is never passed on.
	stat [statSize]byte
}

// Staged is what an index entry means.
type Staged struct {
	Path  string
	ID    string // raw, not hex
	Mode  uint32
	Flags uint16 // assume-unchanged and the merge stage
	More  uint16 // skip-worktree and intent-to-add
}

const (
	statSize   = 40
	modeOffset = 24

	flagAssumed  = 0x8000
	flagExtended = 0x4000
	flagStage    = 0x3000
	flagLength   = 0x0fff
	moreSkipped  = 0x4000
	moreIntent   = 0x2000
)

// Unwatched reports whether git is told not to look at the file for changes.
func (s Staged) Unwatched() bool { return s.Flags&flagAssumed != 0 || s.More&moreSkipped != 0 }

// Intended reports whether the path is only to be added, and has no content yet.
func (s Staged) Intended() bool { return s.More&moreIntent != 0 }

// Index is the entries of an index, sorted by path and stage.
type Index []IndexEntry

// ErrSplitIndex reports an index whose entries are partly in another file.
var ErrSplitIndex = errors.New("the index is split")

var errIndex = errors.New("the index is damaged")

// ParseIndex parses an index of version 2, 3 or 4, dropping its caches. It
// refuses paths that a checkout would write outside the work tree or in .git.
func ParseIndex(data []byte, h Hash) (Index, error) {
	if len(data) < 12+int(h) || string(data[:4]) != "DIRC" {
		return nil, errIndex
	}
	version, count := binary.BigEndian.Uint32(data[4:]), int(binary.BigEndian.Uint32(data[8:]))
	rest := data[12 : len(data)-int(h)]
	if version < 2 || version > 4 || count > len(rest)/(statSize+int(h)) {
		return nil, errIndex
	}
	// The entries share one copy of the file, which spares a large project most of the time.
	index, previous, pathBytes, text := make(Index, count), "", 0, string(rest)
	for i := range index {
		var ok bool
		if rest, ok = index[i].parse(rest, text[len(text)-len(rest):], h, version, previous); !ok {
			return nil, errIndex
		}
		previous = index[i].Path
		if pathBytes += len(previous); pathBytes > MaxIndex {
			return nil, errIndex
		}
	}
	for len(rest) > 0 {
		if len(rest) < 8 || int(binary.BigEndian.Uint32(rest[4:])) > len(rest)-8 {
			return nil, errIndex
		}
		// Only extensions that start with a capital may be ignored.
		if name := string(rest[:4]); name == "link" {
			return nil, ErrSplitIndex
		} else if name != "sdir" && (name[0] < 'A' || name[0] > 'Z') {
			return nil, errIndex
		}
		rest = rest[8+binary.BigEndian.Uint32(rest[4:]):]
	}
	return index, index.check()
}

// parse reads the entry at the start of data, of which text is a copy.
func (e *IndexEntry) parse(data []byte, text string, h Hash, version uint32, previous string) (rest []byte, ok bool) {
	at := statSize + int(h) + 2
	if len(data) < at+2 {
		return nil, false
	}
	copy(e.stat[:], data)
	flags := binary.BigEndian.Uint16(data[at-2:])
	e.Mode, e.ID = binary.BigEndian.Uint32(data[modeOffset:]), text[statSize:at-2]
	e.Flags = flags & (flagAssumed | flagStage)
	if flags&flagExtended != 0 {
		e.More = binary.BigEndian.Uint16(data[at:]) & (moreSkipped | moreIntent)
		at += 2
	}
	if version == 4 {
		in := bytes.NewReader(data[at:])
		drop, err := readOffset(in)
		if err != nil || drop > int64(len(previous)) {
			return nil, false
		}
		e.Path, at = previous[:len(previous)-int(drop)], len(data)-in.Len()
	}
	length := bytes.IndexByte(data[at:], 0)
	if length < 0 {
		return nil, false
	}
	e.Path += text[at : at+length]
	if at += length + 1; version < 4 {
		at = (at + 7) &^ 7
	}
	return data[min(at, len(data)):], at <= len(data)
}

func (index Index) check() error {
	for i, e := range index {
		path := e.Path
		switch e.Mode {
		case ModeFile, ModeExecutable, ModeLink, ModeSubmodule:
		case ModeTree:
			path = strings.TrimSuffix(path, "/")
		default:
			return errIndex
		}
		if !layer.ValidPath(path) || inGitFolder(path) {
			return fmt.Errorf("the index names the path %.80q", e.Path)
		}
		if i > 0 && compareEntries(index[i-1], e) >= 0 {
			return errIndex
		}
	}
	return nil
}

func inGitFolder(path string) bool {
	for name := range strings.SplitSeq(path, "/") {
		if len(name) == len(".git") && strings.EqualFold(name, ".git") {
			return true
		}
	}
	return false
}

func compareEntries(a, b IndexEntry) int {
	return cmp.Or(strings.Compare(a.Path, b.Path), cmp.Compare(a.Flags&flagStage, b.Flags&flagStage))
}

// Sum is equal for two indexes that stage the same, whatever their caches say.
func (index Index) Sum() string {
	sum := sha256.New()
	var buf []byte
	for _, e := range index {
		buf = binary.BigEndian.AppendUint64(buf[:0], uint64(e.Mode)<<32|uint64(e.Flags)<<16|uint64(e.More))
		buf = append(append(append(buf, e.ID...), e.Path...), 0)
		sum.Write(buf)
	}
	return string(sum.Sum(nil))
}

// Encode returns the index as a file.
func (index Index) Encode(h Hash) []byte {
	version, sparse := uint32(2), false
	out := binary.BigEndian.AppendUint32([]byte("DIRC\x00\x00\x00\x00"), uint32(len(index)))
	out = slices.Grow(out, len(index)*(statSize+int(h)+48))
	for _, e := range index {
		start := len(out)
		out = append(append(out, e.stat[:]...), e.ID...)
		binary.BigEndian.PutUint32(out[start+modeOffset:], e.Mode)
		flags := e.Flags | uint16(min(len(e.Path), flagLength))
		if e.More == 0 {
			out = binary.BigEndian.AppendUint16(out, flags)
		} else {
			out, version = binary.BigEndian.AppendUint32(out, uint32(flags|flagExtended)<<16|uint32(e.More)), 3
		}
		out = append(out, e.Path...)
		out = append(out, make([]byte, 8-(len(out)-start)%8)...)
		sparse = sparse || e.Mode == ModeTree
	}
	binary.BigEndian.PutUint32(out[4:], version)
	if sparse {
		out = append(out, "sdir\x00\x00\x00\x00"...)
	}
	sum := h.new()
	sum.Write(out)
	return sum.Sum(out)
}

// Distrust drops the cached metadata of files that were changed no earlier than
// the Unix time at which the index was written. Git rereads such files, but
// would stop doing so once the entries were in a newer index.
func (index Index) Distrust(written int64) {
	for i := range index {
		if int64(binary.BigEndian.Uint32(index[i].stat[8:])) >= written {
			index[i].stat = [statSize]byte{}
		}
	}
}
