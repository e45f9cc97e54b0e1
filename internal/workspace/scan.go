package workspace

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/glassroom-sandbox/glassroom/internal/hide"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/journal"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// maxChanges bounds the paths that one review looks at.
const maxChanges = 2_000_000

// view is one root as the sandbox left it: the project seen through the layer.
type view struct {
	Root
	number         int
	project, upper *tree.Tree
	hider          *hide.Hider // nil hides nothing
	state          string      // Glassroom's state folder, if it is in the root
	started        int64
	known          map[journal.Place]stamp
	// left is the paths that an earlier apply left over; nil if there was none.
	left map[string]bool

	changes   []*Change // a folder comes before what is in it
	unchanged []*Change // files of the layer that say nothing new
	byPath    map[string]*Change
	redirects map[string]bool
	visited   int
}

// folder is a folder of the view.
type folder struct {
	path    string
	inUpper bool
	// source is the project's folder whose entries show through, if merged.
	source string
	merged bool
	// host is what the project has at path.
	host tree.Entry
	// movedIn says that the user has put another folder at this path or above.
	movedIn bool
}

// scan lists the differences between the view and the project. It visits the
// layer and the folders that the layer deletes or renames, and nothing else.
func (v *view) scan(startMode uint32) error {
	host, err1 := v.project.Stat("")
	top, err2 := v.upper.Stat("")
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	if top.Mode != startMode && top.Mode != host.Mode && v.wanted("") {
		c := v.add(&Change{Old: host, New: top})
		if host.Mode != startMode {
			c.Conflict = conflictEdited
		}
	}
	if err := v.scanFolder(folder{inUpper: true, merged: true, host: host}); err != nil {
		return err
	}
	v.byPath = make(map[string]*Change, len(v.changes))
	for _, c := range v.changes {
		v.byPath[c.Path] = c
	}
	return nil
}

func (v *view) add(c *Change) *Change {
	c.view = v
	v.changes = append(v.changes, c)
	return c
}

func (v *view) wanted(path string) bool { return v.left == nil || v.left[path] }

func (v *view) hidden(path string, kind tree.Kind) bool {
	return v.state != "" && within(path, v.state) || v.hider != nil && v.hider.Hidden(path, kind == tree.Dir)
}

// later reports whether a file's time is after the start. File systems that
// keep whole seconds get the benefit of the doubt.
func (v *view) later(t int64) bool { return t > v.started || t%1e9 == 0 && t+1e9 > v.started }

// edited reports whether the user has changed e, at path, since the start.
func (v *view) edited(path string, e tree.Entry) bool {
	return e.Kind != tree.None && v.later(e.CTime) && !v.ours(path, e)
}

func (v *view) ours(path string, e tree.Entry) bool {
	return v.known[journal.Place{Root: v.number, Path: path}] == stampOf(e)
}

func (v *view) count() error {
	if v.visited++; v.visited > maxChanges {
		return fmt.Errorf("the run changed more than %d paths, which is too many to review; they are in %s", maxChanges, v.Upper)
	}
	return nil
}

func (v *view) scanFolder(f folder) error {
	var names []string
	list := func(t *tree.Tree, dir string) error {
		more, err := t.List(dir)
		names = append(names, more...)
		return err
	}
	var err error
	if f.inUpper {
		err = list(v.upper, f.path)
	}
	if inPlace := f.merged && f.source == f.path; err == nil && !inPlace {
		if f.merged {
			err = list(v.project, f.source)
		}
		if err == nil && f.host.Kind == tree.Dir {
			err = list(v.project, f.path)
		}
	}
	if err != nil {
		return err
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		mark := len(v.changes)
		err := v.scanEntry(f, name)
		// What cannot be read costs that path, not the whole review.
		if _, local := errors.AsType[*fs.PathError](err); local {
			v.changes = v.changes[:mark]
			v.refuse(tree.Join(f.path, name), err.Error())
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (v *view) refuse(path, why string) {
	if v.wanted(path) {
		v.add(&Change{Path: path, Refused: why, unread: true})
	}
}

func (v *view) scanEntry(f folder, name string) error {
	if err := v.count(); err != nil {
		return err
	}
	c := &Change{Path: tree.Join(f.path, name), view: v, covering: f.merged && f.source == f.path}
	if !layer.ValidPath(c.Path) {
		v.refuse(c.Path, fmt.Sprintf("its path is over %d bytes long or %d folders deep", layer.MaxPath, layer.MaxDepth))
		return nil
	}
	var err error
	if f.host.Kind == tree.Dir {
		if c.Old, err = v.project.Stat(c.Path); err != nil {
			return err
		}
	}
	if f.inUpper {
		if c.New, err = v.upper.Stat(c.Path); err != nil {
			return err
		}
	}
	whiteout := c.New.Kind == tree.Whiteout
	if from := tree.Join(f.source, name); c.New.Kind == tree.None && f.merged {
		if c.New, err = v.project.Stat(from); err != nil {
			return err
		}
		if c.from = from; v.hidden(from, c.New.Kind) || c.New.Kind == tree.Whiteout || c.New.Kind == tree.Special {
			c.New = tree.Entry{}
		}
	}
	movedIn := f.movedIn || v.movedIn(f, c)
	switch {
	case whiteout || c.New.Kind == tree.None:
		// The sandbox and the user have each made a folder of this name.
		if !whiteout && v.later(f.host.Born) && !v.ours(c.Path, c.Old) && v.later(c.Old.CTime) {
			return nil
		}
		_, err := v.scanDeleted(c.Path, c.Old, movedIn)
		return err
	case c.Old.Kind != tree.None && v.hidden(c.Path, c.Old.Kind):
		v.refuse(c.Path, "the project's file of this name is hidden")
		return nil
	case c.New.Kind == tree.Special:
		if v.wanted(c.Path) {
			c.Refused = "FIFOs, sockets and devices are not copied"
			v.add(c)
		}
		return nil
	case c.Old.Kind == tree.Special || c.Old.Kind == tree.Whiteout:
		c.Conflict = "the project has a FIFO, socket or device there"
	case c.Old.Kind != tree.None && (movedIn || v.edited(c.Path, c.Old)):
		c.Conflict = conflictEdited
	}
	if c.New.Kind == tree.Dir {
		return v.scanSubfolder(f, name, c, movedIn)
	}
	return v.scanFile(c, movedIn)
}

// movedIn spots a folder that was renamed into place, which leaves no trace on
// the files in it: its parent has changed, and so has it, but not its entries.
func (v *view) movedIn(parent folder, c *Change) bool {
	return c.Old.Kind == tree.Dir && c.Old.CTime != c.Old.MTime && v.edited(c.Path, c.Old) &&
		v.later(parent.host.MTime) && !v.later(c.Old.Born)
}

func (v *view) scanFile(c *Change, movedIn bool) error {
	if !v.wanted(c.Path) {
		return nil
	}
	if same, err := c.same(); err != nil {
		return err
	} else if same {
		v.unchanged = append(v.unchanged, c)
		return nil
	}
	v.add(c)
	if c.Old.Kind != tree.Dir {
		return nil
	}
	emptied, err := v.scanEmptied(c.Path, movedIn)
	if c.Conflict = ""; !emptied {
		c.Conflict = "the folder that it replaces holds files that stay"
	}
	return err
}

func (v *view) scanSubfolder(parent folder, name string, c *Change, movedIn bool) error {
	f := folder{
		path: c.Path, inUpper: c.from == "", source: tree.Join(parent.source, name), merged: parent.merged,
		host: c.Old, movedIn: movedIn,
	}
	if f.inUpper {
		var marks layer.Marks
		err := v.upper.With(c.Path, func(fd int) (err error) {
			marks, err = layer.ReadMarks(fd)
			return err
		})
		switch {
		case err != nil:
			return err
		case marks.Opaque:
			f.merged = false
		case v.redirects[marks.Redirect]:
			v.refuse(c.Path, "another folder claims to be the renamed "+marks.Redirect)
			return nil
		case marks.Redirect != "":
			f.source, f.merged, v.redirects[marks.Redirect] = marks.Redirect, true, true
		}
	}
	f.merged = f.merged && v.project.Kind(f.source) == tree.Dir && !v.hidden(f.source, tree.Dir)
	if c.Old.Kind == tree.Dir {
		if c.Old.Mode != c.New.Mode && v.wanted(c.Path) {
			v.add(c)
		}
		return v.scanFolder(f)
	}
	v.add(c)
	mark := len(v.changes)
	err := v.scanFolder(f)
	c.Implied = len(v.changes) > mark && c.Old.Kind == tree.None
	if len(v.changes) == mark && !v.wanted(c.Path) {
		v.changes = v.changes[:mark-1]
	}
	return err
}

// scanDeleted lists the deletion of a path and all below it, and reports
// whether applying that leaves nothing there.
func (v *view) scanDeleted(path string, old tree.Entry, movedIn bool) (gone bool, err error) {
	switch {
	case old.Kind == tree.None:
		return true, nil
	case old.Kind == tree.Special || old.Kind == tree.Whiteout || v.hidden(path, old.Kind) || !layer.ValidPath(path):
		return false, nil
	case old.Kind != tree.Dir:
		if !v.wanted(path) {
			return false, nil
		}
		c := v.add(&Change{Path: path, Old: old})
		if movedIn || v.edited(path, old) {
			c.Conflict = conflictEdited
		}
		return c.Conflict == "", nil
	}
	c := v.add(&Change{Path: path, Old: old})
	mark := len(v.changes)
	gone, err = v.scanEmptied(path, movedIn)
	c.Implied = len(v.changes) > mark
	if gone = gone && v.wanted(path) && (!v.later(old.Born) || v.ours(path, old) || c.Implied); !gone {
		v.changes = slices.Delete(v.changes, mark-1, mark)
	}
	return gone, err
}

func (v *view) scanEmptied(dir string, movedIn bool) (emptied bool, err error) {
	names, err := v.project.List(dir)
	if err != nil {
		return false, err
	}
	emptied = true
	for _, name := range names {
		if err := v.count(); err != nil {
			return false, err
		}
		path := tree.Join(dir, name)
		old, err := v.project.Stat(path)
		if err != nil {
			return false, err
		}
		gone, err := v.scanDeleted(path, old, movedIn)
		if err != nil {
			return false, err
		}
		emptied = emptied && gone
	}
	return emptied, nil
}

// now describes what the view has at path.
func (v *view) now(path string) tree.Entry {
	if c := v.byPath[path]; c != nil {
		return c.New
	}
	e, _ := v.project.Stat(path)
	return e
}

// readNow reads the view's file at path.
func (v *view) readNow(path string, limit int64) ([]byte, error) {
	if c := v.byPath[path]; c != nil {
		return c.ReadNew(limit)
	}
	return v.project.Read(path, limit)
}
