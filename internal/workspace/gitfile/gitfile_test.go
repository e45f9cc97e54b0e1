package gitfile

import (
	"bytes"
	"compress/zlib"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestParseConfig(t *testing.T) {
	for text, want := range map[string]string{
		"\ufeff[Core]\r\n\tHooksPath = a b  # c\r\n": `core.hookspath="a b"`,
		"[a] x = 1\n[b.C]y\n[d \"E\\\"\"] z=\" ;\"":  `a.x="1" b.c.y="true" d.E".z=" ;"`,
		"[user]\nname = a\\\n[core]\\n\n":            `user.name="a[core]\n"`,
		"[user]\nname = a # \\\n[core]\npager = x":   `user.name="a" core.pager="x"`,
		"x = 1":             "refused",
		"[a]\nx = \"open\n": "refused",
		"[a]\nx = 1\r[b]":   "refused",
		"[a.b \"c\"]":       "refused",
	} {
		config, err := ParseConfig([]byte(text))
		var got []string
		for _, s := range config {
			got = append(got, fmt.Sprintf("%s=%q", s.Key(), s.Value))
		}
		if err != nil {
			got = []string{"refused"}
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%q gave %s, want %s", text, got, want)
		}
	}
}

func FuzzText(f *testing.F) {
	id := strings.Repeat("a", 40)
	for _, seed := range []string{"[a \"b\"]\nc = \"d\\n\" # e\n", "ref: refs/heads/x\n", "# pack\n" + id + " refs/tags/v\n^" + id + "\n", "a/**\n!b/\n",
		id + " " + id + " A <a@b> 5 -0130\tm\n", "b merge=union\n", "version https://git-lfs.github.com/spec/v1\noid sha256:" + id + id[:24] + "\nsize 1\n"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		config, _ := ParseConfig(data)
		if slices.ContainsFunc(config, func(s Setting) bool { return s.Section == "" || s.Name == "" }) {
			t.Errorf("a setting has no name: %+v", config)
		}
		if value, ok := ParseRef(data, SHA1); ok && !filepath.IsLocal(strings.TrimPrefix(value, SymbolicPrefix)) {
			t.Errorf("accepted the ref %q", value)
		}
		if _, err := ParsePackedRefs(data, SHA1); err == nil {
			if left, err := ParsePackedRefs(withoutPackedRefs(data, func(string) bool { return true }), SHA1); err != nil || len(left) > 0 {
				t.Errorf("dropping every ref left %v, %v", left, err)
			}
		}
		if log := ParseLog(data, SHA1); !slices.Equal(ParseLog(appendLog(nil, SHA1, log...), SHA1), log) {
			t.Errorf("the log %+v does not survive writing", log)
		}
		if sum := LFSObject(data); sum != "" && !filepath.IsLocal(LFSPath(sum)) {
			t.Errorf("accepted the LFS object %q", sum)
		}
		ParseIgnore(data).Of("a/b")
		ParseMergeDrivers(data).Of("a/b")
	})
}

// indexOf reads entries written as path=content.
func indexOf(entries string) (index Index) {
	for entry := range strings.FieldsSeq(entries) {
		path, content, _ := strings.Cut(entry, "=")
		index = append(index, IndexEntry{Staged: Staged{Path: path, ID: fmt.Sprintf("%20s", content), Mode: 0o100644}})
	}
	return index
}

func TestIndexWith(t *testing.T) {
	for _, c := range []struct{ before, edits, removed, want, clash string }{
		{"a=1 b=1 d=1", "b=2 c=1", "d", "a=1 b=2 c=1", ""},
		{"a=1", "a/b=1", "a", "a/b=1", ""},
		{"a=1", "a/b=1", "", "", "a"},
		{"a.c=1 a/b=1", "a=1", "", "", "a"},
	} {
		edits := map[string]Index{c.removed: nil}
		for _, e := range indexOf(c.edits) {
			e.stat[0] = 1
			edits[e.Path] = Index{e}
		}
		// With cached times from a sandbox, git would take a file for unchanged without reading it.
		if got, clash := indexOf(c.before).With(edits); clash != c.clash || !slices.Equal(got, indexOf(c.want)) {
			t.Errorf("%+v gave %v, %q", c, got, clash)
		}
	}
}

func FuzzIndex(f *testing.F) {
	for _, entries := range []string{"a=1 b/c=2", "../a=1", "a/.Git/hooks/x=1", "b=1 a=1"} {
		f.Add(indexOf(entries).Encode(SHA1))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		index, err := ParseIndex(data, SHA1)
		if err != nil {
			return
		}
		if again, err := ParseIndex(index.Encode(SHA1), SHA1); err != nil || again.Sum() != index.Sum() {
			t.Errorf("the index does not survive encoding: %v", err)
		}
		for _, e := range index {
			if !filepath.IsLocal(e.Path) || strings.Contains("/"+e.Path, "/.Git/") || !index.Has(e.Path) {
				t.Errorf("accepted %q", e.Path)
			}
		}
	})
}

func deflate(data string) []byte {
	var out bytes.Buffer
	zip := zlib.NewWriter(&out)
	_, _ = zip.Write([]byte(data))
	zip.Close()
	return out.Bytes()
}

// packOf makes a well-formed pack in which each blob's id leads to an entry.
func packOf(entries map[string][]byte) (idx, data []byte) {
	ids := map[string][]byte{}
	var sorted []string
	for blob, entry := range entries {
		raw, _ := hex.DecodeString(SHA1.ID(Object{Blob, []byte(blob)}))
		ids[string(raw)], sorted = entry, append(sorted, string(raw))
	}
	slices.Sort(sorted)
	put := binary.BigEndian.AppendUint32
	idx, data = []byte("\xfftOc\x00\x00\x00\x02"), put([]byte("PACK\x00\x00\x00\x02"), uint32(len(ids)))
	for first := range 256 {
		n := 0
		for n < len(sorted) && int(sorted[n][0]) <= first {
			n++
		}
		idx = put(idx, uint32(n))
	}
	var sums, offsets []byte
	for _, id := range sorted {
		idx, sums, offsets = append(idx, id...), put(sums, crc32.ChecksumIEEE(ids[id])), put(offsets, uint32(len(data)))
		data = append(data, ids[id]...)
	}
	seal := func(b []byte) []byte {
		sum := SHA1.new()
		sum.Write(b)
		return sum.Sum(b)
	}
	data = seal(data)
	return seal(slices.Concat(idx, sums, offsets, data[len(data)-int(SHA1):])), data
}

func whole(blob string) []byte { return append([]byte{3<<4 | byte(len(blob))}, deflate(blob)...) }

func deltaOn(base, delta string) []byte {
	id, _ := hex.DecodeString(SHA1.ID(Object{Blob, []byte(base)}))
	return slices.Concat([]byte{7<<4 | byte(len(delta))}, id, deflate(delta))
}

func verified(idx, data []byte) (*Pack, error) {
	section := func(b []byte) *io.SectionReader { return io.NewSectionReader(bytes.NewReader(b), 0, int64(len(b))) }
	p, err := OpenPack(section(idx), section(data), SHA1)
	if err == nil {
		err = p.Verify()
	}
	return p, err
}

const appendD = "\x03\x04\x90\x03\x01d" // copies three bytes, then adds one

func TestVerifyPack(t *testing.T) {
	for name, c := range map[string]struct {
		second []byte
		want   error
	}{
		"whole":          {whole("abcd"), nil},
		"delta":          {deltaOn("abc", appendD), nil},
		"forged":         {whole("evil"), errors.New("is forged")},
		"forged delta":   {deltaOn("abc", "\x03\x04\x90\x03\x01X"), errors.New("is forged")},
		"missing base":   {deltaOn("xyz", appendD), errPack},
		"its own base":   {deltaOn("abcd", appendD), errTooLarge},
		"beyond base":    {deltaOn("abc", "\x03\x04\x90\x04"), errPack},
		"enormous delta": {deltaOn("abc", "\x03\xff\xff\xff\xff\x7f"), errTooLarge},
	} {
		_, err := verified(packOf(map[string][]byte{"abc": whole("abc"), "abcd": c.second}))
		if !strings.Contains(fmt.Sprint(err), fmt.Sprint(c.want)) {
			t.Errorf("%s: %v, want %v", name, err, c.want)
		}
	}
}

// FuzzPackEntry seals the pack properly, so that the checksums hide nothing.
func FuzzPackEntry(f *testing.F) {
	f.Add(whole("abcd"), []byte(appendD))
	f.Add(deltaOn("abc", appendD), []byte{})
	f.Fuzz(func(t *testing.T, entry, delta []byte) {
		for _, entry := range [][]byte{entry, deltaOn("abc", string(delta[:min(len(delta), 15)]))} {
			if p, err := verified(packOf(map[string][]byte{"abc": whole("abc"), "abcd": entry})); err == nil {
				store := Store{Hash: SHA1, Packs: []*Pack{p}, Loose: func(string) io.ReadCloser { return nil }}
				if got, err := store.Read(SHA1.ID(Object{Blob, []byte("abcd")})); err != nil || string(got.Data) != "abcd" {
					t.Errorf("a verified pack gave %q, %v", got.Data, err)
				}
			}
		}
	})
}

func FuzzPackIndex(f *testing.F) {
	idx, data := packOf(map[string][]byte{"abc": whole("abc"), "abcd": deltaOn("abc", appendD)})
	f.Add(idx)
	f.Fuzz(func(t *testing.T, other []byte) {
		if _, err := verified(other, data); (err == nil) != bytes.Equal(other, idx) {
			t.Errorf("got %v", err)
		}
	})
}

func FuzzLoose(f *testing.F) {
	for _, seed := range []string{"blob 3\x00abc", "blob 03\x00abc", "blob 3\x00abcd", "blob 3\x00abd", "100644 ..\x00" + strings.Repeat("x", 20)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, content string) {
		err := VerifyLoose(bytes.NewReader(deflate(content)), "f2ba8f84ab5c1bce84a7b441cb1959cfc7093b7f", SHA1)
		if (err == nil) != (content == "blob 3\x00abc") {
			t.Errorf("%q: %v", content, err)
		}
		entries, _ := Object{Tree, []byte(content)}.Entries(SHA1)
		if slices.ContainsFunc(entries, func(e TreeEntry) bool { return !filepath.IsLocal(e.Name) }) {
			t.Errorf("accepted %+v", entries)
		}
	})
}
