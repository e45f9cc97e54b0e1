package gitsettings

import (
	"os"
	"path/filepath"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/project"
)

// repository is the one around the project. The zero value is none. An agent
// may have written its files, so nothing that is read from them is carried.
type repository struct {
	top               string // of the working tree
	gitDir, commonDir string // they differ in a linked worktree
}

func findRepository(dir string) repository {
	for ; filepath.IsAbs(dir) && dir != "/"; dir = filepath.Dir(dir) {
		if own, common, err := project.GitDirs(dir); err == nil {
			return repository{top: dir, gitDir: own, commonDir: common}
		}
	}
	return repository{}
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
