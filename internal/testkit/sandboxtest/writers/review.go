package writers

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest/writers/fileop"
)

// claim is how much of a path has stopped following the host.
type claim int

const (
	// entered is a folder that the sandbox made or changed something in. It stays, and the host's names show in it.
	entered claim = iota + 1
	// owned is the sandbox's alone, with all below it, whether it is there or deleted.
	owned
)

// reviewModel keeps a plain folder, view, as a sandbox in review mode should see another, project.
// A file that follows the host is a hard link to the project's, so descriptors follow it too.
type reviewModel struct {
	h             *sandboxtest.Host
	project, view string
	worker        *Worker // in view
	claims        map[string]claim
	files         map[int]openFile // by slot, those open for reading
	// closeSlot closes a slot on both sides, once the model cannot say what it should show.
	closeSlot func(slot int)
}

type openFile struct {
	name string
	info fs.FileInfo
}

func lstat(top, name string) fs.FileInfo {
	info, _ := os.Lstat(filepath.Join(top, name)) // nil says enough
	return info
}

func isFolder(info fs.FileInfo) bool { return info != nil && info.IsDir() }

func isRegular(info fs.FileInfo) bool { return info != nil && info.Mode().IsRegular() }

func links(info fs.FileInfo) int { return int(info.Sys().(*syscall.Stat_t).Nlink) }

// resolve gives the name that a call reaches through symbolic links, the last one too if follow is set.
func resolve(top, name string, follow bool) string {
	for range 40 {
		folder, err := filepath.EvalSymlinks(filepath.Join(top, path.Dir(name)))
		if err != nil {
			break
		}
		name = path.Join(".", strings.TrimPrefix(folder, top), path.Base(name))
		target, err := os.Readlink(filepath.Join(top, name))
		if err != nil || !follow {
			break
		}
		name = path.Join(path.Dir(name), target)
	}
	return name
}

// inProject is what the project has under exactly this name, with no symbolic link on the way.
func (m *reviewModel) inProject(name string) fs.FileInfo {
	if folder := path.Dir(name); folder != "." && !isFolder(m.inProject(folder)) {
		return nil
	}
	return lstat(m.project, name)
}

// follow brings what the sandbox has not claimed in a folder up to date.
func (m *reviewModel) follow(folder string) {
	names := map[string]bool{}
	for _, top := range []string{m.project, m.view} {
		entries, _ := os.ReadDir(filepath.Join(top, folder)) // the project may have no such folder
		for _, entry := range entries {
			names[path.Join(folder, entry.Name())] = true
		}
	}
	for name := range names {
		want, have, place := m.inProject(name), lstat(m.view, name), filepath.Join(m.view, name)
		switch {
		case m.claims[name] == owned:
		case m.claims[name] == entered, isFolder(want) && isFolder(have):
			m.follow(name)
		case want == nil:
			m.h.Must(os.RemoveAll(place))
		case isFolder(want):
			m.h.Must(errors.Join(os.RemoveAll(place), os.Mkdir(place, 0o755), os.Chmod(place, want.Mode())))
			m.follow(name)
		case have == nil || !os.SameFile(want, have):
			m.h.Must(errors.Join(os.RemoveAll(place), os.Link(filepath.Join(m.project, name), place)))
		}
	}
}

// isUndefined reports a rename between two names of one file of the host's. On a
// disk it does nothing, but in review mode they part as soon as either is changed.
func (m *reviewModel) isUndefined(op fileop.Op) bool {
	if op.Kind != fileop.Rename && op.Kind != fileop.Exchange {
		return false
	}
	from, to := lstat(m.view, op.Path), lstat(m.view, op.To)
	return from != nil && to != nil && os.SameFile(from, to)
}

// removesEmptiedFolder reports a step of the host's that takes away a folder in which the sandbox
// has only deleted things. Having nothing in it to keep, the sandbox may or may not keep it.
func (m *reviewModel) removesEmptiedFolder(op fileop.Op) bool {
	if !slices.Contains([]fileop.Kind{fileop.Rmdir, fileop.RemoveTree, fileop.Rename, fileop.Exchange}, op.Kind) {
		return false
	}
	from, to := resolve(m.project, op.Path, false), resolve(m.project, op.To, false)
	for folder, c := range m.claims {
		if c == entered && (subpath.Within(folder, from) || subpath.Within(folder, to)) && !m.ownsAnythingIn(folder) {
			return true
		}
	}
	return false
}

func (m *reviewModel) ownsAnythingIn(folder string) bool {
	for name, c := range m.claims {
		if c == owned && subpath.Within(name, folder) && lstat(m.view, name) != nil {
			return true
		}
	}
	return false
}

// do carries out an op of the sandbox's.
func (m *reviewModel) do(op fileop.Op) fileop.Result {
	name, to := resolve(m.view, op.Path, false), resolve(m.view, op.To, false)
	existed := lstat(m.view, name) != nil
	switch op.Kind {
	case fileop.Open, fileop.OpenAppend, fileop.Close:
		delete(m.files, op.N)
	}
	switch op.Kind {
	case fileop.Write, fileop.WriteAt, fileop.Rewrite, fileop.Append, fileop.Truncate, fileop.Chmod, fileop.Backdate, fileop.OpenAppend:
		name = resolve(m.view, op.Path, true)
		if isRegular(lstat(m.view, name)) {
			m.copyUp(name, name)
			m.claim(name, owned)
		}
	}
	result := m.worker.Do(op)
	if result.Errno != 0 {
		return result
	}
	switch op.Kind {
	case fileop.Open:
		name = resolve(m.view, op.Path, true)
		m.files[op.N] = openFile{name, lstat(m.view, name)}
	case fileop.Write, fileop.Append, fileop.Create, fileop.Symlink:
		m.claim(name, owned)
	case fileop.Mkdir:
		m.claim(name, max(entered, m.claims[name]))
	case fileop.Unlink, fileop.Rmdir, fileop.RemoveTree:
		if existed {
			m.removed(name)
		}
	case fileop.Link:
		m.copyUp(name, name)
		m.h.Must(errors.Join(os.Remove(filepath.Join(m.view, to)), os.Link(filepath.Join(m.view, name), filepath.Join(m.view, to))))
		m.claim(name, owned)
		m.claim(to, owned)
	case fileop.Rename:
		m.copyUp(name, to)
		m.removed(name)
		m.claim(to, owned)
	case fileop.Exchange:
		m.copyUp(name, to)
		m.copyUp(to, name)
		m.claim(name, owned)
		m.claim(to, owned)
	}
	return result
}

func (m *reviewModel) claim(name string, c claim) {
	m.claims[name] = c
	for folder := path.Dir(name); folder != "."; folder = path.Dir(folder) {
		m.claims[folder] = max(entered, m.claims[folder])
	}
}

// removed keeps a name deleted only if the host has it. One that the sandbox made and removed leaves no trace.
func (m *reviewModel) removed(name string) {
	m.claim(name, owned)
	maps.DeleteFunc(m.claims, func(other string, _ claim) bool { return strings.HasPrefix(other, name+"/") })
	if m.inProject(name) == nil {
		delete(m.claims, name)
	}
}

func (m *reviewModel) isOwned(name string) bool {
	return name != "." && (m.claims[name] == owned || m.isOwned(path.Dir(name)))
}

// copyUp parts the files that were at one name, and are now at another or the same, from the project's.
func (m *reviewModel) copyUp(was, now string) {
	place, info := filepath.Join(m.view, now), lstat(m.view, now)
	if m.isOwned(was) {
		return
	}
	if isFolder(info) {
		entries, err := os.ReadDir(place)
		m.h.Must(err)
		for _, entry := range entries {
			m.copyUp(path.Join(was, entry.Name()), path.Join(now, entry.Name()))
		}
	}
	if !isRegular(info) {
		return
	}
	content, err := os.ReadFile(place)
	m.h.Must(errors.Join(err, os.Remove(place), os.WriteFile(place, content, 0o600)))
	m.h.Must(errors.Join(os.Chmod(place, info.Mode()), os.Chtimes(place, info.ModTime(), info.ModTime())))
	for slot, file := range m.files {
		if !os.SameFile(file.info, info) {
			continue
		}
		delete(m.files, slot)
		// Its two names are the project's and the view's. With more, a descriptor might belong to either file.
		if file.name == was && links(info) == 2 {
			m.worker.Must(fileop.Op{Kind: fileop.Open, Path: now, N: slot})
		} else {
			m.closeSlot(slot)
		}
	}
}
