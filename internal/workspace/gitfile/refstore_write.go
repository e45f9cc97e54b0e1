package gitfile

import (
	"maps"
	"path"
	"slices"
)

// Move gives a ref another value. An empty value is none.
type Move struct {
	Name, Old, New string
	// Peeled is what New leads to, if that is a tag.
	Peeled string
	// Log is added to the ref's log. That of Stash is the whole log.
	Log []LogEntry
}

func (m Move) replacesLog() bool { return m.Name == Stash || m.New == "" }

// FileKind says what a file of a ref store is for.
type FileKind int

// The kinds of file, in the order in which they are to be written.
const (
	Table FileKind = iota
	PackedRefs
	LooseRef
	TableList
	StashLog
	Log
)

// Write is a file of a git folder that is to change.
type Write struct {
	Path string
	Kind FileKind
	// Content is nil if the file is to go.
	Content []byte
}

// Packed returns the id that a ref has in packed-refs, if any.
func (r *Refs) Packed(name string) string { return r.packed[name] }

// Writes returns the files that make some moves. It changes nothing.
func (r *Refs) Writes(moves []Move) (writes []Write, err error) {
	tables, unpacked := map[string][]Move{}, map[string]bool{}
	for _, m := range moves {
		if r.inTable(m.Name) {
			var worktree string
			worktree, m.Name = SplitWorktree(m.Name)
			tables[worktree] = append(tables[worktree], m)
			continue
		}
		if m.New == "" {
			writes = append(writes, Write{m.Name, LooseRef, nil})
			unpacked[m.Name] = r.packed[m.Name] != ""
		} else if m.New != m.Old {
			writes = append(writes, Write{m.Name, LooseRef, []byte(m.New + "\n")})
		}
		if log := logPath(m.Name); m.Name == Stash {
			writes = append(writes, Write{log, StashLog, appendLog(nil, r.hash, m.Log...)})
		} else if m.replacesLog() {
			writes = append(writes, Write{log, Log, nil})
		} else if old, _, err := r.Read(log, MaxIndex); len(m.Log) > 0 && err == nil {
			writes = append(writes, Write{log, Log, appendLog(old, r.hash, m.Log...)})
		}
	}
	if slices.Contains(slices.Collect(maps.Values(unpacked)), true) {
		data, _, err := r.Read("packed-refs", MaxIndex)
		if err != nil {
			return nil, err
		}
		writes = append(writes, Write{"packed-refs", PackedRefs, withoutPackedRefs(data, func(name string) bool { return unpacked[name] })})
	}
	for _, worktree := range slices.Sorted(maps.Keys(tables)) {
		s, err := r.stack(worktree)
		if err != nil {
			return nil, err
		}
		name, table, err := s.table(tables[worktree])
		if err != nil {
			return nil, err
		}
		dir := path.Join(worktree, "reftable")
		list := slices.Concat(s.list, []byte(name+"\n"))
		writes = append(writes, Write{dir + "/" + name, Table, table}, Write{dir + "/tables.list", TableList, list})
	}
	return writes, nil
}
