package gitfile

import (
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
)

// MaxRefFile is the size of the largest loose ref that is read.
const MaxRefFile = 8 << 10

// Unreadable is the value of a ref that is there, but cannot be read.
const Unreadable = "?"

// Folder is a git folder, or a record of one.
type Folder interface {
	// Read returns a file. found is false if there is none.
	Read(name string, limit int64) (data []byte, found bool, err error)
	// Files returns the paths of the files below a folder, relative to the git folder.
	Files(dir string) []string
}

// Refs reads the refs of a repository, whether loose, packed or in reftables.
// Names are relative to the git folder: refs/heads/main, HEAD or worktrees/NAME/HEAD.
type Refs struct {
	Folder
	hash   Hash
	packed map[string]string
	// stacks is nil unless the refs are in reftables. It has one for each worktree that was asked about.
	stacks map[string]*stack
}

// UsesReftable reports whether a repository's settings keep its refs in reftables.
func (c Config) UsesReftable() bool { return c.Get("extensions.refstorage") == "reftable" }

// OpenRefs reads the refs that a repository keeps in bulk.
func OpenRefs(folder Folder, config Config) (r *Refs, err error) {
	r = &Refs{Folder: folder, hash: config.Hash()}
	if config.UsesReftable() {
		r.stacks = map[string]*stack{}
		_, err = r.stack("")
		return r, err
	}
	data, _, err := folder.Read("packed-refs", MaxIndex)
	if err == nil {
		r.packed, err = ParsePackedRefs(data, r.hash)
	}
	return r, err
}

// SplitWorktree divides a path in a git folder into the linked worktree's
// folder that it is in, if any, and the rest.
func SplitWorktree(name string) (worktree, rest string) {
	parts := strings.SplitN(name, "/", 3)
	if parts[0] != "worktrees" || len(parts) == 1 {
		return "", name
	}
	return "worktrees/" + parts[1], strings.Join(parts[2:], "")
}

func (r *Refs) stack(worktree string) (s *stack, err error) {
	if s = r.stacks[worktree]; s == nil {
		s, err = readStack(r.Folder, path.Join(worktree, "reftable"), r.hash)
		r.stacks[worktree] = s
	}
	return s, err
}

// inTable reports whether a ref is kept in a reftable. A merge's other side never is.
func (r *Refs) inTable(name string) bool { return r.stacks != nil && path.Base(name) != "MERGE_HEAD" }

// Value returns what a ref is set to, valid or not. It is empty if there is no such ref.
func (r *Refs) Value(name string) string {
	if r.inTable(name) {
		worktree, rest := SplitWorktree(name)
		if s, err := r.stack(worktree); err == nil {
			return s.refs[rest]
		}
		return Unreadable
	}
	data, found, err := r.Read(name, MaxRefFile)
	if !found {
		return r.packed[name]
	}
	if value, _ := ParseRef(data, r.hash); err == nil && value != "" {
		return value
	}
	return Unreadable
}

// Follow returns the last ref that a ref's value names, if any, and what that is set to.
func Follow(start string, value func(name string) string) (ref, end string) {
	const mostSymbolic = 5 // as in git
	end = start
	for range mostSymbolic {
		if name, symbolic := strings.CutPrefix(end, SymbolicPrefix); symbolic && ValidRefName(name) {
			ref, end = name, value(name)
		}
	}
	return ref, end
}

// bulk returns the refs that have no file of their own.
func (r *Refs) bulk() map[string]string {
	if r.stacks != nil {
		return r.stacks[""].refs
	}
	return r.packed
}

// Names returns the refs below refs/, sorted.
func (r *Refs) Names() []string { return r.withLoose(slices.Collect(maps.Keys(r.bulk()))) }

// MayDiffer returns the refs below refs/ that need not be as in other, sorted. The
// Files of r must list those of both. The stash is always among them, since it has a list too.
func (r *Refs) MayDiffer(other *Refs) []string {
	names, ours, theirs := []string{Stash}, r.bulk(), other.bulk()
	for _, side := range []map[string]string{ours, theirs} {
		for name := range side {
			if ours[name] != theirs[name] {
				names = append(names, name)
			}
		}
	}
	return r.withLoose(names)
}

func (r *Refs) withLoose(names []string) []string {
	if r.stacks == nil {
		names = append(names, r.Files("refs")...)
	}
	names = slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, "refs/") || layer.IsGitLock(name) })
	slices.Sort(names)
	return slices.Compact(names)
}

func logPath(name string) string {
	worktree, rest := SplitWorktree(name)
	return path.Join(worktree, "logs", rest)
}

// Log returns the log of a ref, oldest first. One that cannot be read is like none.
func (r *Refs) Log(name string) []LogEntry {
	if r.stacks != nil {
		worktree, rest := SplitWorktree(name)
		if s, err := r.stack(worktree); err == nil {
			return s.log(rest)
		}
		return nil
	}
	data, _, _ := r.Read(logPath(name), MaxIndex)
	return ParseLog(data, r.hash)
}

// Stashes returns the stashes, oldest first.
func (r *Refs) Stashes() []LogEntry {
	top := r.Value(Stash)
	if !r.hash.IsID(top) {
		return nil
	}
	log := slices.DeleteFunc(r.Log(Stash), func(e LogEntry) bool { return e.New == "" })
	if len(log) == 0 || log[len(log)-1].New != top {
		log = append(log, LogEntry{New: top})
	}
	return log
}
