package workspace

import (
	"cmp"
	"os"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/risk"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

func (c *Change) note(f risk.Finding) {
	if f.Held {
		c.Held = cmp.Or(c.Held, f.Why)
	} else {
		c.Flag = cmp.Or(c.Flag, f.Why)
	}
}

func (c *Change) hold(why string) { c.Held = cmp.Or(c.Held, why) }

// judge says why a change might run on the host later. Deleting such a file is
// held too: it may be the hook or the rule that keeps something out.
func (v *view) judge(c *Change, linked aliases) {
	if c.Refused != "" {
		return
	}
	dir, name := tree.Split(c.Path)
	if !c.InGit {
		c.note(risk.OfPath(c.Path))
		if judge := risk.ByContent(name); judge != nil && c.New.Kind != tree.Dir && !c.Deleted() {
			c.note(c.byContent(judge))
		}
		// Git needs little more than a HEAD to obey the settings beside it.
		if parent, folder := tree.Split(dir); risk.Steers(name) && v.hasHead(dir) || strings.EqualFold(folder, "hooks") && v.hasHead(parent) {
			c.hold("it is in a git repository, whose settings can run programs")
		}
	}
	c.hold(linked.covers(c.Abs(), c.New.Kind == tree.Link))
	switch c.New.Kind {
	case tree.File:
		c.note(risk.OfMode(c.New.Mode))
	case tree.Link:
		c.note(risk.OfLink(c.Path))
		if target, _ := follow(c.Abs(), v.readLink); !within(target, v.Path) {
			c.Flag = cmp.Or(c.Flag, "it is a link that leaves the project")
		}
	}
	if !c.Deleted() && !risk.InPackage(c.Path) && v.hidden(c.Path, c.New.Kind) {
		c.hold("its name is one that workspace.hide keeps for secrets")
	}
	// What is in a new folder waits for the folder.
	if parent := v.byPath[dir]; c.Path != "" && parent != nil && parent.New.Kind == tree.Dir && parent.Old.Kind != tree.Dir {
		c.hold(parent.Held)
	}
}

func (v *view) hasHead(dir string) bool {
	kind := v.now(tree.Join(dir, "HEAD")).Kind
	return kind == tree.File || kind == tree.Link
}

func (c *Change) byContent(judge risk.ContentJudge) risk.Finding {
	before, err1 := c.ReadOld(maxSmallFile)
	after, err2 := c.ReadNew(maxSmallFile)
	return judge(before, after, err1 != nil || err2 != nil || c.New.Kind != tree.File)
}

func within(path, dir string) bool {
	_, ok := tree.Within(path, strings.TrimSuffix(dir, "/"))
	return ok
}

// readLink reads a link as it will be once all changes are applied.
func (v *view) readLink(abs string) (string, error) {
	rel, inside := tree.Within(abs, v.Path)
	if !inside {
		return os.Readlink(abs)
	}
	if e := v.now(rel); e.Kind == tree.Link {
		return e.Target, nil
	}
	return "", os.ErrInvalid
}

// findDeletedOnHost finds the files that the sandbox edited and the user deleted.
func (v *view) findDeletedOnHost(changes []*Change) {
	for _, c := range changes {
		if c.Old.Kind != tree.None || c.New.Kind != tree.File && c.New.Kind != tree.Link || c.from != "" || c.Partner != nil ||
			c.Conflict != "" || v.inConflict(tree.Parent(c.Path)) {
			continue
		}
		// Build output that both have cleared away is no conflict, unless it was edited in place.
		if c.Base.is(c.New.Kind) && c.Folded == "" {
			c.Conflict = conflictDeleted
			continue
		}
		var origin layer.Origin
		_ = v.upper.With(c.Path, func(fd int) (err error) {
			origin, err = layer.ReadOrigin(fd)
			return err
		})
		if origin.Path == c.Path || origin.Copied && origin.Path == "" && c.Folded == "" && v.lostAnEntry(c.Path) {
			c.Conflict = conflictDeleted
		}
	}
}

// inConflict reports whether a new folder goes beside the project's entry, or
// is in one that does.
func (v *view) inConflict(dir string) bool {
	c := v.byPath[dir]
	return c != nil && c.Old.Kind != tree.Dir && (c.Conflict != "" || v.inConflict(tree.Parent(dir)))
}

// lostAnEntry reports whether the user may have removed path. A kernel overlay
// does not say which file it copied, so this is all there is to go by.
func (v *view) lostAnEntry(path string) bool {
	for path != "" {
		path = tree.Parent(path)
		if e, _ := v.project.Stat(path); e.Kind == tree.Dir {
			return v.later(e.MTime) && !v.ours(path, e)
		}
	}
	return false
}
