// Package judge decides what a sandbox gets of each of the host's files: the file, nothing, its
// settings without their secrets, or what git has committed. The file server, the supervisor and a
// review all ask it, so that they agree. It runs on the host and in the jails that serve files.
//
// It reads only below the folders that it is given, and follows no link. Paths are the host's, in full.
package judge

import (
	"io/fs"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/hide"
)

// Root is a shared folder.
type Root struct {
	Path string
	// As is the path by which the policy names it, if it does. ~/.aws may be a link to any name.
	As string
	// FD, for New, may be an O_PATH descriptor. The caller keeps it open.
	FD int
}

// Judge is safe for concurrent use.
type Judge struct {
	rules hide.Rules
	// folded has the patterns in lower case.
	hider, folded *hide.Hider
	mixedCase     bool
	roots         atomic.Pointer[[]Root]
	opened        []int

	// searched is closed once links has those that were there at the start.
	searched chan struct{}
	links    atomic.Pointer[[]link]

	mu       sync.Mutex
	harmless map[rawfs.ID]rawfs.Stamp
	verdicts map[string]*remembered
	repos    map[string]*repository
}

// New starts to look for links to credentials. Its error is that of hide.New.
func New(rules hide.Rules, roots []Root) (*Judge, error) {
	j := &Judge{
		rules: rules, searched: make(chan struct{}),
		harmless: map[rawfs.ID]rawfs.Stamp{}, verdicts: map[string]*remembered{}, repos: map[string]*repository{},
	}
	fold := func(patterns []string) (folded []string) {
		for _, p := range patterns {
			folded = append(folded, strings.ToLower(p))
			j.mixedCase = j.mixedCase || strings.ToLower(p) != p
		}
		return folded
	}
	var err error
	if j.hider, err = hide.New(rules.Hide, rules.Show); err != nil {
		return nil, err
	}
	if j.folded, err = hide.New(fold(rules.Hide), fold(rules.Show)); err != nil {
		return nil, err
	}
	// The outermost comes first, since a repository may lie above the others.
	roots = slices.SortedStableFunc(slices.Values(roots), func(a, b Root) int { return len(a.Path) - len(b.Path) })
	j.roots.Store(&roots)
	j.links.Store(new([]link))
	go func() {
		defer close(j.searched)
		j.searchLinks()
	}()
	return j, nil
}

// Open is New for the host, which finds the roots by their paths.
func Open(rules hide.Rules, roots ...Root) (j *Judge, err error) {
	var opened []int
	for i := 0; i < len(roots) && err == nil; i++ {
		if roots[i].FD, err = rawfs.Open(unix.AT_FDCWD, roots[i].Path, unix.O_PATH, rawfs.NoLinks); err != nil {
			err = &fs.PathError{Op: "open", Path: roots[i].Path, Err: err}
		} else {
			opened = append(opened, roots[i].FD)
		}
	}
	if err == nil {
		j, err = New(rules, roots)
	}
	if err != nil {
		closeAll(opened)
		return nil, err
	}
	j.opened = opened
	return j, nil
}

func closeAll(fds []int) {
	for _, fd := range fds {
		unix.Close(fd)
	}
}

// Close lets go of what the judge has opened.
func (j *Judge) Close() {
	<-j.searched
	j.mu.Lock()
	defer j.mu.Unlock()
	j.closeRepositories()
	closeAll(j.opened)
}

// Replace is for a root that the host has put another folder in the place of.
func (j *Judge) Replace(path string, fd int) {
	<-j.searched
	j.mu.Lock()
	defer j.mu.Unlock()
	roots := slices.Clone(*j.roots.Load())
	for i := range roots {
		if roots[i].Path == path {
			roots[i].FD = fd
		}
	}
	j.roots.Store(&roots)
}

// Class says by names alone what may be at a path. kind is S_IFREG or the like.
// Unless it is hide.Ordinary, Examine has the last word.
func (j *Judge) Class(path string, kind uint32) hide.Class {
	<-j.searched
	if kind == unix.S_IFLNK {
		j.noteLink(path)
	}
	class := j.byName(path, kind == unix.S_IFDIR)
	for _, l := range *j.links.Load() {
		if rest, ok := below(path, l.target); ok && (class == hide.Always || !j.isExempt(path)) {
			class = max(class, j.byName(l.path+rest, kind == unix.S_IFDIR))
		}
	}
	if kind != unix.S_IFREG && class != hide.Always && (kind != unix.S_IFLNK || class != hide.Secret) {
		return hide.Ordinary
	}
	return class
}

func (j *Judge) byName(path string, isDir bool) hide.Class {
	if _, madeUp := j.rules.MadeUp[path]; madeUp {
		return hide.Settings
	}
	class := hide.Ordinary
	if rest, ok := below(path, j.rules.Workspace); ok {
		class = j.inWorkspace(path, rest, isDir)
	} else if !isDir && !j.hider.ShowsName(path) {
		class = hide.ByName(path)
		for _, root := range *j.roots.Load() {
			if rest, ok := below(path, root.Path); ok && root.As != "" && root.As != root.Path {
				named := root.As + rest
				if class = max(class, hide.ByName(named)); j.hider.ShowsName(named) {
					class = hide.Ordinary
				}
			}
		}
	}
	if class != hide.Always && slices.Contains(j.rules.Named, path) {
		return hide.Ordinary
	}
	return class
}

func (j *Judge) inWorkspace(path, rel string, isDir bool) hide.Class {
	if len(j.rules.Hide) > 0 {
		if lower := strings.ToLower(rel); (j.mixedCase || lower != rel) && j.folded.Hidden(lower, isDir) && j.ignoresCase(path, rel) {
			return hide.Always
		}
	}
	return j.hider.Class(rel, isDir)
}

// ignoresCase reports whether a path of the workspace leads to the same file in another letter
// case, as on a Windows drive, where SECRETS would open secrets.
func (j *Judge) ignoresCase(path, rel string) bool {
	other := strings.ToLower(rel)
	if other == rel {
		other = strings.ToUpper(rel)
	}
	a, errA := j.stat(path)
	b, errB := j.stat(j.rules.Workspace + other)
	return other != rel && errA == nil && errB == nil && rawfs.IDOf(&a) == rawfs.IDOf(&b)
}

// isExempt reports whether the policy itself says that a file is to be seen.
func (j *Judge) isExempt(path string) bool {
	rest, ok := below(path, j.rules.Workspace)
	return ok && j.hider.Exempts(rest) || !ok && j.hider.ShowsName(path) || slices.Contains(j.rules.Named, path)
}

// below returns the rest of a path that is folder or lies in it. That is empty, or starts with a slash.
func below(path, folder string) (rest string, ok bool) {
	rest, ok = strings.CutPrefix(path, folder)
	return rest, ok && folder != "" && (rest == "" || rest[0] == '/')
}
