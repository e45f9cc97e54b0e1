package store

import (
	"fmt"
	"path/filepath"
	"slices"
)

// Worktree is a git worktree that a run made outside its workspace, and left
// there. Its commits are applied with the repository, and its files are not.
type Worktree struct {
	// Path is where it was in the sandbox.
	Path string `json:"path"`
	// Kept is where its files are, relative to the home. It is empty if they are lost.
	Kept string `json:"kept,omitempty"`
	// Home is the named home that has them. Empty means the run's throw-away one.
	Home string `json:"home,omitempty"`
}

// InOwnHome reports whether the worktree's files go with the run's throw-away home.
func (w Worktree) InOwnHome() bool { return w.Kept != "" && w.Home == "" }

// KeepsWorktree reports whether removing the run would lose the files of a worktree.
func (i Info) KeepsWorktree() bool { return slices.ContainsFunc(i.Worktrees, Worktree.InOwnHome) }

// HomeOf returns the home that has a worktree's files.
func (r *Run) HomeOf(w Worktree) string {
	if w.Home != "" {
		return r.store.Path("homes", w.Home)
	}
	return r.HomeDir()
}

// WorktreeNotes says what became of each of the run's worktrees. The sandbox chose the paths.
func (r *Run) WorktreeNotes() (notes []string) {
	info := r.Info()
	for _, w := range info.Worktrees {
		fate := "its files are kept in " + filepath.Join(r.HomeOf(w), w.Kept)
		if w.Kept == "" {
			fate = "its files could not be kept, so what was not committed there is lost"
		} else if w.InOwnHome() && len(info.EncryptTo) > 0 {
			fate = fmt.Sprintf("its files are kept as %s in the encrypted tar archive %s", w.Kept, r.HomeDir()+SealedSuffix)
		}
		notes = append(notes, fmt.Sprintf("the git worktree %s is outside the project, so only its commits are applied; %s", w.Path, fate))
	}
	return notes
}
