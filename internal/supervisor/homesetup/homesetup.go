// Package homesetup copies the caller's set-up for an agent into a sandbox's home, and restores it at each start.
// It runs on the host. All that is in the home, its own list of copies included, is hostile input.
package homesetup

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/glassroom-sandbox/glassroom/internal/base/filelock"
	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/policy"
)

const (
	listFile    = ".glassroom/setup.json"
	listVersion = 1
	// asideFolder keeps what a run had put in the place of a copy.
	asideFolder = ".glassroom/replaced"
	// maxFile is the most that is read of a file in the home.
	maxFile = 16 << 20
	// maxListed bounds the work that a forged list can cause.
	maxListed = 50_000
)

// Home is a sandbox's home folder.
type Home struct {
	// Dir is its path on the host, and Inside that in the sandbox.
	Dir, Inside string
	// Covered lists the paths in it that something is mounted on. They are left alone.
	Covered []string
}

// list says what the last start copied, so that the next can tell the run's changes from the caller's.
type list struct {
	Version int               `json:"version"`
	Files   map[string]copied `json:"files"`
	Notes   []string          `json:"notes,omitempty"`
}

// copied has the digest of a file, or the text of settings.
type copied struct {
	Preset   string `json:"preset"`
	Digest   string `json:"sha256,omitempty"`
	Settings string `json:"settings,omitempty"`
}

type restorer struct {
	root     *os.Root
	setAside []string
	// lastFolder is known to be in order.
	lastFolder string
}

// Restore makes the home's copies equal to the set-up's files under ~/, and removes those that it no longer has.
// It returns what the user has not yet been told.
func (h Home) Restore(ctx context.Context, setup policy.Setup) (notes []string, err error) {
	// Runs that share the home take turns. The lock is on the folder above, which no workload can lock.
	lock, err := filelock.Wait(ctx, path.Dir(h.Dir), os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	root, err := os.OpenRoot(h.Dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	r := &restorer{root: root}
	listed, _, _ := r.read(listFile)
	before, now := parseList(listed), list{Version: listVersion, Files: map[string]copied{}, Notes: setup.Notes}

	wanted, presets := map[string]policy.SetupFile{}, map[string]bool{}
	for _, file := range setup.Files {
		presets[file.Preset] = true
		if name, inHome := strings.CutPrefix(file.Path, "~/"); inHome && !subpath.Within(name, h.Covered...) {
			wanted[name] = file
		}
	}
	for name, was := range before.Files {
		if !presets[was.Preset] || subpath.Within(name, h.Covered...) {
			now.Files[name] = was
		} else if _, stays := wanted[name]; !stays {
			r.withdraw(name, was)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		if err := r.makeFolders(path.Dir(name), r.moveAside); err != nil {
			return nil, fmt.Errorf("~/%s: %w", name, err)
		}
		r.lastFolder = path.Dir(name)
		if file := wanted[name]; file.Settings {
			text := strings.ReplaceAll(file.Content, policy.HomeRef, h.Inside)
			now.Files[name], err = copied{Preset: file.Preset, Settings: text}, r.merge(name, before.Files[name].Settings, text)
		} else {
			now.Files[name], err = copied{Preset: file.Preset, Digest: digest(file.Content)}, r.copy(name, before.Files[name], file)
		}
		if err != nil {
			return nil, fmt.Errorf("~/%s: %w", name, err)
		}
	}
	if text, _ := json.Marshal(now); string(text) != listed { // strings always marshal
		err = r.write(listFile, string(text), 0o600)
	}
	notes = slices.DeleteFunc(slices.Clone(setup.Notes), func(note string) bool { return slices.Contains(before.Notes, note) })
	if len(r.setAside) > 0 {
		notes = append(notes, fmt.Sprintf("your set-up is restored over what a run left at %.300s; that is kept in %s",
			"~/"+strings.Join(r.setAside, ", ~/"), path.Join(h.Dir, asideFolder)))
	}
	return notes, err
}

// parseList takes a list that cannot be used for an empty one.
func parseList(text string) (l list) {
	if json.Unmarshal([]byte(text), &l) != nil || l.Version != listVersion || len(l.Files) > maxListed {
		return list{}
	}
	maps.DeleteFunc(l.Files, func(name string, _ copied) bool { return !fs.ValidPath(name) || name == "." })
	return l
}

func digest(content string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(content))) }

func (r *restorer) copy(name string, was copied, file policy.SetupFile) error {
	mode := fs.FileMode(0o600)
	if file.Executable {
		mode = 0o700
	}
	content, has, err := r.read(name)
	if err == nil && content == file.Content && has == mode {
		return nil
	}
	if err != nil || content != file.Content && digest(content) != was.Digest {
		if err := r.moveAside(name); err != nil {
			return err
		}
	}
	return r.write(name, file.Content, mode)
}

// withdraw takes back a copy that the set-up no longer has. What fails stays, as the workload's own.
func (r *restorer) withdraw(name string, was copied) {
	content, _, err := r.read(name)
	switch {
	case err != nil:
		return
	case was.Settings != "":
		_ = r.merge(name, was.Settings, "")
	case digest(content) == was.Digest:
		_ = r.root.Remove(name)
	default:
		_ = r.moveAside(name)
	}
	for dir := path.Dir(name); dir != "." && r.root.Remove(dir+"/") == nil; {
		dir = path.Dir(dir)
	}
}

// read returns a plain file of a bounded size. It does not wait for a pipe.
func (r *restorer) read(name string) (content string, mode fs.FileMode, err error) {
	info, err := r.root.Lstat(name)
	if err != nil {
		return "", 0, err
	}
	if !info.Mode().IsRegular() || info.Size() > maxFile {
		return "", 0, fs.ErrInvalid
	}
	f, err := r.root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return "", 0, err
	}
	defer f.Close()
	if now, err := f.Stat(); err != nil || !now.Mode().IsRegular() {
		return "", 0, fs.ErrInvalid
	}
	data := make([]byte, info.Size())
	_, err = io.ReadFull(f, data)
	return string(data), info.Mode().Perm(), err
}

// write replaces a file in one step, since another run may be reading it.
func (r *restorer) write(name, content string, mode fs.FileMode) error {
	if err := r.makeFolders(path.Dir(name), r.moveAside); err != nil {
		return err
	}
	if info, err := r.root.Lstat(name); err == nil && info.IsDir() {
		if err := r.moveAside(name); err != nil {
			return err
		}
	}
	temporary := path.Join(path.Dir(name), ".glassroom-"+rand.Text())
	f, err := r.root.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = f.WriteString(content)
	if err = errors.Join(err, f.Close()); err == nil {
		err = r.root.Rename(temporary, name)
	}
	if err != nil {
		_ = r.root.Remove(temporary) // the first error says more
	}
	return err
}

// makeFolders makes a path of real folders, and has evict take away whatever else is in the way.
func (r *restorer) makeFolders(dir string, evict func(name string) error) error {
	if dir == "." || dir == r.lastFolder {
		return nil
	}
	if err := r.makeFolders(path.Dir(dir), evict); err != nil {
		return err
	}
	switch info, err := r.root.Lstat(dir); {
	case err != nil:
	case !info.IsDir():
		if err := evict(dir); err != nil {
			return err
		}
	case info.Mode()&0o700 != 0o700:
		return r.root.Chmod(dir, 0o700)
	default:
		return nil
	}
	return r.root.Mkdir(dir, 0o700)
}

// moveAside keeps the last thing that a run left at a path, if there is one.
func (r *restorer) moveAside(name string) error {
	if _, err := r.root.Lstat(name); err != nil {
		return nil //nolint:nilerr // nothing is there, or write will clear the way to it
	}
	if subpath.Within(asideFolder, name) || subpath.Within(name, asideFolder) {
		return r.root.RemoveAll(name)
	}
	aside := path.Join(asideFolder, name)
	if err := r.makeFolders(path.Dir(aside), r.root.Remove); err != nil {
		return err
	}
	if err := r.root.RemoveAll(aside); err != nil {
		return err
	}
	r.setAside = append(r.setAside, name)
	return r.root.Rename(name, aside)
}
