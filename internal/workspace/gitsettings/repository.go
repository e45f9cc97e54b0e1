package gitsettings

import (
	"os"
	"path/filepath"
	"strings"
	"time"
)

// repository is the one around the project. The zero value is none. An agent
// may have written its files, so nothing that is read from them is carried.
type repository struct {
	top               string // of the working tree
	gitDir, commonDir string // they differ in a linked worktree
}

func findRepository(project string) repository {
	for dir := project; filepath.IsAbs(dir) && dir != "/"; dir = filepath.Dir(dir) {
		gitDir := filepath.Join(dir, ".git")
		if target, ok := strings.CutPrefix(readText(gitDir), "gitdir:"); ok {
			gitDir = pointedTo(dir, target)
		} else if info, err := os.Stat(gitDir); err != nil || !info.IsDir() {
			continue
		}
		return repository{top: dir, gitDir: gitDir, commonDir: pointedTo(gitDir, readText(gitDir+"/commondir"))}
	}
	return repository{}
}

func pointedTo(dir, target string) string {
	if target = strings.TrimSpace(target); filepath.IsAbs(target) {
		return target
	}
	return filepath.Join(dir, target)
}

// HeadMoved returns when the HEAD of the project's repository last moved, by its reflog, or the zero time.
func HeadMoved(project string) time.Time {
	repo := findRepository(project)
	if repo.gitDir == "" {
		return time.Time{}
	}
	info, err := os.Stat(repo.gitDir + "/logs/HEAD")
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}
