// Package project finds the project around a folder, and reads its git remotes.
// It runs on the host. It never runs git, since a repository's configuration
// can make git run anything.
package project

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// Root returns the top of the git repository around dir, or dir if there is
// none. Both paths are absolute and free of symbolic links. It passes over a
// repository that is TooWide, as one for dotfiles is, and one that another user
// could have planted above dir.
func Root(dir, home string) string {
	for at := dir; !TooWide(at, home); at = filepath.Dir(at) {
		if git, _, err := GitDirs(at); err == nil {
			if _, err := os.Lstat(filepath.Join(git, "HEAD")); err == nil && SameOwner(filepath.Join(at, ".git"), dir) {
				return at
			}
		}
	}
	return dir
}

// TooWide reports whether dir is /, the home folder or a folder above that.
func TooWide(dir, home string) bool { return dir == "/" || Contains(dir, home) }

// Contains reports whether path is dir or lies within it, going by their text. An empty dir contains nothing.
func Contains(dir, path string) bool { return dir != "" && subpath.Within(path, dir) }

// Outside returns those folders of a search path that are not in a project. An
// activated environment puts some first that are, and a run may have written programs there.
func Outside(folders []string, project string) []string {
	return slices.DeleteFunc(slices.Clone(folders), func(dir string) bool {
		resolved, _ := filepath.EvalSymlinks(dir)
		return !filepath.IsAbs(dir) || Contains(project, dir) || Contains(project, resolved)
	})
}

// SameOwner reports whether path belongs to the caller or to dir's owner.
func SameOwner(path, dir string) bool {
	var a, b syscall.Stat_t
	return syscall.Lstat(path, &a) == nil && syscall.Stat(dir, &b) == nil && (a.Uid == b.Uid || int(a.Uid) == os.Geteuid())
}

// GitDirs returns the git folder of a work tree, and the one that has its objects and
// settings. It follows the .git file of a linked worktree or a submodule.
func GitDirs(root string) (own, common string, err error) {
	const maxPointer = 4096
	own = filepath.Join(root, ".git")
	info, err := os.Stat(own)
	if err != nil {
		return "", "", err
	}
	if !info.IsDir() {
		data, err := ReadFile(own, maxPointer)
		target, ok := strings.CutPrefix(string(data), gitfile.GitDirPrefix)
		if err != nil || !ok {
			return "", "", errors.Join(err, fmt.Errorf("%s does not name a repository", own))
		}
		own = gitfile.PointedTo(root, target)
	}
	data, _ := ReadFile(filepath.Join(own, "commondir"), maxPointer) // only a linked worktree has one
	return own, gitfile.PointedTo(own, string(data)), nil
}

// ReadFile reads a regular file of at most limit bytes. It does not hang on a
// FIFO or a device that a project put in the file's place.
func ReadFile(path string, limit int64) ([]byte, error) {
	if info, err := os.Stat(path); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, limit+1))
	if err == nil && int64(len(data)) > limit {
		return nil, fmt.Errorf("%s is over %s", path, policy.Size(limit))
	}
	return data, err
}
