package judge

import (
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/hide"
)

// link gives what is at target the class of another name.
type link struct{ path, target string }

// A start cannot wait for a search of a large project, so these bound the folders, nearest the top, that are searched.
const (
	foldersForLinks  = 200
	foldersForLogins = 5000
	namesPerFolder   = 50 // on average
	maxLinks         = 200
)

// search visits what is in the first folders below a root, breadth first.
func (j *Judge) search(root string, folders int, visit func(path string, kind uint32)) {
	queue, names := []string{root}, folders*namesPerFolder
	for i := 0; i < len(queue); i++ {
		for name, kind := range j.list(queue[i]) {
			if names--; names < 0 {
				return
			}
			if found := queue[i] + "/" + name; kind != unix.S_IFDIR {
				visit(found, kind)
			} else if len(queue) < folders && !hide.HoldsOnlyData(found[len(root):]) {
				queue = append(queue, found)
			}
		}
	}
}

func (j *Judge) searchLinks() {
	for _, root := range *j.roots.Load() {
		j.search(root.Path, foldersForLinks, func(path string, kind uint32) {
			if kind == unix.S_IFLNK {
				j.noteLink(path)
			}
		})
	}
}

// noteLink remembers where a link leads, if its name is a credential's or could be that of a folder of them.
func (j *Judge) noteLink(name string) {
	if j.byName(name, false) < hide.Settings && (path.Base(name)[0] != '.' || hide.HoldsOnlyData(name)) {
		return
	}
	target, err := subpath.Follow(name, func(step string) (string, error) {
		to, _ := j.readLink(step) // what is not below the roots counts as no link
		return to, nil
	})
	if err != nil {
		return // the links go round in a circle
	}
	found := link{name, target}
	j.mu.Lock()
	defer j.mu.Unlock()
	// A folder above the link is no more secret for being reached through it.
	if _, loops := below(name, found.target); !loops && len(*j.links.Load()) < maxLinks && !slices.Contains(*j.links.Load(), found) {
		j.links.Store(new(append(slices.Clone(*j.links.Load()), found)))
	}
}

// FindSettings returns the settings files of the workspace from which secrets have been taken.
func (j *Judge) FindSettings() (paths []string) {
	for _, root := range *j.roots.Load() {
		if root.Path != j.rules.Workspace && !j.isGitFolder(root.Path) {
			continue
		}
		j.search(root.Path, foldersForLogins, func(path string, kind uint32) {
			if j.Class(path, kind) == hide.Settings && j.At(path).Treatment == Redacted {
				paths = append(paths, path)
			}
		})
	}
	return paths
}

func (j *Judge) isGitFolder(dir string) bool {
	_, err := j.stat(dir + "/HEAD")
	return err == nil
}
