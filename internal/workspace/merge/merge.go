// Package merge joins two versions of a file that began as one, and tells how
// alike two files are. It runs on the host.
//
// The merge itself is `git merge-file`, which is given three texts in memory
// and no repository, settings or environment.
package merge

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// MaxFile is the largest file that is merged.
	MaxFile = 16 << 20
	// maxTotal bounds the results of one Merger, which are all kept in memory.
	maxTotal = 256 << 20
	maxTime  = 20 * time.Second
	// statusUsage is how git exits on an option that it lacks.
	statusUsage = 129
)

// Reasons why two versions are not merged.
var (
	ErrBinary   = errors.New("it is not text")
	ErrTooLarge = errors.New("it is too large to merge")
	ErrNoGit    = errors.New("merging needs git, which is not installed")
	ErrEncoding = errors.New("one side has changed its encoding, and the other has added text in the old one")
	ErrDriver   = errors.New("its merge attribute rules out a merge by lines")
)

// Versions are the three sides of a merge.
type Versions struct{ Base, Ours, Theirs []byte }

// Result is a merged file. Unless it is Clean, it has conflict markers.
type Result struct {
	Content []byte
	Clean   bool
}

// Merger merges the files of one review.
type Merger struct {
	// Folders are searched for git. No run may be able to write them.
	Folders []string
	// Theirs names their side in conflict markers.
	Theirs string
	total  int
	// oldGit says that git, being older than 2.44, cannot compare here as it does in `git merge`.
	oldGit bool
}

// Merge merges by lines. driver is the file's merge attribute, or empty.
func (m *Merger) Merge(v Versions, driver string) (Result, error) {
	switch {
	case bytes.Equal(v.Base, v.Ours):
		return m.keep(v.Theirs, true)
	case bytes.Equal(v.Base, v.Theirs), bytes.Equal(v.Ours, v.Theirs):
		return m.keep(v.Ours, true)
	case driver != "" && driver != "text" && driver != "union":
		return Result{}, ErrDriver
	}
	plain, form, err := toPlain(v)
	if err != nil {
		return Result{}, err
	}
	merged, err := m.runGit(plain, driver == "union")
	if err != nil {
		return Result{}, err
	}
	if mixesEncodings(plain, merged.Content) {
		return Result{}, ErrEncoding
	}
	content, err := form.encode(merged.Content)
	if err != nil {
		return Result{}, err
	}
	return m.keep(content, merged.Clean)
}

func (m *Merger) keep(content []byte, clean bool) (Result, error) {
	if m.total += len(content); m.total > maxTotal {
		return Result{}, fmt.Errorf("the merged files add up to over %d MiB", maxTotal>>20)
	}
	return Result{content, clean}, nil
}

func (m *Merger) runGit(v Versions, union bool) (Result, error) {
	i := slices.IndexFunc(m.Folders, func(dir string) bool {
		_, err := exec.LookPath(filepath.Join(dir, "git"))
		return err == nil
	})
	if i < 0 {
		return Result{}, ErrNoGit
	}
	ctx, cancel := context.WithTimeout(context.Background(), maxTime)
	defer cancel()
	git := exec.CommandContext(ctx, filepath.Join(m.Folders[i], "git"), "merge-file", "-p", "-L", "yours", "-L", "base", "-L", m.Theirs)
	git.Dir, git.Env = "/", []string{"GIT_DIR=/dev/null", "GIT_CONFIG_NOSYSTEM=1", "GIT_CONFIG_GLOBAL=/dev/null"}
	if union {
		git.Args = append(git.Args, "--union")
	}
	if !m.oldGit {
		git.Args = append(git.Args, "--diff-algorithm=histogram")
	}
	for _, text := range [][]byte{v.Ours, v.Base, v.Theirs} {
		fd, err := unix.MemfdCreate("merge", unix.MFD_CLOEXEC)
		if err != nil {
			return Result{}, fmt.Errorf("make a file in memory: %w", err)
		}
		f := os.NewFile(uintptr(fd), "merge")
		defer f.Close()
		if _, err := f.Write(text); err != nil {
			return Result{}, err
		}
		git.Args = append(git.Args, fmt.Sprintf("/proc/self/fd/%d", 3+len(git.ExtraFiles)))
		git.ExtraFiles = append(git.ExtraFiles, f)
	}
	out, err := git.Output()
	if git.ProcessState.ExitCode() == statusUsage && !m.oldGit {
		m.oldGit = true
		return m.runGit(v, union)
	}
	// The status counts the conflicts, up to 127.
	if status := git.ProcessState.ExitCode(); status < 0 || status > 127 || status > 0 && len(out) == 0 {
		return Result{}, fmt.Errorf("git merge-file failed: %w", errors.Join(ctx.Err(), err))
	}
	return Result{out, err == nil}, nil
}

// Value merges something that has no parts, such as a mode.
func Value[T comparable](base, ours, theirs T) (merged T, clean bool) {
	if ours == base {
		return theirs, true
	}
	return ours, theirs == base || theirs == ours
}
