package workspace

import (
	"errors"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
)

// recording calls change, and then adds a base for each path of the project that
// the layer has come to cover. The project must stand still meanwhile.
func (f *fixture) recording(root Root, change func()) {
	f.Helper()
	v := &view{Root: root}
	f.must(v.open())
	defer v.close()
	covered := func() map[string]bool {
		paths, covers := map[string]bool{}, coverage(v.upper)
		f.must(filepath.WalkDir(root.Path, func(abs string, _ fs.DirEntry, err error) error {
			path, _ := subpath.Rel(abs, root.Path)
			paths[path] = covers(path)
			return err
		}))
		return paths
	}
	before := covered()
	change()
	file, err := os.OpenFile(root.basePath(), os.O_RDWR|os.O_CREATE, 0o600)
	f.must(err)
	defer file.Close()
	out, err := layer.NewBaseWriter(file, math.MaxInt64)
	f.must(err)
	for path, now := range covered() {
		if e, _ := v.project.Stat(path); now && !before[path] {
			f.must(fromTree(v.project, path, e, !strings.Contains(path, "node_modules"))(out.Add))
		}
	}
}

// takeGit gives the layer the state of the project's .git, as a sandbox does.
func (f *fixture) takeGit(root Root) {
	f.Helper()
	from, to := root.Path+"/.git/", root.Upper+"/.git/"
	if _, err := unix.Getxattr(to, layer.XattrOwnsGit, nil); err == nil {
		return
	}
	f.must(os.MkdirAll(to, 0o755))
	for _, name := range slices.Concat(layer.GitStateFiles, layer.GitStateFolders) {
		info, err := os.Stat(from + name)
		if err != nil {
			if err := layer.MakeWhiteout(unix.AT_FDCWD, to+name); !errors.Is(err, unix.EEXIST) {
				f.must(err)
			}
			continue
		}
		f.host("cp -an " + from + name + " " + to + " || test -e " + to + name)
		if info.IsDir() {
			f.must(unix.Setxattr(to+name, layer.XattrOpaque, []byte("y"), 0))
		}
	}
	f.must(unix.Setxattr(to, layer.XattrOwnsGit, []byte("y"), 0))
}

// step is inside for a sandbox that keeps bases. It stops at the first failure.
func (f *fixture) step(w *Workspace, script string) (out string) {
	f.Helper()
	f.recording(w.root(0), func() {
		if strings.Contains(script, "git ") {
			f.takeGit(w.root(0))
		}
		out = f.inside(w, "set -e\n"+script)
	})
	return out
}

// runWithBases is run for a sandbox that keeps bases.
func (f *fixture) runWithBases(script string) *Workspace {
	f.Helper()
	w := f.start()
	f.step(w, script)
	return f.finish(w)
}

// asVersion1 makes a new layer one of the first format.
func (f *fixture) asVersion1(w *Workspace) *Workspace {
	f.Helper()
	w.meta.V = 1
	f.must(errors.Join(w.saveMeta(), unix.Removexattr(w.root(0).Upper, layer.XattrImplied)))
	f.host("test ! -e .git/index || cp .git/index " + w.path(baseIndexFile))
	return w
}
