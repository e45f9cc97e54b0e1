package workspace

import (
	"cmp"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// Version is one side of an Edit. It can be read until its review is closed.
type Version struct {
	// Name is as that of a Change.
	Name string
	tree.Entry
	// Submodule marks a commit of another repository. Its content is a line that names it.
	Submodule bool
	read      func(limit int64) ([]byte, error)
}

// Read returns the file, or the link's target, if it is at most limit bytes long. Anything else has no content.
func (v Version) Read(limit int64) ([]byte, error) {
	if v.Kind != tree.File && v.Kind != tree.Link {
		return nil, nil
	}
	return v.read(limit)
}

// GitMode returns the mode that git gives the version. It is zero for what git does not keep.
func (v Version) GitMode() uint32 {
	switch {
	case v.Submodule:
		return gitfile.ModeSubmodule
	case v.Kind == tree.Link:
		return gitfile.ModeLink
	case v.Kind != tree.File:
		return 0
	case v.Mode&0o100 != 0:
		return gitfile.ModeExecutable
	}
	return gitfile.ModeFile
}

// Edit is what a run did to one file: in the project, in a commit or in an index.
type Edit struct {
	Before, After Version
	// Similarity is set if the file is renamed.
	Similarity int
}

func (c *Change) oldVersion() Version { return Version{Name: c.Name(), Entry: c.Old, read: c.readOld} }
func (c *Change) newVersion() Version { return Version{Name: c.Name(), Entry: c.New, read: c.readNew} }

func versionOf(name string, e tree.Entry, data []byte) Version {
	e.Size = int64(len(data))
	return Version{Name: name, Entry: e, read: func(limit int64) ([]byte, error) {
		if e.Size > limit {
			return nil, tree.ErrTooLarge
		}
		return data, nil
	}}
}

// startVersion returns what the run's change began from. known is false if the
// user has changed the path too, and the layer does not say what it had.
func (c *Change) startVersion() (v Version, known bool) {
	if c.Conflict == "" && c.Merged == "" {
		return c.oldVersion(), true
	}
	return c.baseVersion(), c.Base != nil && c.Base.Kept()
}

// baseVersion is nothing if the base has no content.
func (c *Change) baseVersion() Version {
	if c.Base == nil || !c.Base.Kept() {
		return Version{Name: c.Name()}
	}
	v := Version{Name: c.Name(), Entry: tree.Entry{Kind: c.Base.Kind, Mode: c.Base.Mode, Size: c.Base.record.Size}, read: c.Base.Read}
	if v.Kind == tree.Link {
		target, _ := c.Base.Read(unix.PathMax)
		v.Target = string(target)
	}
	return v
}

// Edit returns the run's own change, which never contains the reverse of the user's.
// Where the start of a conflict is not known, it is the making of the file beside.
func (c *Change) Edit() Edit {
	from := c
	if c.Partner != nil && !c.Deleted() {
		from = c.Partner
	}
	before, known := from.startVersion()
	e := Edit{before, c.newVersion(), c.Similarity}
	switch {
	case from != c:
	case !known:
		e.Before.Name = cmp.Or(c.Beside(), c.Name())
		e.After.Name = e.Before.Name
	case c.merge != nil:
		e.Before.Name = c.view.name(c.merge.path)
		e.After.Name = e.Before.Name
	}
	return e
}
