package workspace

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/credential/judge"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/hide"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/risk"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// found is an entry of a root.
type found struct {
	Path string
	Kind tree.Kind
	// folder is a descriptor of the one that it is in, while it is visited.
	folder int
}

// Survey is what a sandbox without a file server needs mounts for. The paths are
// relative to the root, and sorted.
type Survey struct {
	// Withheld is what the sandbox may not have as it is.
	Withheld map[string]judge.Verdict
	// Closed is the folders that cannot be listed.
	Closed []string
	// Protected is the files and folders to mount read-only in direct mode.
	Protected []string
}

// SurveyRoot walks a root without following links, and passes over what skip accepts.
// guard is nil unless the root is written directly.
func SurveyRoot(root string, hiding *judge.Judge, skip func(path string) bool, guard *risk.Guard) (s Survey, err error) {
	s.Withheld = map[string]judge.Verdict{}
	var mu sync.Mutex
	note := func(list *[]string, path string) {
		mu.Lock()
		defer mu.Unlock()
		*list = append(*list, path)
	}
	err = walk(root, func(f found) bool {
		if skip(f.Path) {
			return false
		}
		path := root + "/" + f.Path
		if class := hiding.Class(path, f.Kind.Mode()); class != hide.Ordinary {
			if verdict := hiding.In(f.folder, path, class); verdict.Withholds() {
				mu.Lock()
				defer mu.Unlock()
				s.Withheld[f.Path] = verdict
				return false
			}
		}
		dir, name := subpath.Split(f.Path)
		_, folder := subpath.Split(dir)
		inGit := folder == ".git" || guard != nil && slices.Contains(guard.GitDirs, dir)
		if guard != nil && (f.Kind == tree.File || f.Kind == tree.Dir) {
			covered := guard.Covers(f.Path) && (dir == "" || !guard.Covers(dir))
			if covered || inGit && risk.CanRunPrograms(name) || name == ".git" && f.Kind == tree.File {
				note(&s.Protected, f.Path)
			}
		}
		// Git's objects are most of many projects, and have no names to hide.
		return !inGit || name != "objects"
	}, func(dir string) { note(&s.Closed, dir) })
	slices.Sort(s.Closed)
	slices.Sort(s.Protected)
	return s, err
}

// walk calls visit, from several goroutines, for each entry below root, and
// enters the folders that it accepts. closed is told of those it cannot list.
func walk(root string, visit func(found) bool, closed func(dir string)) error {
	t, err := tree.Open(root)
	if err != nil {
		return err
	}
	defer t.Close()
	var group errgroup.Group
	group.SetLimit(min(runtime.GOMAXPROCS(0), 16))
	var enter func(dir string) error
	enter = func(dir string) (failure error) {
		var entries []fs.DirEntry
		f, err := t.Open(dir)
		if err == nil {
			defer f.Close()
			entries, err = f.ReadDir(0)
		}
		switch {
		case err == nil || tree.Missing(err):
		case dir != "" && errors.Is(err, fs.ErrPermission):
			closed(dir)
		default:
			failure = fmt.Errorf("look through the workspace: %w", err)
		}
		for _, entry := range entries {
			next := found{subpath.Join(dir, entry.Name()), kindOf(entry.Type()), int(f.Fd())}
			if visit(next) && next.Kind == tree.Dir && !group.TryGo(func() error { return enter(next.Path) }) {
				failure = cmp.Or(failure, enter(next.Path))
			}
		}
		return failure
	}
	return cmp.Or(enter(""), group.Wait())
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
		if t.Kind(subpath.Join(dir, "HEAD")) == tree.File {
			guard.GitDirs, folders = append(guard.GitDirs, dir), []string{subpath.Join(dir, "modules"), subpath.Join(dir, "worktrees")}
		}
		for _, folder := range folders {
			names, _ := t.List(folder)
			for _, name := range names {
				if path := subpath.Join(folder, name); depth < 16 && t.Kind(path) == tree.Dir {
					addGitDirs(path, depth+1)
				}
			}
		}
	}
	_, common := gitDirsOf(root)
	if rel, inside := subpath.Rel(common, root); inside {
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
		if rel, inside := subpath.Rel(path, root); inside && rel != "" {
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
	err = walk(root, func(f found) bool {
		dir, name := subpath.Split(f.Path)
		inGit := rootIsGit || strings.Contains("/"+dir+"/", "/.git/")
		finding, judge := directFinding(f, inGit)
		if why := linked.covers(subpath.Join(root, f.Path), f.Kind == tree.Link); why != "" {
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

func directFinding(f found, inGit bool) (risk.Finding, risk.ContentJudge) {
	dir, name := subpath.Split(f.Path)
	_, folder := subpath.Split(dir)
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
	case risk.CanRunPrograms(name) || name == "git-rebase-todo":
		return risk.InGitDir(name), nil
	}
	return risk.Finding{}, nil
}
