package workspace

import (
	"slices"
	"strings"
	"sync"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/hide"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/merge"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/risk"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// maxSearched bounds the entries that are looked at to find where the user has moved a file.
const maxSearched = 500_000

// findMoved returns the paths to which the user has renamed files that the run has edited.
// It tries the user's commits, then each file's own folder, and only then the whole project.
func (v *view) findMoved(gone []*Change, repos []*Repo) map[*Change]string {
	moved, taken, inodes := map[*Change]string{}, map[string]bool{}, map[uint64]bool{}
	for _, c := range gone {
		inodes[c.Base.record.Inode] = true
	}
	searches := []func() []string{
		func() []string { return v.addedByCommits(repos) },
		func() []string { return v.newBeside(gone, inodes) },
		func() []string { return v.newAnywhere(inodes) },
	}
	for _, search := range searches {
		if len(gone) == 0 {
			break
		}
		paths := slices.DeleteFunc(search(), func(path string) bool {
			return v.byPath[path] != nil || v.served(path, tree.File).Withholds() || taken[path]
		})
		slices.Sort(paths)
		paths = slices.Compact(paths)
		for _, r := range merge.FindRenames(basesAsFiles(gone), v.asFiles(paths, gone)) {
			moved[gone[r.From]], taken[paths[r.To]] = paths[r.To], true
		}
		gone = slices.DeleteFunc(gone, func(c *Change) bool { return moved[c] != "" })
	}
	return moved
}

func basesAsFiles(changes []*Change) (files []merge.File) {
	for _, c := range changes {
		start, _ := c.startVersion()
		files = append(files, merge.File{Path: c.Path, Sum: c.sumStart(start), Empty: start.Size == 0, Read: start.Read})
	}
	return files
}

func (v *view) asFiles(paths []string, gone []*Change) (files []merge.File) {
	sizes := map[int64]bool{}
	for _, c := range gone {
		sizes[c.Base.record.Size] = true
	}
	for _, path := range paths {
		file := merge.File{Path: path, Read: func(limit int64) ([]byte, error) { return v.project.Read(path, limit) }}
		if e, _ := v.project.Stat(path); sizes[e.Size] {
			file.Sum, _ = v.project.Sum(path)
		}
		files = append(files, file)
	}
	return files
}

func (v *view) addedByCommits(repos []*Repo) (paths []string) {
	for _, repo := range repos {
		for _, checkout := range repo.checkouts {
			for _, d := range checkout.committed() {
				if path := subpath.Join(checkout.dir, d.Path); checkout.files == v && d.Before.ID == "" &&
					v.project.Kind(path) == tree.File {
					paths = append(paths, path)
				}
			}
		}
	}
	return paths
}

// mayBeMoved reports whether the project's file can be one of those that are gone: it is the
// very file, or it was made after the run began. Saving a file can make it anew, so it must not be one that git already had.
func (v *view) mayBeMoved(path string, inodes map[uint64]bool) bool {
	e, _ := v.project.Stat(path)
	if e.Kind != tree.File || strings.Contains(path, ".glassroom-") {
		return false
	}
	return (inodes[e.Inode] || v.later(e.CTime) && (e.Born == 0 || v.later(e.Born))) && !v.git.trackedAt(path, v.started/1e9)
}

func (v *view) newBeside(gone []*Change, inodes map[uint64]bool) (paths []string) {
	listed := map[string]bool{}
	for _, c := range gone {
		if dir := subpath.Parent(c.Path); !listed[dir] {
			listed[dir] = true
			names, _ := v.project.List(dir) // the folder may have gone too
			for _, name := range names {
				paths = append(paths, subpath.Join(dir, name))
			}
		}
	}
	return slices.DeleteFunc(paths, func(path string) bool { return !v.mayBeMoved(path, inodes) })
}

// newAnywhere lists every folder, but looks at files only where something can have been moved in:
// in a folder whose entries have changed, and below one that may itself have been moved.
func (v *view) newAnywhere(inodes map[uint64]bool) (paths []string) {
	type folder struct{ changed, moved bool }
	top, _ := v.project.Stat("")
	folders, searched := map[string]folder{"": {changed: v.later(top.MTime)}}, 0
	var mu sync.Mutex
	// What cannot be listed is not searched.
	_ = walk(v.Path, func(f found) bool {
		mu.Lock()
		defer mu.Unlock()
		dir, name := subpath.Split(f.Path)
		above := folders[dir]
		if searched++; f.Kind == tree.File && (above.changed || above.moved) && v.mayBeMoved(f.Path, inodes) {
			paths = append(paths, f.Path)
		}
		if f.Kind != tree.Dir || searched > maxSearched || name == ".git" || risk.InPackage(f.Path) ||
			v.class(f.Path, f.Kind) == hide.Always {
			return false
		}
		e, _ := v.project.Stat(f.Path)
		folders[f.Path] = folder{v.later(e.MTime), above.moved || above.changed && v.later(e.CTime)}
		return v.bulkAt(f.Path) == notBulk
	}, func(string) {})
	return paths
}
