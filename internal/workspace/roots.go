package workspace

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// maxSmallFile bounds the settings and pointer files that are read whole.
const maxSmallFile = 1 << 20

// Roots returns the folders to share for a project, free of links: the project
// itself and, for a linked worktree or a submodule, the git folder outside it.
//
// Anyone may have written the project's .git file, so the folder that it names
// is shared only if that folder names the project in return. Otherwise warning
// says why git will not work inside.
func Roots(project string) (roots []string, warning string, err error) {
	if project, err = filepath.Abs(project); err == nil {
		project, err = filepath.EvalSymlinks(project)
	}
	if err != nil {
		return nil, "", fmt.Errorf("find the workspace: %w", err)
	}
	t, err := tree.Open(project)
	if err != nil {
		return nil, "", fmt.Errorf("find the workspace: %w", err)
	}
	defer t.Close()
	roots = []string{project}
	if kind := t.Kind(".git"); kind != tree.File && kind != tree.Link {
		return roots, "", nil
	}
	switch outside, err := outsideGitDir(t); {
	case err != nil:
		warning = fmt.Sprintf("the repository that %s/.git points to is not shared, so git will not work inside: %v", project, err)
	case outside != "":
		roots = append(roots, outside)
	}
	return roots, warning, nil
}

// ownGitDir returns the folder that a project's .git is, or points to.
func ownGitDir(project *tree.Tree) (string, error) {
	if project.Kind(".git") != tree.File {
		return filepath.EvalSymlinks(filepath.Join(project.Path, ".git"))
	}
	return pointer(project, ".git", "gitdir: ")
}

// pointer resolves the path that a file contains after prefix.
func pointer(t *tree.Tree, name, prefix string) (string, error) {
	data, err := t.Read(name, maxSmallFile)
	if err != nil {
		return "", err
	}
	path, ok := strings.CutPrefix(strings.TrimRight(string(data), "\r\n"), prefix)
	if !ok || path == "" {
		return "", fmt.Errorf("%s contains no path", name)
	}
	return filepath.EvalSymlinks(under(t.Path, path))
}

func outsideGitDir(project *tree.Tree) (string, error) {
	path, err := ownGitDir(project)
	if err != nil {
		return "", err
	}
	// A git folder in the project is shared already, and proves nothing.
	if subpath.Within(path, project.Path) {
		return "", nil
	}
	dir, err := tree.Open(path)
	if err != nil {
		return "", err
	}
	defer dir.Close()
	if dir.Kind("commondir") != tree.None {
		common, _ := pointer(dir, "commondir", "")
		if back, _ := pointer(dir, "gitdir", ""); back != filepath.Join(project.Path, ".git") {
			return "", errors.New("it does not list this folder as its worktree; `git worktree repair` fixes one that has moved")
		}
		if filepath.Dir(path) != filepath.Join(common, "worktrees") {
			return "", errors.New("it is not laid out as git lays out a worktree")
		}
		path = common
	} else {
		worktree := readConfig(dir, "config", "config.worktree").Get("core.worktree")
		if back, _ := filepath.EvalSymlinks(under(path, worktree)); worktree == "" || back != project.Path {
			return "", errors.New("its core.worktree setting does not name this folder; set that if the repository is yours")
		}
	}
	return path, checkRepository(path, project)
}

func checkRepository(path string, project *tree.Tree) error {
	dir, err := tree.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	if !isGitDir(dir, "") {
		return errors.New("it is not a git folder")
	}
	if subpath.Within(project.Path, path) {
		return errors.New("the project is inside it; move the worktree out of the git folder")
	}
	top, err := dir.Stat("")
	own, _ := project.Stat("")
	// Root may act for the owner of both.
	if caller := uint32(os.Geteuid()); err == nil && top.UID != caller && (caller != 0 || top.UID != own.UID) {
		return errors.New("it belongs to another user")
	}
	return err
}

func isGitDir(t *tree.Tree, dir string) bool {
	return t.Kind(subpath.Join(dir, "HEAD")) != tree.None && t.Kind(subpath.Join(dir, "objects")) != tree.None &&
		t.Kind(subpath.Join(dir, "refs")) != tree.None
}

// readConfig returns the settings in those of the files that can be read.
func readConfig(t *tree.Tree, paths ...string) (config gitfile.Config) {
	for _, path := range paths {
		data, _ := t.Read(path, maxSmallFile)
		settings, _ := gitfile.ParseConfig(data)
		config = append(config, settings...)
	}
	return config
}
