package gitfile

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestTreesThatHoldBillionsOfPathsAreRefused(t *testing.T) {
	g := NewGraph(SHA1)
	item := Item{g.Add(Object{Kind: Blob}), ModeFile}
	for range 12 {
		items := map[string]Item{}
		for n := range 10 {
			items[fmt.Sprint(n)] = item
		}
		item = Item{g.addTree(items), ModeTree}
	}
	if _, err := g.Diff("", item.ID); !errors.Is(err, ErrTooMuch) {
		t.Errorf("got %v", err)
	}
}

func TestEditAndDiffAgree(t *testing.T) {
	g := NewGraph(SHA256)
	one, two := Item{g.Add(Object{Blob, []byte("1")}), ModeFile}, Item{g.Add(Object{Blob, []byte("2")}), ModeLink}
	before, err1 := g.Edit("", map[string]Item{"a": one, "a.b/c": one, "d/e/f": one})
	after, err2 := g.Edit(before, map[string]Item{"a": {}, "a/x": two, "d/e/f": {}, "d": two})
	got, err := g.Diff(before, after)
	want := []Difference{{"a", one, Item{}}, {"a/x", Item{}, two}, {"d", Item{}, two}, {"d/e/f", one, Item{}}}
	if err = errors.Join(err, err1, err2); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
	if _, err := g.Edit(before, map[string]Item{"a/x": two}); err == nil {
		t.Error("a file became a folder too")
	}
}

func FuzzCommit(f *testing.F) {
	id := strings.Repeat("a", 40)
	f.Add("tree " + id + "\nparent " + id + "\ncommitter A <a> 5 +0000\n\nm\n")
	f.Add("tree " + id + "\nauthor A <a> 5 +0000\nparent " + id + "\n\nm\n")
	f.Fuzz(func(t *testing.T, text string) {
		c, err := NewGraph(SHA1).ParseCommit(id, Object{Commit, []byte(text)})
		if err != nil {
			return
		}
		head := "tree " + c.Tree + "\n"
		for _, parent := range c.Parents {
			head += "parent " + parent + "\n"
		}
		if !strings.HasPrefix(text+"\n", head) || !SHA1.IsID(c.Tree) {
			t.Errorf("git would read %q otherwise than %+v", text, c)
		}
	})
}
