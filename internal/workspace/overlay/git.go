package overlay

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
)

// An overlay copies files up one by one, so it could show the host's new HEAD over
// the run's old index. The layer therefore gets a copy of all of git's state when
// the sandbox first opens any of it, and so before any of it is in use.

// Prepare comes before the overlays are mounted. It copies the state of git folders
// in which there will be a mount, as that keeps names in use from the start.
func Prepare(spec *wall.Spec) error {
	for i := range spec.Shares {
		share := &spec.Shares[i]
		if share.Mode != wall.CopyOnWrite {
			continue
		}
		mounts := slices.Clone(share.Masked)
		for _, other := range spec.Shares {
			if path, within := subpath.Rel(other.Target, share.Target); within {
				mounts = append(mounts, path)
			}
		}
		mounts = slices.DeleteFunc(mounts, func(path string) bool { return !hasGitStateName(path) })
		if len(mounts) == 0 {
			continue
		}
		if err := prepare(spec, share, mounts); err != nil {
			return fmt.Errorf("copying git's state in %s: %w", share.Source, err)
		}
	}
	return nil
}

func prepare(spec *wall.Spec, share *wall.Share, mounts []string) error {
	hiding, err := OpenJudge(spec)
	if err != nil {
		return err
	}
	defer hiding.Close()
	l, err := openLayered(share, hiding, spec.Limits.Disk)
	if err != nil {
		return err
	}
	defer l.close()
	for _, path := range mounts {
		if dir, name := l.findGitState(path); name != "" && l.needsGitState(dir) {
			if err := l.copyGitState(l.repositoryOf(dir)); err != nil {
				return err
			}
		}
	}
	return nil
}

// BeforeArguments comes before a program starts with these arguments, of which absolute makes paths.
// One that names git's state has it copied now: cp skips a file that is another by the time it is opened.
func (s *Set) BeforeArguments(arguments []string, absolute func(string) string) error {
	for _, argument := range arguments {
		if !hasGitStateName(argument) {
			continue
		}
		f, name := s.followerOf(path.Clean(absolute(argument)))
		l, ok := f.(*layered)
		if !ok {
			continue
		}
		// If the copy is refused, so is the open.
		if _, err := l.beforeGit(name, wall.UseRead); err != nil && !errors.As(err, new(refusedError)) {
			return err
		}
	}
	return nil
}

func hasGitStateName(path string) bool {
	return slices.ContainsFunc(strings.Split(path, "/"), layer.IsGitState)
}

// beforeGit reports whether a path is part of git's state, and the layer's own.
func (l *layered) beforeGit(path string, use wall.Use) (owned bool, err error) {
	dir, name := l.findGitState(path)
	if name == "" {
		return false, nil
	}
	if l.ownsGitState(dir) {
		return true, l.coverGitState(dir, name)
	}
	if use == wall.UseLook || !l.needsGitState(dir) {
		return false, nil
	}
	failure := l.gitFailures[dir]
	if failure == nil {
		folders := l.repositoryOf(dir)
		if failure = l.copyGitState(folders); failure == nil {
			return true, l.showGitState(folders)
		}
		if err := l.forget(); err != nil {
			return false, err
		}
	}
	if errors.Is(failure, errGitBusy) {
		return false, refusedError{errno: unix.EBUSY}
	}
	// The repository can still be read, but no commit may be made from a mix.
	l.gitFailures[dir] = failure
	if use != wall.UseRead {
		return false, refuse(failure)
	}
	return false, nil
}

// findGitState returns the project's git folder of whose state a path is a part, and
// the name in it. The name is empty if there is none.
func (l *layered) findGitState(path string) (dir, name string) {
	end := 0
	for name := range strings.SplitSeq(path, "/") {
		if dir := path[:max(end-1, 0)]; layer.IsGitState(name) && l.isGitFolder(dir) {
			return dir, name
		}
		end += len(name) + 1
	}
	return "", ""
}

func (l *layered) isGitFolder(dir string) bool {
	has := func(name string) bool { return l.project.at(subpath.Join(dir, name)).exists() }
	return has("HEAD") && (has("objects") && has("refs") || has("commondir"))
}

// commonOf returns the git folder that a linked worktree's belongs to, or else dir.
func (l *layered) commonOf(dir string) string {
	if above, name := subpath.Split(subpath.Parent(dir)); name == "worktrees" && l.isGitFolder(above) {
		return above
	}
	return dir
}

func (l *layered) hasSomeGitState(dir string) bool {
	names, _ := l.upper.list(dir) // it has none of a folder that it lacks
	return slices.ContainsFunc(names, layer.IsGitState)
}

// ownsGitState reports whether the layer has its copy. The mark is on the common
// folder alone, and the host may have added a worktree since.
func (l *layered) ownsGitState(dir string) bool {
	common := l.commonOf(dir)
	marks, _ := l.marks(common)
	return marks.OwnsGit && (dir == common || l.hasSomeGitState(dir))
}

// needsGitState reports whether all of a git folder's state still shows through. A
// layer of version 1 may have a part of it, which no copy made now would agree with.
func (l *layered) needsGitState(dir string) bool {
	if common := l.commonOf(dir); l.hasSomeGitState(dir) || l.hasSomeGitState(common) && !l.ownsGitState(common) {
		return false
	}
	return !l.isCutOff(dir) && !l.isHidden(dir, true)
}

// repositoryOf returns the git folders whose state must be copied with that of dir:
// a linked worktree has its own HEAD and index, but shares the branches.
func (l *layered) repositoryOf(dir string) []string {
	common := l.commonOf(dir)
	folders := []string{common}
	worktrees, _ := l.project.list(subpath.Join(common, "worktrees")) // most have none
	for _, name := range worktrees {
		folders = append(folders, subpath.Join(common, "worktrees/"+name))
	}
	return slices.DeleteFunc(folders, func(other string) bool {
		return other != dir && (!l.isGitFolder(other) || !l.needsGitState(other))
	})
}

// showGitState has the overlay forget what it showed before the copy. Another
// thread's lookup can keep a name in use for a moment.
func (l *layered) showGitState(folders []string) error {
	const tries = 100
	for range tries {
		if err := l.forget(); err != nil {
			return err
		}
		if !slices.ContainsFunc(folders, l.showsOldGitState) {
			return nil
		}
		pause()
	}
	return fmt.Errorf("git's state in %s is in use, and cannot be made the run's own; use `isolation: gvisor`", l.share.Target)
}

func (l *layered) showsOldGitState(dir string) bool {
	names, _ := l.upper.list(dir)
	return slices.ContainsFunc(names, func(name string) bool {
		if !layer.IsGitState(name) {
			return false
		}
		seen, err := l.view.stat(subpath.Join(dir, name))
		own := l.upper.at(subpath.Join(dir, name))
		if own.kind() == unix.S_IFCHR {
			return seen.exists()
		}
		return !errors.Is(err, unix.EXDEV) && seen.version() != own.version()
	})
}

// coverGitState keeps what the host has made since the copy from showing through. The
// overlay drops a whiteout once the run has made that name and removed it again, as
// git does with locks and MERGE_HEAD. Every git command begins with HEAD, so that
// stands for all names, including those that git only asks about.
func (l *layered) coverGitState(dir, name string) error {
	// Looked up first, the name stays absent even if the host makes it before the call.
	l.view.at(subpath.Join(dir, name))
	names := []string{name}
	if name == "HEAD" {
		names, _ = l.project.list(dir) // if it has gone, there is nothing to cover
	}
	changed := false
	for _, name := range names {
		path := subpath.Join(dir, name)
		if !layer.IsGitState(name) {
			continue
		}
		theirs, own := l.project.at(path), l.upper.at(path)
		var err error
		switch {
		case theirs.exists() && !own.exists() && !l.isHidden(path, theirs.isDir()):
			err = l.upper.inFolder(dir, func(fd int) error { return layer.MakeWhiteout(fd, name) })
		case theirs.isDir() && own.isDir() && !l.isCutOff(path):
			err = l.upper.inFolder(path, layer.SetOpaque)
		default:
			continue
		}
		if err != nil && !errors.Is(err, unix.EEXIST) {
			return refuse(err)
		}
		changed = true
	}
	if changed {
		return l.forget()
	}
	return nil
}
