package workspace

import (
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/atomicfile"
	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/risk"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// baseSource makes a record when its turn comes, so that one file is open at a time.
type baseSource func(add func(layer.Base) error) error

func fromRecord(record layer.Base) baseSource {
	return func(add func(layer.Base) error) error { return add(record) }
}

func fromBytes(path string, data []byte) baseSource {
	return fromRecord(layer.Base{Path: path, Mode: unix.S_IFREG | 0o644, Size: int64(len(data)), Content: layer.ContentOf(data)})
}

// unknownBase is that of a file that was there, and equals nothing.
func unknownBase(path string) baseSource {
	return fromRecord(layer.Base{Path: path, Mode: unix.S_IFREG})
}

func fromTree(t *tree.Tree, path string, e tree.Entry, withContent bool) baseSource {
	return func(add func(layer.Base) error) error {
		record := layer.Base{Path: path, Mode: e.Kind.Mode() | e.Mode, Size: e.Size, Inode: e.Inode, MTime: e.MTime, CTime: e.CTime}
		switch e.Kind {
		case tree.Dir:
		case tree.Link:
			record.Size = int64(len(e.Target))
			record.Content = layer.ContentOf([]byte(e.Target))
		case tree.File:
			if f, err := t.Open(path); err == nil {
				defer f.Close()
				if withContent {
					record.Content = io.NewSectionReader(f, 0, e.Size)
				}
			}
		default:
			return nil
		}
		return add(record)
	}
}

// nextBases returns the bases that a view lacks but that can still be had, and
// those that must change before a run continues from it. Nil stands for none.
func (v *view) nextBases(repos []*Repo) map[string]baseSource {
	sources := map[string]baseSource{}
	for _, c := range v.changes {
		if c.Base == nil && c.Path != "" && c.Old.Kind != tree.None && c.Conflict == "" && !v.inGitState(c.Path) {
			bulk := c.Deleted() && (c.InGit || risk.InPackage(c.Path))
			sources[c.Path] = fromTree(v.project, c.Path, c.Old, !bulk)
		} else if v.formatOne && c.Old.Kind == tree.None && c.New.Kind == tree.File && !c.InGit && v.wasCopied(c) {
			sources[c.Path] = unknownBase(c.Path)
		}
	}
	for path := range v.restarted {
		if sources[path] = nil; v.bases[path] != nil {
			sources[path] = fromRecord(v.bases[path].record)
		}
	}
	for _, repo := range repos {
		switch {
		case repo.view != v:
		case repo.state == nil:
			repo.addBases(sources)
		case repo.state.needed && !repo.wants(""):
			repo.restartBases(sources)
		}
	}
	return sources
}

// addBases records what times alone have told of a repository. Once the next
// run takes git's state, a ref or an index with no base counts as its own making.
func (r *Repo) addBases(sources map[string]baseSource) {
	for _, c := range r.all {
		if c.Base == nil && c.Conflict != "" && c.Old.Kind == tree.File && r.isState(c.Path) {
			sources[c.Path] = unknownBase(c.Path)
		}
	}
	for _, ref := range r.Refs {
		if path := r.path(ref.Name); ref.Conflict != "" {
			sources[path] = unknownBase(path)
		} else if ref.Old != "" && r.view.project.Kind(path) != tree.File && !r.config.UsesReftable() {
			sources[path] = fromBytes(path, []byte(ref.Old+"\n"))
		}
	}
	for _, c := range r.checkouts {
		if path := r.path(c.indexName()); c.index.baseKnown {
			sources[path] = fromBytes(path, c.index.base.Encode(r.hash))
		} else if c.index.read {
			sources[path] = unknownBase(path)
		}
	}
}

// restartBases is for a state that is applied but for some held files, such as
// those of an unfinished rebase. The rest of it is what the next run starts from.
func (r *Repo) restartBases(sources map[string]baseSource) {
	v := r.view
	for path := range v.bases {
		if v.gitStateOf(path) == r.state && v.byPath[path] == nil {
			sources[path] = nil
		}
	}
	// What cannot be listed is refused, and so has no need of a base.
	paths, _ := v.entriesOf(r.state)
	for ; len(paths) > 0; paths = paths[1:] {
		path := paths[0]
		e, _ := v.upper.Stat(path)
		if v.byPath[path] == nil {
			sources[path] = fromTree(v.upper, path, e, true)
		}
		if e.Kind == tree.Dir && layer.ValidPath(path) {
			names, _ := v.upper.List(path)
			for _, name := range names {
				paths = append(paths, subpath.Join(path, name))
			}
		}
	}
}

// renewBases puts the nextBases in the base file.
func (v *view) renewBases(repos []*Repo) error {
	sources := v.nextBases(repos)
	if len(sources) == 0 {
		return nil
	}
	for path, base := range v.bases {
		if _, renewed := sources[path]; !renewed {
			sources[path] = fromRecord(base.record)
		}
	}
	maps.DeleteFunc(sources, func(_ string, source baseSource) bool { return source == nil })
	return v.writeBases(sources)
}

// compactBases drops the records of the paths that the layer no longer covers.
// Should it come to cover one again, the old record would pass for its base.
func (v *view) compactBases() error {
	now := &view{Root: v.Root}
	if err := now.open(); err != nil {
		return err
	}
	defer now.close()
	covered, sources := coverage(now.upper), map[string]baseSource{}
	for path, base := range now.bases {
		if covered(path) {
			sources[path] = fromRecord(base.record)
		}
	}
	if len(sources) == now.baseRecords {
		return nil
	}
	return now.writeBases(sources)
}

// writeBases replaces the base file.
func (v *view) writeBases(sources map[string]baseSource) error {
	top, err := v.upper.Stat("")
	if err != nil {
		return err
	}
	err = atomicfile.Options{TempSuffix: ".next", NoSync: true}.Fill(v.basePath(), func(f *os.File) error {
		// A sandbox that root started may own its layer under another id.
		_ = f.Chown(int(top.UID), int(top.GID))
		out, err := layer.NewBaseWriter(f, math.MaxInt64)
		for _, path := range slices.Sorted(maps.Keys(sources)) {
			if err == nil {
				err = sources[path](out.Add)
			}
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("keep the files that the changes started from: %w", err)
	}
	return nil
}

// coverage returns a function that reports whether the upper folder stands in
// for the project at a path.
func coverage(upper *tree.Tree) func(path string) bool {
	type cover struct{ itself, below, ownsGit bool }
	known := map[string]cover{}
	var coverOf func(path string) cover
	coverOf = func(path string) cover {
		c, done := known[path]
		if done {
			return c
		}
		if path != "" {
			dir, name := subpath.Split(path)
			above := coverOf(dir)
			if above.below || above.ownsGit && layer.IsGitState(name) {
				return cover{itself: true, below: true}
			}
			if outer, folder := subpath.Split(dir); folder == "worktrees" {
				c.ownsGit = coverOf(outer).ownsGit
			}
		}
		kind := upper.Kind(path)
		marks := layer.Marks{Opaque: kind != tree.None}
		if kind == tree.Dir {
			marks, _ = readMarks(upper, path)
		}
		c = cover{kind != tree.None, marks.Opaque, kind == tree.Dir && (c.ownsGit || marks.OwnsGit)}
		known[path] = c
		return c
	}
	return func(path string) bool { return coverOf(path).itself }
}
