package workspace

import (
	"errors"
	"fmt"
	"io/fs"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/risk"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// Found is an entry of a root.
type Found struct {
	Path string // relative to the root
	Kind tree.Kind
}

// Survey is what a sandbox without a file server needs mounts for. Each list is
// sorted, so a folder comes before what is in it.
type Survey struct {
	// Hidden is what to mask. It includes folders that cannot be listed.
	Hidden []Found
	// Protected is the files and folders to mount read-only in direct mode.
	Protected []Found
	// Pinned is the folders to mount on themselves in direct mode, before
	// Protected, so that they cannot be renamed away with what they hold.
	Pinned []string
}

// SurveyRoot walks a root without following links. hider may be nil; without
// direct, only Hidden is filled in.
func SurveyRoot(root string, hider *policy.Hider, direct bool) (s Survey, err error) {
	var guard risk.Guard
	if direct {
		guard = DirectGuard(root)
	}
	var mu sync.Mutex
	note := func(list *[]Found, f Found) {
		mu.Lock()
		defer mu.Unlock()
		*list = append(*list, f)
	}
	err = walk(root, func(f Found) bool {
		if hider != nil && hider.Hidden(f.Path, f.Kind == tree.Dir) {
			note(&s.Hidden, f)
			return false
		}
		dir, name := tree.Split(f.Path)
		_, folder := tree.Split(dir)
		inGit := folder == ".git" || slices.Contains(guard.GitDirs, dir)
		if direct && (f.Kind == tree.File || f.Kind == tree.Dir) &&
			(inGit && risk.Steers(name) || name == ".git" && f.Kind == tree.File || guard.Covers(f.Path) && (dir == "" || !guard.Covers(dir))) {
			note(&s.Protected, f)
		}
		// Git's objects are most of many projects, and have no names to hide.
		return !inGit || name != "objects"
	}, func(dir string) { note(&s.Hidden, Found{dir, tree.Dir}) })
	byPath := func(a, b Found) int { return strings.Compare(a.Path, b.Path) }
	slices.SortFunc(s.Hidden, byPath)
	slices.SortFunc(s.Protected, byPath)
	for _, f := range s.Protected {
		for dir := tree.Parent(f.Path); dir != ""; dir = tree.Parent(dir) {
			if _, name := tree.Split(dir); name == ".git" || guard.Refuses(dir) {
				s.Pinned = append(s.Pinned, dir)
			}
		}
	}
	slices.Sort(s.Pinned)
	s.Pinned = slices.Compact(s.Pinned)
	return s, err
}

// walk calls visit, from several goroutines, for each entry below root, and
// enters the folders that it accepts. closed is told of those it cannot list.
func walk(root string, visit func(Found) bool, closed func(dir string)) error {
	t, err := tree.Open(root)
	if err != nil {
		return err
	}
	defer t.Close()
	var (
		wg      sync.WaitGroup
		once    sync.Once
		failure error
		enter   func(dir string)
	)
	spare := make(chan struct{}, min(runtime.GOMAXPROCS(0), 16))
	enter = func(dir string) {
		var entries []fs.DirEntry
		f, err := t.Open(dir)
		if err == nil {
			entries, err = f.ReadDir(0)
			f.Close()
		}
		switch {
		case err == nil || tree.Missing(err):
		case dir != "" && errors.Is(err, fs.ErrPermission):
			closed(dir)
		default:
			once.Do(func() { failure = fmt.Errorf("look through the workspace: %w", err) })
		}
		for _, entry := range entries {
			found := Found{tree.Join(dir, entry.Name()), kindOf(entry.Type())}
			if !visit(found) || found.Kind != tree.Dir {
				continue
			}
			select {
			case spare <- struct{}{}:
				wg.Go(func() { enter(found.Path); <-spare })
			default:
				enter(found.Path)
			}
		}
	}
	enter("")
	wg.Wait()
	return failure
}

func kindOf(mode fs.FileMode) tree.Kind {
	switch mode {
	case 0:
		return tree.File
	case fs.ModeDir:
		return tree.Dir
	case fs.ModeSymlink:
		return tree.Link
	}
	return tree.Special
}

// DirectGuard returns what to protect in a root that is written directly. It
// reads the repository's settings and does not scan.
func DirectGuard(root string) (guard risk.Guard) {
	t, err := tree.Open(root)
	if err != nil {
		return guard
	}
	defer t.Close()
	var addGitDirs func(dir string, depth int)
	addGitDirs = func(dir string, depth int) {
		folders := []string{dir}
		if t.Kind(tree.Join(dir, "HEAD")) == tree.File {
			guard.GitDirs, folders = append(guard.GitDirs, dir), []string{tree.Join(dir, "modules"), tree.Join(dir, "worktrees")}
		}
		for _, folder := range folders {
			names, _ := t.List(folder)
			for _, name := range names {
				if path := tree.Join(folder, name); depth < 16 && t.Kind(path) == tree.Dir {
					addGitDirs(path, depth+1)
				}
			}
		}
	}
	_, common := gitDirsOf(root)
	if rel, inside := tree.Within(common, root); inside {
		addGitDirs(rel, 0)
	} else if isGitDir(t, "") {
		addGitDirs("", 0)
	}
	if kind := t.Kind(".git"); kind == tree.File || kind == tree.Link {
		guard.Paths = append(guard.Paths, ".git")
	}
	linked := aliases{}
	linked.inFolder(t, "")
	for path := range linked {
		if rel, inside := tree.Within(path, root); inside && rel != "" {
			guard.Paths = append(guard.Paths, rel)
		}
	}
	slices.Sort(guard.Paths)
	return guard
}

// DirectReport lists the files of a root that would run on the host later, and
// that were written since a run in direct mode began.
func DirectReport(root string, since time.Time) (notices []Notice, err error) {
	t, err := tree.Open(root)
	if err != nil {
		return nil, err
	}
	defer t.Close()
	linked := aliases{}
	linked.inFolder(t, "")
	rootIsGit := isGitDir(t, "")
	var mu sync.Mutex
	err = walk(root, func(f Found) bool {
		dir, name := tree.Split(f.Path)
		inGit := rootIsGit || strings.Contains("/"+dir+"/", "/.git/")
		finding, judge := directFinding(f, inGit)
		if why := linked.covers(tree.Join(root, f.Path), f.Kind == tree.Link); why != "" {
			finding, judge = risk.Finding{Held: true, Why: why}, nil
		}
		if finding.Held || judge != nil {
			e, _ := t.Stat(f.Path)
			// A folder counts if it was renamed into place, which leaves the
			// files in it untouched.
			written := e.CTime > since.UnixNano() && (e.Kind != tree.Dir || e.CTime != e.MTime)
			if written && judge != nil {
				data, err := t.Read(f.Path, maxSmallFile)
				finding = judge(nil, data, err != nil)
			}
			if written && finding.Held {
				mu.Lock()
				defer mu.Unlock()
				notices = append(notices, Notice{Path: f.Path, Why: finding.Why})
			}
		}
		return !inGit || name != "objects"
	}, func(string) {})
	slices.SortFunc(notices, func(a, b Notice) int { return strings.Compare(a.Path, b.Path) })
	return notices, err
}

func directFinding(f Found, inGit bool) (risk.Finding, risk.ContentJudge) {
	dir, name := tree.Split(f.Path)
	_, folder := tree.Split(dir)
	switch data := strings.Contains("/"+dir+"/", "/refs/"); {
	case !inGit && name == ".git" && f.Kind == tree.Dir:
	case !inGit && f.Kind != tree.Dir && !risk.OfPath(f.Path).Held:
		return risk.Finding{}, risk.ByContent(name)
	case !inGit:
		return risk.OfPath(f.Path), nil
	case data:
	case name == "config":
		return risk.Finding{}, risk.OfGitConfig
	case folder == "hooks":
		return risk.InGitDir("hooks/" + name), nil
	case risk.Steers(name) || name == "git-rebase-todo":
		return risk.InGitDir(name), nil
	}
	return risk.Finding{}, nil
}
