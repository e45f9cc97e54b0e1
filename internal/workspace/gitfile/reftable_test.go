package gitfile

import (
	"encoding/binary"
	"hash/crc32"
	"maps"
	"slices"
	"strings"
	"testing"
)

// memory is a git folder that has reftables.
type memory map[string][]byte

func (m memory) Read(name string, _ int64) ([]byte, bool, error) { return m[name], m[name] != nil, nil }
func (m memory) Files(string) []string                           { return nil }

var reftableConfig = Config{{Section: "extensions", Name: "refstorage", Value: "reftable"}}

func (m memory) move(t testing.TB, moves ...Move) *Refs {
	refs, err := OpenRefs(m, reftableConfig)
	if err != nil {
		t.Fatal(err)
	}
	writes, err := refs.Writes(moves)
	if err != nil {
		t.Fatal(err)
	}
	for _, w := range writes {
		m[w.Path] = w.Content
	}
	if refs, err = OpenRefs(m, reftableConfig); err != nil {
		t.Fatal(err)
	}
	return refs
}

var (
	idA, idB  = strings.Repeat("a", 40), strings.Repeat("b", 40)
	stashList = []LogEntry{{New: idA, Time: 1, Zone: -130, Message: "one"}, {Old: idA, New: idB, Name: "N", Time: 1 << 33, Message: "two"}}
	someMoves = []Move{
		{Name: "HEAD", New: "ref: refs/heads/x"}, {Name: "refs/heads/x", New: idA}, {Name: "refs/tags/v", New: idB, Peeled: idA},
		{Name: Stash, New: idB, Log: stashList}, {Name: "worktrees/w/HEAD", New: idB},
	}
)

// The tests of package workspace check the same against git.
func TestLaterTablesWin(t *testing.T) {
	folder := memory{}
	refs := folder.move(t, someMoves...)
	for _, m := range someMoves {
		if got := refs.Value(m.Name); got != m.New {
			t.Errorf("%s is %q", m.Name, got)
		}
	}
	// This table has only logs.
	refs = folder.move(t, Move{Name: Stash, Old: idB, New: idB, Log: stashList[1:]})
	if !slices.Equal(refs.Stashes(), stashList[1:]) {
		t.Errorf("the stashes are %+v", refs.Stashes())
	}
	if names := folder.move(t, Move{Name: "refs/heads/x", Old: idA}).Names(); !slices.Equal(names, []string{Stash, "refs/tags/v"}) {
		t.Errorf("the refs are %q", names)
	}
}

// FuzzReftable seals the table properly, so that the checksum hides nothing.
func FuzzReftable(f *testing.F) {
	folder := memory{}
	folder.move(f, someMoves...)
	table := folder["reftable/"+strings.TrimSpace(string(folder["reftable/tables.list"]))]
	f.Add(table[24 : len(table)-68])
	f.Fuzz(func(t *testing.T, blocks []byte) {
		footer := slices.Concat(table[:24], make([]byte, 40))
		footer = binary.BigEndian.AppendUint32(footer, crc32.ChecksumIEEE(footer))
		folder := memory{"reftable/tables.list": []byte("t\n"), "reftable/t": slices.Concat(table[:24], blocks, footer)}
		refs, err := OpenRefs(folder, reftableConfig)
		if err != nil {
			return
		}
		want, stashes := maps.Clone(refs.stacks[""].refs), refs.Stashes()
		want["refs/heads/new"] = idA
		again := folder.move(t, Move{Name: "refs/heads/new", New: idA}, Move{Name: Stash, Old: "same", New: "same", Log: stashes})
		if !maps.Equal(again.stacks[""].refs, want) || len(again.Stashes()) != len(stashes) {
			t.Errorf("another table made the refs %q, and the stashes %+v", again.stacks[""].refs, again.Stashes())
		}
	})
}
