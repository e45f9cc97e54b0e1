package workspace

import (
	"cmp"
	"os"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/hide"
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

// judge says why a change might run on the host later.
func (v *view) judge(c *Change, linked aliases) {
	if c.Refused != "" {
		return
	}
	c.note(v.judgeEdit(c.Path, c.InGit, c.Edit(), linked))
	if c.New.Kind == tree.Link {
		if target, _ := follow(c.Abs(), v.readLink); !subpath.Within(target, v.Path) {
			c.Flag = cmp.Or(c.Flag, "it is a link that leaves the project")
		}
	}
	// What is in a new folder waits for the folder.
	if parent := v.byPath[subpath.Parent(c.Path)]; c.Path != "" && parent != nil && parent.New.Kind == tree.Dir &&
		parent.Old.Kind != tree.Dir {
		c.hold(parent.Held)
	}
}

// judgeEdit judges what happens to the file at path, be it now or when git checks a commit out.
// Deleting a file that is held is held too: it may be the hook or the rule that keeps something out.
func (v *view) judgeEdit(path string, inGit bool, e Edit, linked aliases) (finding risk.Finding) {
	note := func(f risk.Finding) {
		if f.Held && !finding.Held || finding.Why == "" {
			finding = f
		}
	}
	hold := func(why string) { note(risk.Finding{Held: why != "", Why: why}) }
	dir, name := subpath.Split(path)
	deleted := e.After.Kind == tree.None
	if !inGit {
		hold(v.misuseOfCredentials(path, e))
		note(risk.OfPath(path))
		if judge := risk.ByContent(name); judge != nil && e.After.Kind != tree.Dir && !deleted {
			note(e.byContent(judge))
		}
		// Git needs little more than a HEAD to act on the settings beside it.
		if parent, folder := subpath.Split(dir); risk.CanRunPrograms(name) && v.hasHead(dir) ||
			strings.EqualFold(folder, "hooks") && v.hasHead(parent) {
			hold("it is in a git repository, whose settings can run programs")
		}
	} else if name == "config" && !deleted {
		note(e.byContent(risk.OfGitConfig))
	}
	hold(linked.covers(subpath.Join(v.Path, path), e.After.Kind == tree.Link))
	switch e.After.Kind {
	case tree.File:
		note(risk.OfMode(e.After.Mode))
	case tree.Link:
		note(risk.OfLink(path))
	}
	if !deleted {
		note(risk.OfCache(path, e.After.Kind == tree.Link))
	}
	class := v.class(path, e.After.Kind)
	if !deleted && !risk.InPackage(path) && (class == hide.Always || class == hide.Secret && e.Before.Kind == tree.None) {
		hold("its name is one that workspace.hide keeps for secrets")
	}
	return finding
}

func (v *view) hasHead(dir string) bool {
	kind := v.now(subpath.Join(dir, "HEAD")).Kind
	return kind == tree.File || kind == tree.Link
}

func (e Edit) byContent(judge risk.ContentJudge) risk.Finding {
	before, err1 := e.Before.Read(maxSmallFile)
	after, err2 := e.After.Read(maxSmallFile)
	return judge(before, after, err1 != nil || err2 != nil || e.After.Kind != tree.File)
}

// readLink reads a link as it will be once all changes are applied.
func (v *view) readLink(abs string) (string, error) {
	rel, inside := subpath.Rel(abs, v.Path)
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
			c.Conflict != "" || v.inConflict(subpath.Parent(c.Path)) {
			continue
		}
		// Build output that both have cleared away is no conflict, unless it was edited in place.
		if c.Base.is(c.New.Kind) && c.Folded == "" || v.wasCopied(c) {
			c.Conflict = conflictDeleted
		}
	}
}

// wasCopied reports whether a file of the layer began as a copy of the project's at the same path.
func (v *view) wasCopied(c *Change) bool {
	var origin layer.Origin
	_ = v.upper.With(c.Path, func(fd int) (err error) {
		origin, err = layer.ReadOrigin(fd)
		return err
	})
	return origin.Path == c.Path || v.formatOne && origin.Copied && origin.Path == "" && c.Folded == "" && v.lostAnEntry(c.Path)
}

// inConflict reports whether a new folder goes beside the project's entry, or
// is in one that does.
func (v *view) inConflict(dir string) bool {
	c := v.byPath[dir]
	return c != nil && c.Old.Kind != tree.Dir && (c.Conflict != "" || v.inConflict(subpath.Parent(dir)))
}

// lostAnEntry reports whether the user may have removed path. A kernel overlay
// does not say which file it copied, so without bases this is all there is to go by.
func (v *view) lostAnEntry(path string) bool {
	for path != "" {
		path = subpath.Parent(path)
		if e, _ := v.project.Stat(path); e.Kind == tree.Dir {
			return v.later(e.MTime) && !v.ours(path, e)
		}
	}
	return false
}
