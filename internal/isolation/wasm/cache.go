package wasm

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/base/atomicfile"
)

// CacheFolder is the cache's name in the state folder.
const CacheFolder = "wasm-cache"

const (
	// cacheVersion starts the name of each entry, and changes with their format.
	cacheVersion = "v1-"
	maxEntry     = 256 << 20
	maxCache     = 1 << 30
	// leastCost is what a smaller entry counts as, which bounds their number too.
	leastCost = 1 << 20
)

// digest is the SHA-256 of a module.
type digest [sha256.Size]byte

// Cache keeps the native code of modules. An entry is named by its module's
// digest, and the host never looks into it. No jail sees the folder, and a jail
// names its module before that can have taken it over, so the most that a
// module can spoil is its own entry.
type Cache struct {
	// Dir has the entries. Empty keeps none.
	Dir string
	// Notice, if set, is told why an entry was not kept.
	Notice func(string)
}

func (c Cache) path(module digest) string {
	return filepath.Join(c.Dir, cacheVersion+hex.EncodeToString(module[:]))
}

// open returns a module's entry for reading, or nil.
func (c Cache) open(module digest) *os.File {
	if c.Dir == "" {
		return nil
	}
	entry, err := os.Open(c.path(module))
	if err != nil {
		return nil
	}
	_ = os.Chtimes(entry.Name(), time.Time{}, time.Now()) // at worst it is dropped early
	return entry
}

// receive keeps the entry that a jail sends, if it sends a whole one.
func (c Cache) receive(module digest, from io.Reader) {
	var size uint64
	if binary.Read(from, binary.BigEndian, &size) != nil || size == 0 || c.Dir == "" {
		return
	}
	err := fmt.Errorf("it is over %d MiB", maxEntry>>20)
	if size <= maxEntry {
		err = c.put(module, from, int64(size))
	}
	if err != nil && !errors.Is(err, io.EOF) && c.Notice != nil {
		c.Notice(fmt.Sprintf("the module's compiled code was not kept, so the next run compiles it again: %v", err))
	}
}

func (c Cache) put(module digest, from io.Reader, size int64) error {
	if err := os.MkdirAll(c.Dir, 0o700); err != nil {
		return err
	}
	c.trim(maxCache - max(size, leastCost))
	return atomicfile.Options{}.Fill(c.path(module), func(f *os.File) error {
		_, err := io.CopyN(f, from, size)
		return err
	})
}

// trim removes the files that were used longest ago, of any version, until the
// rest fit in room. Another run may be removing them too.
func (c Cache) trim(room int64) {
	entries, _ := os.ReadDir(c.Dir)
	var files []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			files = append(files, info)
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, file := range files {
		if room -= max(file.Size(), leastCost); room < 0 {
			_ = os.Remove(filepath.Join(c.Dir, file.Name()))
		}
	}
}

// Clear removes every entry. A run that has one open keeps it.
func (c Cache) Clear() error { return os.RemoveAll(c.Dir) }
