package gitfile

import (
	"bytes"
	"cmp"
	"compress/zlib"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// maxSteps bounds the commits and tree entries that one Graph looks at. A few
// small trees can name each other so as to contain billions of paths.
const maxSteps = 20_000_000

// ErrTooMuch reports a history that is too large to go through.
var ErrTooMuch = errors.New("there is too much history to go through")

// Graph reads the commits and trees of some stores, and keeps new objects in memory.
type Graph struct {
	Hash   Hash
	Stores []*Store
	// Shallow is the repository's list of commits whose parents it lacks.
	Shallow string

	added   map[string]Object
	commits map[string]*CommitInfo
	trees   map[string][]TreeEntry
	cached  int
	steps   int
}

// NewGraph returns the graph of the objects in some stores.
func NewGraph(h Hash, stores ...*Store) *Graph {
	return &Graph{Hash: h, Stores: stores, added: map[string]Object{}, commits: map[string]*CommitInfo{}, trees: map[string][]TreeEntry{}}
}

// Spend counts work against the graph's limit.
func (g *Graph) Spend(steps int) error {
	if g.steps += steps; g.steps > maxSteps {
		return ErrTooMuch
	}
	return nil
}

// Read returns an object.
func (g *Graph) Read(id string) (Object, error) {
	if object, ok := g.added[id]; ok {
		return object, nil
	}
	for _, store := range g.Stores {
		if store.Has(id) {
			return store.Read(id)
		}
	}
	return Object{}, fmt.Errorf("object %.64s is missing", id)
}

// Has reports whether there is an object.
func (g *Graph) Has(id string) bool {
	_, added := g.added[id]
	return added || slices.ContainsFunc(g.Stores, func(s *Store) bool { return s.Has(id) })
}

// Add keeps a new object, and returns its id.
func (g *Graph) Add(o Object) string {
	id := g.Hash.ID(o)
	g.added[id] = o
	return id
}

// Loose returns the file of an object that Add took, or nil.
func (g *Graph) Loose(id string) []byte {
	o, ok := g.added[id]
	if !ok {
		return nil
	}
	var file bytes.Buffer
	zip := zlib.NewWriter(&file)
	fmt.Fprintf(zip, "%s %d\x00%s", o.Kind, len(o.Data), o.Data)
	zip.Close()
	return file.Bytes()
}

// Peel returns the first object that is no tag, going from id through tags.
func (g *Graph) Peel(id string) (target, kind string, err error) {
	for g.commits[id] == nil {
		object, err := g.Read(id)
		if err = errors.Join(err, g.Spend(1+len(object.Data)/64)); err != nil || object.Kind != Tag {
			return id, object.Kind, err
		}
		id = strings.Join(object.Header("object"), " ")
	}
	return id, Commit, nil
}

// CommitInfo is what places a commit in the history.
type CommitInfo struct {
	ID, Tree string
	Parents  []string
	Time     int64
}

// FirstParent is empty for a commit that has none.
func (c *CommitInfo) FirstParent() string { return cmp.Or(c.Parents...) }

// Commit reads a commit.
func (g *Graph) Commit(id string) (*CommitInfo, error) {
	if c := g.commits[id]; c != nil {
		return c, g.Spend(1)
	}
	object, err := g.Read(id)
	if err = errors.Join(err, g.Spend(50+len(object.Data)/64)); err != nil {
		return nil, err
	}
	c, err := g.ParseCommit(id, object)
	if err == nil {
		g.commits[id] = c
	}
	return c, err
}

// ParseCommit takes the parents only from the lines that follow the tree, as git does.
func (g *Graph) ParseCommit(id string, object Object) (*CommitInfo, error) {
	rest := string(object.Data)
	next := func(name string) (value string) {
		line, after, _ := strings.Cut(rest, "\n")
		if value, ok := strings.CutPrefix(line, name+" "); ok && g.Hash.IsID(value) {
			rest = after
			return strings.Clone(value)
		}
		return ""
	}
	c := &CommitInfo{ID: id, Tree: next("tree")}
	for parent := next("parent"); parent != ""; parent = next("parent") {
		c.Parents = append(c.Parents, parent)
	}
	if object.Kind != Commit || c.Tree == "" || len(c.Parents) != len(object.Header("parent")) {
		return nil, fmt.Errorf("object %s is not a proper commit", id)
	}
	if strings.Contains(g.Shallow, id) {
		c.Parents = nil
	}
	if fields := strings.Fields(strings.Join(object.Header("committer"), "")); len(fields) > 2 {
		c.Time, _ = strconv.ParseInt(fields[len(fields)-2], 10, 48)
	}
	return c, nil
}

// TreeOf returns the tree of a commit. That of no commit is empty, and stands for no files.
func (g *Graph) TreeOf(commit string) (string, error) {
	if commit == "" {
		return "", nil
	}
	c, err := g.Commit(commit)
	if err != nil {
		return "", err
	}
	return c.Tree, nil
}

// History is the commits that some refs lead to. It reads no further back than it is asked about.
type History struct {
	graph  *Graph
	seen   map[string]bool
	unread []string
	queue  []*CommitInfo // the newest last
	passed int
}

// From returns the history of some commits or tags.
func (g *Graph) From(tips ...string) *History {
	h := &History{graph: g, seen: map[string]bool{}}
	h.reach(tips...)
	return h
}

func (h *History) reach(ids ...string) {
	for _, id := range ids {
		if !h.seen[id] && h.graph.Hash.IsID(id) {
			h.seen[id], h.unread = true, append(h.unread, id)
		}
	}
}

// Has reports whether a commit is in the history. It can miss one that lies far
// behind commits with wrong dates, and is never wrong the other way.
func (h *History) Has(id string) bool {
	const slack, undated = 24 * 60 * 60, 1000
	if h.seen[id] {
		return true
	}
	wanted, err := h.graph.Commit(id)
	for err == nil && !h.seen[id] {
		if last := len(h.unread) - 1; last >= 0 {
			next := h.unread[last]
			h.unread = h.unread[:last]
			h.enqueue(next)
			continue
		}
		last := len(h.queue) - 1
		if last < 0 || h.passed > undated && h.queue[last].Time < wanted.Time-slack {
			break
		}
		h.reach(h.queue[last].Parents...)
		h.queue, h.passed = h.queue[:last], h.passed+1
	}
	return h.seen[id]
}

func (h *History) enqueue(id string) {
	c, err := h.graph.Commit(id)
	if err != nil {
		if target, _, err := h.graph.Peel(id); err == nil {
			h.reach(target)
		}
		return
	}
	at, _ := slices.BinarySearchFunc(h.queue, c.Time, func(queued *CommitInfo, time int64) int { return int(queued.Time - time) })
	h.queue = slices.Insert(h.queue, at, c)
}
