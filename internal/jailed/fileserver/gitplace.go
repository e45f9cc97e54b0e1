package fileserver

import (
	"strings"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
)

// gitPlace says where a node of a layer is in a git folder of the source.
type gitPlace struct {
	repo *repository // nil if it is in none
	// top marks the git folder itself, or that of a linked worktree. owned is its layer.Marks.OwnsGit.
	top, owned bool
	// state marks what is at or below a name for which layer.IsGitState is true.
	state bool
}

// placeInGit sets n.git. The root has no parent.
func (n *node) placeInGit(parent *node, name string, owned bool) {
	s := n.share
	var above gitPlace
	if parent != nil {
		above = parent.git
	}
	n.git = gitPlace{repo: above.repo, state: above.state || above.top && layer.IsGitState(name)}
	if !s.layered() || !n.isDir() || n.lower == none || n.git.state {
		return
	}
	has := func(name string) bool { _, err := rawfs.StatAt(n.lower, name); return err == nil }
	likely := parent == nil || strings.HasSuffix(name, ".git") || above.repo != nil && strings.Contains("/"+n.origin, "/modules/")
	switch {
	case above.repo != nil && parent.origin == subpath.Join(above.repo.path, "worktrees"):
		n.git.top, n.git.owned = true, owned
	case likely && (owned || name == ".git" || has("HEAD") && has("objects") && has("refs")):
		if s.repositories[n.origin] == nil {
			s.repositories[n.origin] = newRepository(n.origin)
		}
		n.git = gitPlace{repo: s.repositories[n.origin], top: true, owned: owned}
	}
}

func (n *node) isGitObject() bool {
	return n.git.repo != nil && strings.HasPrefix(n.origin, subpath.Join(n.git.repo.path, "objects/")) ||
		strings.Contains("/"+n.origin, "/.git/objects/")
}

func (n *node) namesGitState(name string) bool {
	return n.git.state || n.git.top && layer.IsGitState(name)
}

// gitTop is the nearest folder, from n up, that is a gitPlace.top.
func (n *node) gitTop() *node {
	for n != nil && !n.git.top {
		n = n.parent
	}
	return n
}

// followsGit reports whether a name in n is part of git's state, and that is still the host's.
func (n *node) followsGit(name string) bool {
	if !n.namesGitState(name) {
		return false
	}
	top := n.gitTop()
	return top != nil && !top.git.owned
}

func (n *node) isIndexLock(name string) bool {
	return name == "index.lock" && n.git.top && !n.git.owned
}

// gitHides reports whether the source's entry of this name is kept from showing.
// The host's locks always are: the sandbox cannot get in the way of what they guard.
func (n *node) gitHides(name string) bool {
	return n.namesGitState(name) && (n.git.owned || layer.IsGitLock(name) || n.git.repo.absent[subpath.Join(n.origin, name)])
}

// openLower is openEntry in n.lower, as git is to see it.
func (n *node) openLower(name string) (int, unix.Statx_t, error) {
	if n.gitHides(name) {
		return none, unix.Statx_t{}, unix.ENOENT
	}
	if name != "index" || !n.git.top {
		return openEntry(n.lower, name)
	}
	r := n.git.repo
	if !r.copying {
		n.settledMoment()
	}
	fd, st, err := openEntry(n.lower, name)
	refreshed := r.refreshed[n.origin]
	if err != nil || refreshed.file == nil || refreshed.of != rawfs.StampOf(&st) {
		return fd, st, err
	}
	closeAll(fd)
	if fd, err = unix.Dup(refreshed.file.upper); err != nil {
		return none, st, err
	}
	st, err = rawfs.Stat(fd)
	return fd, st, err
}
