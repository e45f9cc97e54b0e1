package workspace

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/credential/judge"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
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
	hiding         *judge.Judge
	state          string // Glassroom's state folder, if it is in the root
	started        int64
	startMode      uint32
	bases          map[string]*Base
	baseFile       *os.File // nil if there is none
	baseRecords    int
	known          map[journal.Place]stamp
	// left is the paths that an earlier apply left over; nil if there was none.
	left map[string]bool
	// restarted is the paths whose base an earlier apply has replaced.
	restarted map[string]bool
	// reopened has, for each conflict that counts as unapplied again, the file that an earlier apply put beside it.
	reopened map[string]string
	// appliedLive says that the run has been applied while it was live. undecided has the
	// conflicts of those applies whose sandbox's side is still beside them.
	appliedLive bool
	undecided   map[string]bool
	// formatOne says that a change with no base may yet have had one.
	formatOne bool
	git       *projectGit

	changes   []*Change // a folder comes before what is in it
	unchanged []*Change // files of the layer that say nothing new
	byPath    map[string]*Change
	redirects map[string]bool
	orphans   []*Change // redirects to a folder that has gone
	gitStates []*gitUnit
	gitDirs   map[string]*gitUnit // by each of their folders
	visited   int
	// stay is the files that the sandbox has removed, or whose folder it has, without having seen all that is in them.
	stay []string

	// These are filled when first needed.
	repos     map[string]*Repo // by their git folders
	foldings  map[string]*folding
	taken     map[string]bool // names given to the sandbox's side of conflicts
	goneFiles []string
	runIndex  *gitfile.Index
}

// folder is a folder of the view.
type folder struct {
	path    string
	inUpper bool
	// source is the project's folder whose entries show through, if merged.
	source string
	merged bool
	// cut says that it, or a folder above, is opaque or renamed.
	cut bool
	// host is what the project has at path.
	host tree.Entry
	// movedIn says that the user has put another folder at this path or above.
	movedIn bool
	// The two are open while the folder is scanned, if inUpper and host say that they exist.
	upperDir, hostDir tree.Folder
}

// scan lists the differences between the view and the project. It visits the
// layer and the folders that the layer deletes or renames, and nothing else.
func (v *view) scan(movedIn bool) error {
	host, err1 := v.project.Stat("")
	top, err2 := v.upper.Stat("")
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	if top.Mode != v.startMode && top.Mode != host.Mode && v.wanted("") {
		c := v.add(&Change{Old: host, New: top})
		if host.Mode != v.startMode {
			c.Conflict = conflictEdited
		}
	}
	if marks, err := v.marks(""); err == nil && marks.OwnsGit {
		v.noteGitState("", marks)
	}
	if err := v.scanFolder(folder{inUpper: true, merged: true, host: host, movedIn: movedIn}); err != nil {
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

// addJudged is add for a change that may meet one of the user's.
func (v *view) addJudged(c *Change, movedIn bool) *Change {
	if c.Conflict == "" && v.conflicts(c.Path, c.Old, movedIn) {
		c.Conflict = conflictEdited
	}
	return v.add(c)
}

// allBelow ends the path of a folder that an apply left over without knowing what is in it.
const allBelow = "//"

func (v *view) wanted(path string) bool {
	if v.left == nil || v.left[path] {
		return true
	}
	for path != "" {
		if path = subpath.Parent(path); v.left[path+allBelow] {
			return true
		}
	}
	return false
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
		return v.tooMany()
	}
	return nil
}

func (v *view) tooMany() error {
	return fmt.Errorf("the run changed more than %d paths, which is too many to review; they are in %s", maxChanges, v.Upper)
}

func (v *view) marks(dir string) (layer.Marks, error) { return readMarks(v.upper, dir) }

func readMarks(upper *tree.Tree, dir string) (marks layer.Marks, err error) {
	err = upper.With(dir, func(fd int) (err error) {
		marks, err = layer.ReadMarks(fd)
		return err
	})
	return marks, err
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
	names = append(names, v.gitStateNames(f.path)...)
	if f.inUpper {
		f.upperDir = v.upper.Folder(f.path)
		defer f.upperDir.Close()
	}
	if f.host.Kind == tree.Dir {
		f.hostDir = v.project.Folder(f.path)
		defer f.hostDir.Close()
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		mark := len(v.changes)
		err := v.scanEntry(f, name)
		// What cannot be read costs that path, not the whole review.
		if _, local := errors.AsType[*fs.PathError](err); local {
			v.changes = v.changes[:mark]
			v.refuse(subpath.Join(f.path, name), err.Error())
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
	c := &Change{Path: subpath.Join(f.path, name), view: v, covering: !f.cut}
	c.Base = v.bases[c.Path]
	if !layer.ValidPath(c.Path) {
		v.refuse(c.Path, fmt.Sprintf("its path is over %d bytes long or %d folders deep", layer.MaxPath, layer.MaxDepth))
		return nil
	}
	var err error
	if f.host.Kind == tree.Dir {
		if c.Old, err = f.hostDir.Stat(name); err != nil {
			return err
		}
	}
	if f.inUpper {
		if c.New, err = f.upperDir.Stat(name); err != nil {
			return err
		}
	}
	if v.dropsCache(c) {
		return nil
	}
	whiteout := c.New.Kind == tree.Whiteout
	if from := subpath.Join(f.source, name); c.New.Kind == tree.None && f.merged && !v.inGitState(c.Path) {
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
		if !whiteout && c.Base == nil && v.later(f.host.Born) && !v.ours(c.Path, c.Old) && v.later(c.Old.CTime) {
			return nil
		}
		_, err := v.scanDeleted(c.Path, c.Old, movedIn)
		return err
	case c.Old.Kind != tree.None && v.hidden(c.Path, c.Old.Kind):
		// The run's own file becomes a hidden one by being applied.
		if !v.appliedLive || !c.asBase() {
			v.refuse(c.Path, "the project's file of this name is hidden")
			return nil
		} else if c.New.Kind != tree.Dir {
			return nil
		}
	case c.New.Kind == tree.Special:
		if v.wanted(c.Path) {
			c.Refused = "FIFOs, sockets and devices are not copied"
			v.add(c)
		}
		return nil
	case c.Old.Kind == tree.Special || c.Old.Kind == tree.Whiteout:
		c.Conflict = "the project has a FIFO, socket or device there"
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
	same := c.asBase()
	if !same {
		var err error
		if same, err = c.same(); err != nil {
			return err
		}
	}
	if same {
		if !v.undecided[c.Path] {
			v.unchanged = append(v.unchanged, c)
		}
		return nil
	}
	v.addJudged(c, movedIn)
	if c.Old.Kind != tree.Dir {
		return nil
	}
	emptied, err := v.scanEmptied(c.Path, movedIn)
	if c.Conflict = ""; !emptied {
		c.Conflict = conflictStays
	}
	return err
}

func (v *view) scanSubfolder(parent folder, name string, c *Change, movedIn bool) error {
	f := folder{
		path: c.Path, inUpper: c.from == "", source: subpath.Join(parent.source, name), merged: parent.merged, cut: parent.cut,
		host: c.Old, movedIn: movedIn,
	}
	var marks layer.Marks
	if f.inUpper {
		var err error
		switch marks, err = v.marks(c.Path); {
		case err != nil:
			return err
		case marks.Opaque:
			f.merged, f.cut = false, true
		case marks.Redirect != "":
			if !v.follow(c.Path, marks.Redirect) {
				return nil
			}
			f.source, f.merged, f.cut = marks.Redirect, true, true
		case !f.cut:
			v.noteGitState(c.Path, marks)
		}
	}
	f.merged = f.merged && !v.inGitState(c.Path) && v.project.Kind(f.source) == tree.Dir && !v.hidden(f.source, tree.Dir)
	// The base comes first, since a kernel overlay leaves the mark when it changes a mode.
	asFound := c.Base.is(tree.Dir) && c.Base.Mode == c.New.Mode || c.Base == nil && marks.Implied && !f.cut
	if c.Old.Kind == tree.Dir {
		if !asFound && c.Old.Mode != c.New.Mode && v.wanted(c.Path) {
			v.addJudged(c, movedIn)
		}
		return v.scanFolder(f)
	}
	v.addJudged(c, movedIn)
	mark := len(v.changes)
	err := v.scanFolder(f)
	c.Implied = len(v.changes) > mark && c.Old.Kind == tree.None
	if len(v.changes) == mark && (asFound || !v.wanted(c.Path) || v.containsOnlyCaches(c, name)) {
		v.changes = v.changes[:mark-1]
	}
	return err
}

// follow reports whether the folder at path can take its files from the
// project's folder at source. If not, it refuses the folder.
func (v *view) follow(path, source string) bool {
	if v.redirects[source] {
		v.refuse(path, "another folder claims to be the renamed "+source)
		return false
	}
	e, _ := v.project.Stat(source)
	gone := e.Kind != tree.Dir
	if !gone && v.edited(source, e) {
		names, _ := v.project.List(source)
		gone = len(names) == 0
	}
	if !gone {
		v.redirects[source] = true
	} else if v.wanted(path) {
		v.refuse(path, "the run renamed "+source+" to this and kept no copy, and you have since removed its files; put them back")
		v.orphans = append(v.orphans, v.changes[len(v.changes)-1])
	}
	return !gone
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
		return c.readNew(limit)
	}
	return v.project.Read(path, limit)
}
