package fileserver

import (
	"maps"
	"strings"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
)

// moment has the stamps, by path, of the host's files that say what is checked out in one worktree.
type moment map[string]rawfs.Stamp

// moment is for a gitPlace.top.
func (n *node) moment() moment {
	s, common := n.share, n.git.repo.path
	m := moment{}
	add := func(path string) bool {
		st, err := rawfs.StatAt(s.folders.Source, path)
		if m[path] = (rawfs.Stamp{}); err == nil {
			m[path] = rawfs.StampOf(&st)
		}
		return err == nil
	}
	for _, name := range []string{"HEAD", "index", "MERGE_HEAD"} {
		add(subpath.Join(n.origin, name))
	}
	data, _ := s.hider.readFile(subpath.Join(n.origin, "HEAD"))
	branch, symbolic := strings.CutPrefix(strings.TrimSpace(string(data)), gitfile.SymbolicPrefix)
	if symbolic && gitfile.ValidRefName(branch) && !add(subpath.Join(common, branch)) {
		add(subpath.Join(common, "packed-refs"))
	}
	for _, tables := range []string{subpath.Join(n.origin, "reftable"), subpath.Join(common, "reftable")} {
		if fd, _, err := openBeneath(s.folders.Source, tables); err == nil {
			entries, _ := readFolder(fd)
			closeAll(fd)
			for _, e := range entries {
				if !strings.HasSuffix(e.name, ".lock") {
					add(subpath.Join(tables, e.name))
				}
			}
		}
	}
	return m
}

// refs is the moment less its index.
func (m moment) refs(top string) moment {
	refs := maps.Clone(m)
	delete(refs, subpath.Join(top, "index"))
	return refs
}

// settledMoment waits, briefly, while the host's git is between its index and its refs.
func (n *node) settledMoment() moment {
	for start := time.Now(); ; time.Sleep(time.Millisecond) {
		m := n.moment()
		var moved int64
		for _, ref := range m.refs(n.origin) {
			moved = max(moved, layer.Nanos(ref.CTime))
		}
		// A commit moves the branch, and then puts its locked index in place.
		lock, err := rawfs.StatAt(n.lower, "index.lock")
		committing := err == nil && layer.Nanos(lock.Ctime) <= moved && since(moved) < 2*time.Second
		// A switch, a merge or a rebase writes the index, and then moves HEAD.
		written := layer.Nanos(m[subpath.Join(n.origin, "index")].CTime)
		switching := written > moved && since(written) < 30*time.Millisecond
		if waited := time.Since(start); (!committing || waited > 2*time.Second) && (!switching || waited > 200*time.Millisecond) {
			return m
		}
	}
}

// since is how far a file's time is from now. Another machine may have set it.
func since(nanos int64) time.Duration { return time.Since(time.Unix(0, nanos)).Abs() }
