package gitfile

import (
	"path"
	"strings"
)

// GitDirPrefix starts the .git file of a linked worktree or a submodule.
const GitDirPrefix = "gitdir:"

// PointedTo returns the clean path that a file in dir names: a .git file after its
// prefix, a commondir file, or one line of alternates. It goes by the text alone.
func PointedTo(dir, text string) string {
	name := strings.TrimSpace(text)
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join(dir, name)
}
