package workspace

import (
	"errors"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// sides is something as the run began with it, as the run left it, and as the project has it now.
type sides[T any] struct{ base, run, host T }

// treeFolder is a git folder in a tree.
type treeFolder struct {
	tree *tree.Tree
	dir  string
}

func (f treeFolder) Read(name string, limit int64) ([]byte, bool, error) {
	path := subpath.Join(f.dir, name)
	if f.tree.Kind(path) != tree.File {
		return nil, false, nil
	}
	data, err := f.tree.Read(path, limit)
	return data, true, err
}

func (f treeFolder) Files(dir string) (files []string) {
	names, _ := f.tree.List(subpath.Join(f.dir, dir)) // what cannot be listed is refused by the scan
	for _, name := range names {
		name = subpath.Join(dir, name)
		if path := subpath.Join(f.dir, name); f.tree.Kind(path) != tree.Dir {
			files = append(files, name)
		} else if layer.ValidPath(path) {
			files = append(files, f.Files(name)...)
		}
	}
	return files
}

// runFolder is a git folder as the run left it.
type runFolder struct{ *Repo }

func (f runFolder) Read(name string, limit int64) ([]byte, bool, error) {
	v, path := f.view, f.path(name)
	if v.inGitState(path) {
		return treeFolder{v.upper, f.Dir}.Read(name, limit)
	}
	if v.now(path).Kind != tree.File {
		return nil, false, nil
	}
	data, err := v.readNow(path, limit)
	return data, true, err
}

// Files also names those that only another side has, so that one list serves to compare them.
func (f runFolder) Files(dir string) []string {
	files := append(treeFolder{f.view.upper, f.Dir}.Files(dir), treeFolder{f.view.project, f.Dir}.Files(dir)...)
	for path, base := range f.view.bases {
		if name, inside := subpath.Rel(path, f.Dir); inside && base.Kind == tree.File && strings.HasPrefix(name, dir+"/") {
			files = append(files, name)
		}
	}
	return files
}

// baseFolder is a git folder as the run began with it, as far as that is known.
type baseFolder struct{ runFolder }

var errBothChanged = errors.New("you and the run have both changed it, and the layer does not say what it was")

func (f baseFolder) Read(name string, limit int64) ([]byte, bool, error) {
	v, path := f.view, f.path(name)
	now, _ := v.project.Stat(path)
	switch base, c := v.bases[path], v.byPath[path]; {
	case base.is(tree.File) && (base.Kept() || !base.stamps(now)):
		data, err := base.Read(limit)
		return data, true, err
	case !base.is(tree.File) && (base != nil || v.inGitState(path)):
		return nil, false, nil
	// What an undo has put back is no conflict, and yet it may be the user's later work.
	case base == nil && c != nil && name != "packed-refs" && (c.Conflict != "" || now.Kind == tree.File && v.later(now.MTime)):
		return nil, true, errBothChanged
	}
	return treeFolder{v.project, f.Dir}.Read(name, limit)
}

// openSides reads the refs of all three sides, and reports whether it could.
func (r *Repo) openSides() bool {
	if r.refs.host != nil {
		return true
	}
	data, _ := r.view.project.Read(r.path("config"), maxSmallFile)
	if r.New {
		data, _ = r.view.readNow(r.path("config"), maxSmallFile)
	}
	r.config, _ = gitfile.ParseConfig(data)
	r.hash = r.config.Hash()
	host, hostErr := gitfile.OpenRefs(treeFolder{r.view.project, r.Dir}, r.config)
	run, runErr := gitfile.OpenRefs(runFolder{r}, r.config)
	base, baseErr := gitfile.OpenRefs(baseFolder{runFolder{r}}, r.config)
	switch {
	case hostErr != nil:
		r.refuse("the project's refs cannot be read: " + hostErr.Error())
	case baseErr != nil:
		r.refuse("the refs that the run began with cannot be read: " + baseErr.Error() + "; the sandbox's are in " + r.view.Upper)
	case runErr != nil:
		r.refuse(runErr.Error())
	default:
		r.refs = sides[*gitfile.Refs]{base, run, host}
	}
	return r.refs.host != nil
}

// baseValue returns what a ref was when the run began, or gitfile.Unreadable.
func (r *Repo) baseValue(name string) string {
	v, value := r.view, r.refs.base.Value(name)
	if r.state != nil || v.bases[r.path(name)] != nil || v.project.Kind(r.path(name)) == tree.File || value == "" {
		return value
	}
	// With no copy of git's state, only the log tells a ref that the user has moved and packed from one that was only packed.
	packed, _ := v.project.Stat(r.path("packed-refs"))
	if value == r.refs.run.Value(name) || v.bases[r.path("packed-refs")] != nil || !v.later(packed.MTime) {
		return value
	}
	if log := r.refs.host.Log(name); len(log) > 0 && log[len(log)-1].New == value && log[len(log)-1].Time < v.started/1e9 {
		return value
	}
	return gitfile.Unreadable
}
