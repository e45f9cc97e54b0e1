package workspace

import (
	"bytes"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/credential"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/credential/judge"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/hide"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// The sandbox saw some of the project's files without their secrets, or as they are committed. Its
// change to such a file is always merged, so that what it never saw stays.

func (w *Workspace) openJudge() (*judge.Judge, error) {
	var roots []judge.Root
	for _, root := range w.Roots() {
		roots = append(roots, judge.Root{Path: root.Path})
	}
	return judge.Open(hide.Rules{Workspace: roots[0].Path, Hide: w.meta.Hide, Show: w.meta.Show}, roots...)
}

func (v *view) class(path string, kind tree.Kind) hide.Class {
	if v.state != "" && subpath.Within(path, v.state) {
		return hide.Always
	}
	// The patterns in a layer of version 1 are all that was hidden from its run. A reflog is never applied.
	if class := v.hiding.Class(subpath.Join(v.Path, path), kind.Mode()); class == hide.Always || !v.formatOne && class != hide.Reflog {
		return class
	}
	return hide.Ordinary
}

// served says what a sandbox gets of the project's entry at a path.
func (v *view) served(path string, kind tree.Kind) judge.Verdict {
	switch v.class(path, kind) {
	case hide.Ordinary:
		return judge.Verdict{}
	case hide.Always:
		return judge.Verdict{Treatment: judge.Hidden}
	}
	return v.hiding.At(subpath.Join(v.Path, path))
}

func (v *view) hidden(path string, kind tree.Kind) bool {
	return v.served(path, kind).Treatment == judge.Hidden
}

// misuseOfCredentials says why an edit of settings, in a file or a commit, is to be held back, if it is.
func (v *view) misuseOfCredentials(path string, e Edit) string {
	if e.After.Kind != tree.File || v.class(path, tree.File) != hide.Settings {
		return ""
	}
	before, _ := e.Before.Read(credential.MaxSettings) // what is too large was not served with placeholders
	after, _ := e.After.Read(credential.MaxSettings)
	switch mark := []byte(credential.FileMark); {
	case bytes.Count(after, mark) > bytes.Count(before, mark):
		return "it has a placeholder in the place of a credential of yours"
	case bytes.Contains(after, mark) && v.served(path, tree.File).Treatment == judge.Redacted:
		return "it has a credential of yours, which other settings could send elsewhere"
	}
	return ""
}

// mayBeWithheld reports whether the sandbox's own file would be hidden from it, or have placeholders, as a file of the project.
func (c *Change) mayBeWithheld() bool {
	class := c.view.class(c.Path, c.New.Kind)
	if class == hide.Unknown {
		data, _ := c.readNew(credential.MaxSettings) // a larger file is not judged by its content
		class = credential.ByContent(data)
	}
	return class != hide.Ordinary
}
