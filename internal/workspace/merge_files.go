package workspace

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/credential"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/merge"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/project"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// fileMerge is the outcome of a merge of the project's file with the sandbox's.
type fileMerge struct {
	merge.Result
	mode uint32
	// path is where the result belongs, and old is what the project has there.
	path string
	old  tree.Entry
	// These are what went in.
	base, ours        []byte
	baseMode, ourMode uint32
	// settings is ours as the sandbox would see it, if that has placeholders.
	settings *credential.Redacted
}

func (w *Workspace) newMerger() *merge.Merger {
	// The system's git comes first, since a shim would not work without its environment.
	folders := append([]string{"/usr/bin", "/bin"}, filepath.SplitList(os.Getenv("PATH"))...)
	return &merge.Merger{Folders: project.Outside(folders, w.root(0).Path), Theirs: "run " + w.run.ID}
}

// mergeFiles merges the files that both sides have changed, and names a place for the sandbox's side of the rest.
func (v *view) mergeFiles(changes []*Change, r *Review) {
	var gone []*Change
	for _, c := range changes {
		switch {
		case c.Refused != "" || c.New.Kind != tree.File:
		case c.Partner != nil && c.Partner.Conflict == conflictEdited:
			r.mergeFile(c, c.Partner, c.Partner.Path)
		case c.Conflict == conflictEdited && c.Old.Kind == tree.File:
			r.mergeFile(c, c, c.Path)
		case c.Conflict == conflictDeleted && c.Base.is(tree.File) && c.Base.Kept() && !c.InGit:
			gone = append(gone, c)
		}
	}
	for c, path := range v.findMoved(gone, r.allRepos) {
		r.mergeFile(c, c, path)
	}
	for _, c := range changes {
		if c.lacksCommit && c.Conflict != "" && c.merge == nil {
			c.Conflict = conflictReverts
			v.keepFolders(c)
		}
		if c.Conflict == "" || c.Deleted() || c.Refused != "" || c.New.Kind == tree.Dir && c.Old.Kind == tree.Dir {
			continue
		}
		if c.beside = c.Path; c.merge != nil {
			c.beside = c.merge.path
		}
		c.beside = v.besideName(c.beside, r.runID)
	}
}

// mergeFile merges c with the project's file at path. from is the change that has their base: c, or the one that c renames.
func (r *Review) mergeFile(c, from *Change, path string) {
	v := c.view
	ours, _ := v.project.Stat(path)
	m := &fileMerge{path: path, old: ours, ourMode: ours.Mode}
	if from != c {
		m.path, m.old = c.Path, c.Old
	}
	if err := m.run(r, c, from.mergeBase(), path); err != nil {
		if from.Conflict += ", and " + err.Error(); errors.Is(err, credential.ErrCredentialChanged) {
			from.Conflict = err.Error()
		}
		return
	}
	if from.lacksCommit && m.Clean && bytes.Equal(m.Content, m.ours) && m.mode == m.ourMode {
		return // all that the run did is to take the user's commit away
	}
	why := "with your edits"
	c.merge, c.Conflict = m, "you changed the same lines after the run began"
	switch {
	case from.Base == nil:
		c.Conflict = "you have made a file of this name too"
	case from != c:
		why, c.Conflict = why+" to "+from.Name(), c.Conflict+", in "+from.Name()
		from.Conflict, from.Merged = "", "into "+c.Name()
	case path != c.Path:
		why, c.Conflict = "into "+v.name(path)+", to which you renamed it", c.Conflict+", and renamed it to "+v.name(path)
	case m.settings != nil:
		why = "with your credentials, which the run did not see"
	case v.served(path, tree.File).Differs():
		why, c.Conflict = why+", which the run did not see", "the run saw it as it is committed, "+
			"and changed the lines that you have edited since"
	case c.lacksCommit:
		why = "with what you committed meanwhile, which the run's version lacks"
	}
	if m.Clean {
		c.Conflict, c.Merged = "", why
	}
	// Lines that were harmless where the run wrote them may not be where they land.
	target := Version{Name: v.name(m.path), Entry: m.old, read: func(int64) ([]byte, error) { return m.ours, nil }}
	c.note(v.judgeEdit(m.path, c.InGit, Edit{Before: target, After: versionOf(target.Name, c.New, m.Content)}, r.linked))
}

// mergeBase returns what both sides of a change began from. If each has made the file, that is nothing.
func (c *Change) mergeBase() *Base {
	if c.Base == nil && c.Old.Kind == tree.File {
		return c.view.renamedByBoth(c)
	}
	return c.Base
}

func (m *fileMerge) run(r *Review, c *Change, base *Base, ourPath string) error {
	v := c.view
	start := &Base{Mode: m.ourMode}
	var errs [3]error
	switch {
	case base.is(tree.File):
		start = base
		m.base, errs[0] = base.Read(merge.MaxFile)
	case base != nil || !c.lacksCommit && (v.formatOne || c.from != ""):
		return ErrBaseNotKept
	}
	var theirs []byte
	m.ours, errs[1] = v.project.Read(ourPath, merge.MaxFile)
	theirs, errs[2] = c.readNew(merge.MaxFile)
	if max(c.New.Size, m.old.Size, start.record.Size) > merge.MaxFile {
		return merge.ErrTooLarge
	} else if err := cmp.Or(errs[:]...); err != nil {
		return err
	}
	// Each bit of the mode is merged alone.
	m.baseMode, m.mode = start.Mode, start.Mode^(start.Mode^m.ourMode|start.Mode^c.New.Mode)
	driver := v.git.mergeDriver(m.path)
	if _, name := subpath.Split(m.path); c.InGit && name == "config" {
		driver = "union" // git adds each new section at the end
	}
	versions := merge.Versions{Base: m.base, Ours: m.ours, Theirs: theirs}
	m.settings = v.served(ourPath, tree.File).Settings
	if m.settings != nil {
		versions.Ours = m.settings.Text
	}
	var err error
	m.Result, err = r.merger.Merge(versions, driver)
	if err == nil && m.settings != nil {
		m.Content, err = m.settings.Restore(m.Content)
	}
	// The files must end as the commits do, or the status would not be clean.
	if content, ok := r.replayed(c, ourPath, m.path); ok {
		m.Result, err = merge.Result{Content: content, Clean: true}, nil
	}
	return err
}

// renamedByBoth returns the base of a file that the user and the run have both renamed to the path of c, or nil.
func (v *view) renamedByBoth(c *Change) *Base {
	var gone []merge.File
	for _, path := range v.goneOnBothSides() {
		gone = append(gone, merge.File{Path: path, Read: v.bases[path].Read})
	}
	for _, rename := range merge.FindRenames(gone, []merge.File{{Path: c.Path, Read: c.readNew}}) {
		return v.bases[gone[rename.From].Path]
	}
	return nil
}

func (v *view) goneOnBothSides() []string {
	if v.goneFiles == nil {
		v.goneFiles = []string{}
		for path, base := range v.bases {
			if base.Kind == tree.File && base.Kept() && !v.inGitState(path) &&
				v.upper.Kind(path) != tree.File && v.project.Kind(path) == tree.None {
				v.goneFiles = append(v.goneFiles, path)
			}
		}
		slices.Sort(v.goneFiles)
	}
	return v.goneFiles
}

// besideName returns a free path for the sandbox's version of path.
func (v *view) besideName(path, runID string) string {
	const room = 220
	dir, name := subpath.Split(path)
	first := fmt.Sprintf("%s.glassroom-%s", subpath.Join(dir, name[:min(len(name), room)]), runID)
	path = first
	for n := 2; v.taken[path] || v.byPath[path] != nil || v.project.Kind(path) != tree.None; n++ {
		path = first + "-" + strconv.Itoa(n)
	}
	v.taken[path] = true
	return path
}
