package workspace

import (
	"os"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

const (
	conflictEdited  = "you changed it after the run began"
	conflictDeleted = "you deleted it after the run began"
	conflictStays   = "the folder that it replaces contains files that stay"
)

// Change is one path that the sandbox left different from the project.
type Change struct {
	// Path is relative to the root; "" is the root, whose mode may change.
	Path     string
	Old, New tree.Entry
	// Base is what the sandbox started from, where Old is what the project has
	// now. It is nil if there was nothing, or if the layer does not say.
	Base *Base
	// Implied marks a folder that comes or goes with the files in it.
	Implied bool
	// Partner joins the deletion and the addition that make up a rename.
	Partner *Change
	// Similarity is how much of a renamed file is the same, in percent.
	Similarity int
	// Folded is the folder of packages or build output whose summary stands for the change, if any.
	Folded string
	// InBulk says that the path is in such a folder, whether it is folded or not.
	InBulk bool

	// Each of these is a reason, or empty.
	Flag     string // worth a look, but applied
	Held     string // applied only with --risky
	Conflict string // the project's version stays, and this one goes beside it
	Refused  string // never applied
	Merged   string // the project's version has changed too, and the two merge
	Waits    string // not written, since the user's checkout is not the run's

	// InGit marks a path in a git folder.
	InGit bool

	view *view
	// merge is set if both sides have changed a file that can be merged, cleanly or not.
	merge *fileMerge
	// checkout is set along with Waits, and onBranch if the run's last commit has the change.
	checkout *Checkout
	onBranch bool
	// lacksCommit says that the sandbox's version lacks what the user has committed since. Base is then from before that.
	lacksCommit bool
	// beside is where the sandbox's side of a conflict is written, relative to the root.
	beside string
	// from is where the project has the new content, in a renamed folder.
	from           string
	covering       bool // without the layer's entry, the project's would show
	unread         bool // Old and New are not known
	idle           bool // a change in a git folder that will never be applied
	oldSum, newSum string
	// before and after, if set, read the two sides in place of the project and the layer.
	before, after func(limit int64) ([]byte, error)
}

// Name returns the path relative to the project, or in full if it is outside.
func (c *Change) Name() string { return c.view.name(c.Path) }

// Beside returns the name under which the sandbox's side of a conflict is written, if it is.
func (c *Change) Beside() string {
	if c.beside == "" {
		return ""
	}
	return c.view.name(c.beside)
}

// Abs returns the full path.
func (c *Change) Abs() string { return subpath.Join(c.view.Path, c.Path) }

func (v *view) name(path string) string {
	switch {
	case v.number > 0:
		return subpath.Join(v.Path, path)
	case path == "":
		return "."
	}
	return path
}

// Deleted reports whether the change removes its path.
func (c *Change) Deleted() bool { return c.New.Kind == tree.None && !c.unread }

// Skipped reports whether the change is a FIFO, socket or device, which has no
// content to lose and so does not keep a run unapplied.
func (c *Change) Skipped() bool { return c.New.Kind == tree.Special }

// source returns where the new content is.
func (c *Change) source() (*tree.Tree, string) {
	if c.from != "" {
		return c.view.project, c.from
	}
	return c.view.upper, c.Path
}

func (c *Change) openNew() (*os.File, error) {
	t, path := c.source()
	return t.Open(path)
}

// readOld returns the project's file, or link's target, if it is at most limit
// bytes long. Anything else has no content.
func (c *Change) readOld(limit int64) ([]byte, error) {
	if c.before != nil {
		return c.before(limit)
	}
	return content(c.Old, c.view.project, c.Path, limit)
}

// readNew is readOld for the sandbox's version.
func (c *Change) readNew(limit int64) ([]byte, error) {
	if c.after != nil {
		return c.after(limit)
	}
	t, path := c.source()
	return content(c.New, t, path, limit)
}

func content(e tree.Entry, t *tree.Tree, path string, limit int64) ([]byte, error) {
	if e.Kind == tree.File {
		return t.Read(path, limit)
	}
	return []byte(e.Target), nil
}

func (c *Change) sumOld() (sum string, err error) {
	if c.oldSum == "" {
		c.oldSum, err = c.view.project.Sum(c.Path)
	}
	return c.oldSum, err
}

func (c *Change) sumNew() (sum string, err error) {
	if c.newSum == "" {
		t, path := c.source()
		c.newSum, err = t.Sum(path)
	}
	return c.newSum, err
}

// same reports whether a file or link is unchanged. Times do not count.
func (c *Change) same() (bool, error) {
	if c.Old.Kind != c.New.Kind || c.Old.Mode != c.New.Mode || c.Old.Size != c.New.Size || c.Old.Target != c.New.Target {
		return false, nil
	}
	if c.New.Kind == tree.Link {
		return true, nil
	}
	now, err := c.sumNew()
	if err != nil {
		return false, err
	}
	// A file that the caller cannot read can still be replaced.
	old, _ := c.sumOld()
	return old == now, nil
}
