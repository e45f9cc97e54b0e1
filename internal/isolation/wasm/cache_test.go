package wasm

import (
	"bytes"
	"encoding/binary"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func sent(entry string) []byte {
	return append(binary.BigEndian.AppendUint64(nil, uint64(len(entry))), entry...)
}

// Whatever a jail sends, it changes at most the entry that it had named.
func FuzzReceive(f *testing.F) {
	own, other := digest{1}, digest{2}
	f.Add(sent("code"))
	f.Add(sent("code")[:10])
	f.Add(append(append(sent("code"), other[:]...), sent("poison")...))
	f.Add(bytes.Repeat([]byte{0xff}, 20))
	f.Fuzz(func(t *testing.T, stream []byte) {
		cache := Cache{Dir: t.TempDir()}
		cache.receive(other, bytes.NewReader(sent("innocent")))
		cache.receive(own, bytes.NewReader(stream))
		if kept, _ := os.ReadFile(cache.path(other)); string(kept) != "innocent" {
			t.Fatalf("another module's entry holds %q", kept)
		}
		files := 1
		if len(stream) > 8 {
			if size := binary.BigEndian.Uint64(stream); size > 0 && size <= uint64(len(stream)-8) {
				if kept, _ := os.ReadFile(cache.path(own)); !bytes.Equal(kept, stream[8:8+size]) {
					t.Fatalf("its own entry holds %q", kept)
				}
				files++
			}
		}
		if entries, _ := os.ReadDir(cache.Dir); len(entries) != files {
			t.Fatalf("the cache holds %v", entries)
		}
	})
}

func TestCacheIsBounded(t *testing.T) {
	var notice string
	cache := Cache{Dir: t.TempDir(), Notice: func(text string) { notice = text }}
	// Sparse files that fill it, oldest first.
	full := []string{cache.path(digest{1}), filepath.Join(cache.Dir, "v0-old"), cache.path(digest{2}), cache.path(digest{3})}
	for i, name := range full {
		if os.WriteFile(name, nil, 0o600) != nil || os.Truncate(name, maxCache/4) != nil || os.Chtimes(name, time.Time{}, time.Unix(int64(i+1), 0)) != nil {
			t.Fatal("could not make", name)
		}
	}
	cache.open(digest{1}).Close()
	cache.receive(digest{4}, bytes.NewReader(sent("code")))
	for i, name := range append(full, cache.path(digest{4})) {
		if _, err := os.Stat(name); (err != nil) != (i == 1) {
			t.Errorf("only the file used longest ago should be gone; %s: %v", name, err)
		}
	}
	cache.receive(digest{5}, bytes.NewReader(binary.BigEndian.AppendUint64(nil, maxEntry+1)))
	if cache.open(digest{5}) != nil || !strings.Contains(notice, "over 256 MiB") {
		t.Errorf("an entry that is too large gave the notice %q", notice)
	}
}
