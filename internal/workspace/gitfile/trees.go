package gitfile

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
)

// The modes of the entries in a tree or an index.
const (
	ModeFile       = 0o100644
	ModeExecutable = 0o100755
	ModeLink       = 0o120000
	ModeTree       = 0o040000
	ModeSubmodule  = 0o160000
)

// Item is what a tree has under a name. The zero value is nothing.
type Item struct {
	ID   string
	Mode uint32
}

// IsFile reports whether the item is a plain file.
func (i Item) IsFile() bool { return i.Mode == ModeFile || i.Mode == ModeExecutable }

// asTree returns the id of a tree, and asLeaf what is no tree. Otherwise they return nothing.
func (i Item) asTree() string {
	if i.Mode != ModeTree {
		return ""
	}
	return i.ID
}

func (i Item) asLeaf() Item {
	if i.Mode == ModeTree {
		return Item{}
	}
	return i
}

// TreeEntry is one name in a tree.
type TreeEntry struct {
	Name string
	Item
}

// Entries parses a tree, and sorts it by name.
func (o Object) Entries(h Hash) (entries []TreeEntry, err error) {
	if o.Kind != Tree {
		return nil, errObject
	}
	for data := o.Data; len(data) > 0; {
		head, rest, _ := bytes.Cut(data, []byte{0})
		octal, name, _ := strings.Cut(string(head), " ")
		mode, err := strconv.ParseUint(octal, 8, 32)
		if err != nil || len(rest) < int(h) {
			return nil, errObject
		}
		if name == "" || name == "." || name == ".." || strings.EqualFold(name, ".git") || strings.Contains(name, "/") {
			return nil, fmt.Errorf("a tree contains the name %.80q", name)
		}
		entries, data = append(entries, TreeEntry{name, Item{hex.EncodeToString(rest[:h]), usualMode(uint32(mode))}}), rest[h:]
	}
	slices.SortFunc(entries, func(a, b TreeEntry) int { return strings.Compare(a.Name, b.Name) })
	for i := 1; i < len(entries); i++ {
		if entries[i].Name == entries[i-1].Name {
			return nil, fmt.Errorf("a tree contains the name %.80q twice", entries[i].Name)
		}
	}
	return entries, nil
}

// usualMode returns the mode that git takes any mode for.
func usualMode(mode uint32) uint32 {
	switch kind := mode & 0o170000; {
	case kind == ModeTree || kind == ModeLink:
		return kind
	case kind != 0o100000:
		return ModeSubmodule
	case mode&0o100 != 0:
		return ModeExecutable
	}
	return ModeFile
}

// Entries reads a tree.
func (g *Graph) Entries(tree string) ([]TreeEntry, error) {
	const mostCached = 500_000
	entries, done := g.trees[tree]
	if done || tree == "" {
		return entries, nil
	}
	object, err := g.Read(tree)
	if err == nil {
		entries, err = object.Entries(g.Hash)
	}
	if err = errors.Join(err, g.Spend(20+len(entries)/4)); err != nil {
		return nil, err
	}
	if g.cached += 1 + len(entries); g.cached > mostCached {
		clear(g.trees)
		g.cached = 0
	}
	g.trees[tree] = entries
	return entries, nil
}

// Find returns what a tree has at a path.
func (g *Graph) Find(tree, path string) (Item, error) {
	item := Item{tree, ModeTree}
	for name := range strings.SplitSeq(path, "/") {
		entries, err := g.Entries(item.asTree())
		i, found := slices.BinarySearchFunc(entries, name, func(e TreeEntry, name string) int { return strings.Compare(e.Name, name) })
		if !found {
			return Item{}, err
		}
		item = entries[i].Item
	}
	return item, nil
}

// Leaf is Find, to which a folder is nothing.
func (g *Graph) Leaf(tree, path string) (Item, error) {
	item, err := g.Find(tree, path)
	return item.asLeaf(), err
}

// LeafOf is Leaf for the tree of a commit, which may be none.
func (g *Graph) LeafOf(commit, path string) (Item, error) {
	tree, err := g.TreeOf(commit)
	if err != nil {
		return Item{}, err
	}
	return g.Leaf(tree, path)
}

// Difference is a file, link or submodule that two trees do not have alike.
type Difference struct {
	Path          string
	Before, After Item
}

// Diff compares two trees. It reads only those folders that differ.
func (g *Graph) Diff(before, after string) (found []Difference, err error) {
	err = g.diff(before, after, "", &found)
	return found, err
}

func (g *Graph) diff(before, after, dir string, found *[]Difference) error {
	if before == after {
		return nil
	}
	old, err1 := g.Entries(before)
	now, err2 := g.Entries(after)
	err := errors.Join(err1, err2, g.Spend(1+(len(old)+len(now))/16))
	for err == nil && len(old)+len(now) > 0 {
		var a, b TreeEntry
		inOld := len(now) == 0 || len(old) > 0 && old[0].Name <= now[0].Name
		inNow := len(old) == 0 || len(now) > 0 && now[0].Name <= old[0].Name
		if inOld {
			a, old = old[0], old[1:]
		}
		if inNow {
			b, now = now[0], now[1:]
		}
		if a == b {
			continue
		}
		path := dir + max(a.Name, b.Name)
		if !layer.ValidPath(path) {
			return fmt.Errorf("a commit has a path that is too long: %.80q", path)
		}
		if a.asLeaf() != b.asLeaf() {
			*found = append(*found, Difference{path, a.asLeaf(), b.asLeaf()})
		}
		if err = g.Spend(10 + len(path)/16); err == nil {
			err = g.diff(a.asTree(), b.asTree(), path+"/", found)
		}
	}
	return err
}

// Edit returns a tree with other items at some paths. An empty item deletes.
func (g *Graph) Edit(tree string, edits map[string]Item) (string, error) {
	id, err := g.edit(tree, "", edits)
	if id == "" && err == nil {
		id = g.Add(Object{Kind: Tree})
	}
	return id, err
}

func (g *Graph) edit(tree, dir string, edits map[string]Item) (string, error) {
	entries, err := g.Entries(tree)
	if err != nil {
		return "", err
	}
	items, below := map[string]Item{}, map[string]map[string]Item{}
	for _, e := range entries {
		items[e.Name] = e.Item
	}
	for path, item := range edits {
		name, rest, deeper := strings.Cut(path, "/")
		if below[name] == nil {
			below[name] = map[string]Item{}
		}
		if deeper {
			below[name][rest] = item
		}
	}
	for name, inner := range below {
		leaf, edited := edits[name]
		if !edited {
			leaf = items[name].asLeaf()
		}
		folder := items[name].asTree()
		if len(inner) > 0 {
			if folder, err = g.edit(folder, dir+name+"/", inner); err != nil {
				return "", err
			}
		}
		if items[name] = leaf; folder != "" && leaf.ID != "" {
			return "", fmt.Errorf("%s is a file on one side and a folder on the other", dir+name)
		} else if folder != "" {
			items[name] = Item{folder, ModeTree}
		}
	}
	maps.DeleteFunc(items, func(_ string, item Item) bool { return item.ID == "" })
	return g.addTree(items), nil
}

func (g *Graph) addTree(items map[string]Item) string {
	if len(items) == 0 {
		return ""
	}
	// Git sorts a folder as if its name ended in a slash.
	key := func(name string) string {
		if items[name].Mode == ModeTree {
			return name + "/"
		}
		return name
	}
	var data []byte
	for _, name := range slices.SortedFunc(maps.Keys(items), func(a, b string) int { return strings.Compare(key(a), key(b)) }) {
		data = fmt.Appendf(data, "%o %s\x00", items[name].Mode, name)
		data, _ = hex.AppendDecode(data, []byte(items[name].ID))
	}
	return g.Add(Object{Tree, data})
}
