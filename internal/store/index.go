package store

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
)

// The two sets of finished runs that a folder's next run asks about.
const (
	setUnapplied = "unapplied"
	setHomes     = "homes"
)

func (s *Store) folderIndex(folder string) string {
	sum := sha256.Sum256([]byte(folder))
	return s.Path("folders", hex.EncodeToString(sum[:12]))
}

// place is the folder that a run belongs to.
func (i Info) place() string { return cmp.Or(i.Project, i.Folder) }

func (r *Run) liveMarker() string { return r.store.Path("live", r.ID) }

// setMarker is named so that a set lists in order of starting.
func (r *Run) setMarker(set string, info Info) string {
	return filepath.Join(r.store.folderIndex(info.place()), set, fmt.Sprintf("%016x-%s", info.Started.UnixNano(), r.ID))
}

// mark makes a marker. A hard link needs no new inode.
func (r *Run) mark(path string) error {
	err := withParent(path, func(path string) error { return os.Link(r.Path(lockFile), path) })
	if err == nil || errors.Is(err, fs.ErrExist) {
		return nil
	}
	return os.WriteFile(path, nil, 0o600)
}

func (r *Run) takeName() error {
	name := r.info.Name
	if name == "" {
		return nil
	}
	s := r.store
	holder := name
	if !validID(name) || !exists(s.Path("runs", name)) {
		if old, ok := s.named(name); ok && !exists(s.Path("runs", old)) {
			_ = os.Remove(s.Path("names", name))
		}
		err := withParent(s.Path("names", name), func(path string) error { return os.Symlink(r.ID, path) })
		if !errors.Is(err, fs.ErrExist) {
			return err
		}
		holder, _ = s.named(name)
	}
	return fmt.Errorf("the name %s belongs to run %s; choose another, or free it with `glassroom rm %[1]s`", name, holder)
}

func (s *Store) named(name string) (id string, ok bool) {
	id, err := os.Readlink(s.Path("names", name))
	return id, err == nil && validID(id)
}

func (r *Run) addToFolders() error {
	folders := []string{r.info.place()}
	if !subpath.Within(r.info.Folder, folders[0]) {
		folders = append(folders, r.info.Folder)
	}
	for _, folder := range folders {
		f, err := OpenLocked(filepath.Join(r.store.folderIndex(folder), "runs"), os.O_APPEND)
		if err != nil {
			return err
		}
		_, err = f.WriteString(r.ID + "\n")
		if err = errors.Join(err, f.Close()); err != nil {
			return err
		}
	}
	return nil
}

// indexed returns the ids of a folder's runs, oldest first.
func (s *Store) indexed(folder string) ([]string, error) {
	index, err := os.ReadFile(filepath.Join(s.folderIndex(folder), "runs"))
	return indexedIDs(index), ignoreMissing(err)
}

// withIndex locks the file that lists a folder's runs, while use has their ids.
func withIndex(path string, use func(ids []string) error) error {
	f, err := OpenLocked(path, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	index, err := io.ReadAll(f)
	if err != nil {
		return err
	}
	return use(indexedIDs(index))
}

func writeIndex(path string, ids []string) error {
	return WriteFile(path, []byte(strings.Join(ids, "\n")+"\n"))
}

// indexedIDs reads a folder's list of runs.
func indexedIDs(index []byte) []string {
	ids := strings.Fields(string(index))
	for i, line := range ids {
		// A write that a full disk cut short leaves its start before the next id.
		ids[i] = line[max(0, len(line)-idLength):]
	}
	return ids
}

// reindex puts a finished run in the set that it now belongs to.
func (r *Run) reindex(info Info) error {
	unapplied, homes := r.setMarker(setUnapplied, info), r.setMarker(setHomes, info)
	if r.unapplied(info) {
		_ = os.Remove(homes)
		return r.mark(unapplied)
	}
	_ = os.Remove(unapplied)
	switch {
	case info.Evidence, info.KeepsWorktree():
		return nil
	case info.Changes.State == Discarded, info.Changes.State == Continued:
		return r.dropHome()
	case exists(r.HomeDir()) || exists(r.HomeDir()+SealedSuffix):
		return r.mark(homes)
	}
	return nil
}

func (r *Run) dropHome() error {
	return errors.Join(RemoveTree(r.HomeDir()), RemoveTree(r.HomeDir()+SealedSuffix))
}

func (r *Run) unindex(info Info) {
	if id, _ := r.store.named(info.Name); id == r.ID {
		_ = os.Remove(r.store.Path("names", info.Name))
	}
	_ = os.Remove(r.liveMarker())
	r.leaveSets(info)
}

func (r *Run) leaveSets(info Info) {
	_ = os.Remove(r.setMarker(setUnapplied, info))
	_ = os.Remove(r.setMarker(setHomes, info))
}

// LatestUnapplied returns the ids of a project's finished runs that have unapplied
// changes, newest first, and no more than most. It reads none of them.
func (s *Store) LatestUnapplied(project string, most int) ([]string, error) {
	markers, err := readNames(filepath.Join(s.folderIndex(project), setUnapplied))
	var ids []string
	for _, marker := range slices.Backward(markers) {
		if len(ids) == most {
			break
		}
		if _, id, _ := strings.Cut(marker, "-"); validID(id) && exists(s.Path("runs", id)) {
			ids = append(ids, id)
		}
	}
	return ids, err
}

// DropOldHomes drops the throw-away homes of the earlier runs of r's folder
// that have no unapplied changes. Call it once r has taken what it continues from;
// it can run beside the workload.
func (r *Run) DropOldHomes() error {
	dir := filepath.Join(r.store.folderIndex(r.Info().place()), setHomes)
	markers, err := readNames(dir)
	for _, marker := range markers {
		_, id, _ := strings.Cut(marker, "-")
		if !validID(id) || id == r.ID {
			continue
		}
		old := &Run{ID: id, store: r.store}
		release, lockErr := old.Lock()
		if errors.Is(lockErr, ErrBusy) {
			continue
		}
		if lockErr == nil {
			if !old.HasUnapplied() && !old.Info().Evidence && !old.Info().KeepsWorktree() {
				err = errors.Join(err, old.dropHome())
			}
			release()
		}
		_ = os.Remove(filepath.Join(dir, marker))
	}
	return err
}
