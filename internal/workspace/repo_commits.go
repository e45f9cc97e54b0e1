package workspace

import (
	"bytes"
	"encoding/hex"
	"path/filepath"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

const conflictReverts = "it would undo what you committed after the run began"

// maxComparedFile is the largest file that is searched for the lines of a commit.
const maxComparedFile = 16 << 20

// committed is a path that the user has committed since the sandbox took git's
// state. A side that lacks the path is the zero value.
type committed struct{ before, after gitfile.Staged }

// committedIn returns those paths for a worktree. It reads trees only if the
// user's HEAD has moved.
func (r *Repo) committedIn(member string) map[string]committed {
	if paths, done := r.committed[member]; done || r.baseRefs == nil {
		return paths
	}
	before, after := r.hostMove(member)
	paths := map[string]committed{}
	for _, e := range before {
		paths[e.Path] = committed{before: e.Staged}
	}
	for _, e := range after {
		if was := paths[e.Path].before; was == e.Staged {
			delete(paths, e.Path)
		} else {
			paths[e.Path] = committed{was, e.Staged}
		}
	}
	r.committed[member] = paths
	return paths
}

// hostMove returns the files of the commit that the run began on, and of the user's.
func (r *Repo) hostMove(member string) (before, after gitfile.Index) {
	base, host := r.baseRefs.checkout(member), r.hostRefs.checkout(member)
	if r.view.bases[r.path("reftable/tables.list")] == nil {
		if base.head == "" || base.commit == host.commit || !r.hash.IsID(host.commit) {
			return nil, nil
		}
		after, err := r.hostObjects().IndexOf(host.commit)
		if err == nil && r.hash.IsID(base.commit) {
			before, err = r.hostObjects().IndexOf(base.commit)
		}
		if err == nil {
			return before, after
		}
	}
	// The commits are in a reftable, or pruned. The indexes come nearest.
	index := tree.Join(member, "index")
	now, _ := r.view.project.Stat(r.path(index))
	if was := r.view.bases[r.path(index)]; was == nil || was.stamps(now) {
		return nil, nil
	}
	data, _, err := r.baseFile(index, gitfile.MaxIndex)
	before, baseErr := parseIndex(data, err, r.hash)
	data, _, err = r.hostRefs.loose(index, gitfile.MaxIndex)
	after, err = parseIndex(data, err, r.hash)
	if baseErr != nil || err != nil {
		return nil, nil
	}
	return before, after
}

// workTree returns the full path of a worktree's files, or nothing if there are none.
func (r *Repo) workTree(member string) string {
	if member != "" {
		data, _ := r.view.project.Read(r.path(member+"/gitdir"), maxSmallFile)
		return filepath.Dir(filepath.Clean(under(tree.Join(r.Abs(), member), string(bytes.TrimSpace(data)))))
	}
	if path := readConfig(r.view.project, r.path("config"), r.path("config.worktree")).Get("core.worktree"); path != "" {
		return filepath.Clean(under(r.Abs(), path))
	}
	if dir, name := tree.Split(r.Abs()); name == ".git" {
		return dir
	}
	return ""
}

// findReverts marks the files of the project that would undo a commit of the
// user's. The sandbox's git, with its older HEAD, takes such a commit for
// uncommitted edits, which `git stash`, `reset --hard` and `clean` take away.
func (r *Repo) findReverts(project *view) {
	if r.state == nil {
		return
	}
	for _, member := range r.members() {
		dir, inside := tree.Within(r.workTree(member), project.Path)
		if !inside || len(project.changes) == 0 {
			continue
		}
		for path, commit := range r.committedIn(member) {
			c := project.byPath[tree.Join(dir, path)]
			if c != nil && c.Conflict == "" && c.Refused == "" && !c.isFolder() && r.reverts(c, commit) {
				c.Conflict, r.state.needed = conflictReverts, true
				project.keepFolders(c)
			}
		}
	}
}

// keepFolders calls off the removal of the folders above a file that stays.
func (v *view) keepFolders(stays *Change) {
	for dir := tree.Parent(stays.Path); dir != ""; dir = tree.Parent(dir) {
		if c := v.byPath[dir]; c != nil && c.Old.Kind == tree.Dir && c.New.Kind != tree.Dir {
			c.Conflict = conflictStays
		}
	}
}

// reverts reports whether the sandbox's file shows no trace of a commit: it has
// none of the lines that this added, and all that it removed.
func (r *Repo) reverts(c *Change, commit committed) bool {
	if c.New.Kind == tree.None || c.New.Kind == tree.Dir {
		return commit.after.ID != ""
	}
	if commit.before.ID == commit.after.ID {
		return (c.New.Mode^commit.after.Mode)&0o100 != 0
	}
	before, ok1 := r.linesOf(commit.before)
	after, ok2 := r.linesOf(commit.after)
	data, err := c.ReadNew(maxComparedFile)
	if !ok1 || !ok2 || err != nil {
		return true
	}
	now := lineSet(data)
	for line := range after {
		if !before[line] && now[line] {
			return false
		}
	}
	for line := range before {
		if !after[line] && !now[line] {
			return false
		}
	}
	return true
}

func (r *Repo) linesOf(e gitfile.Staged) (lines map[string]bool, ok bool) {
	if e.ID == "" {
		return nil, true
	}
	object, err := r.hostObjects().Read(hex.EncodeToString([]byte(e.ID)))
	if err != nil || len(object.Data) > maxComparedFile {
		return nil, false
	}
	return lineSet(object.Data), true
}

// lineSet leaves out line ends, which git may convert.
func lineSet(data []byte) map[string]bool {
	lines := map[string]bool{}
	for line := range bytes.Lines(data) {
		lines[string(bytes.TrimRight(line, "\r\n"))] = true
	}
	return lines
}
