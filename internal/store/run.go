package store

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/base/filelock"
)

// The files of a run's folder.
const (
	infoFile   = "run.json"
	policyFile = "policy.json"
	lockFile   = "lock"
	recordFile = "audit.jsonl"
	layerDir   = "layer"
	homeDir    = "home"
	undoDir    = "undo"

	// SealedSuffix turns the path of a record, layer or home into that of its
	// encrypted form.
	SealedSuffix = ".age"
)

// Run is a stored run. It is safe for concurrent use.
type Run struct {
	ID    string
	store *Store

	mu    sync.Mutex
	info  Info
	alive *filelock.File // held from Create to Finish
}

// An id starts with a letter, so that nothing takes it for a number, and
// leaves out the letters that look like digits.
const (
	idLength  = 6
	idLetters = "abcdefghjkmnpqrstuvwxyz"
	idSymbols = idLetters + "0123456789"
)

func newID() string {
	var id [idLength]byte
	rand.Read(id[:])
	id[0] = idLetters[int(id[0])%len(idLetters)]
	for i := 1; i < len(id); i++ {
		id[i] = idSymbols[int(id[i])%len(idSymbols)]
	}
	return string(id[:])
}

func validID(id string) bool { return len(id) == idLength && strings.Trim(id, idSymbols) == "" }

// Create starts a run, which is alive until Finish or the end of this process.
// It sets V, ID, PID, Started, State, Identity and Beside. policy is the resolved policy.
func (s *Store) Create(info Info, policy []byte) (*Run, error) {
	if info.Name != "" {
		if err := checkName("run", info.Name); err != nil {
			return nil, err
		}
	}
	r := &Run{store: s}
	err := fs.ErrExist
	for errors.Is(err, fs.ErrExist) {
		r.ID = newID()
		err = withParent(r.Dir(), func(dir string) error { return os.Mkdir(dir, 0o700) })
	}
	if err != nil {
		return nil, fmt.Errorf("create a run: %w", err)
	}
	info.V, info.ID, info.PID, info.Started, info.State = infoVersion, r.ID, os.Getpid(), time.Now().UTC(), Running
	if info.Project != "" {
		info.Identity, _ = identify(info.Project) // a missing project is for the caller to report
	}
	r.info = info
	if err := r.begin(policy); err != nil {
		_ = r.erase()
		r.release()
		return nil, fmt.Errorf("create a run: %w", err)
	}
	return r, nil
}

// begin takes the lock before anything points to the run, or another process
// would take it for a crashed one.
func (r *Run) begin(policy []byte) (err error) {
	if r.alive, err = r.lock(lockAlive, false); err != nil {
		return err
	}
	ownRuns.Store(r.Dir(), true)
	if err := r.mark(r.liveMarker()); err != nil {
		return err
	}
	if err := os.WriteFile(r.Path(policyFile), policy, 0o600); err != nil {
		return err
	}
	if r.info.Project != "" {
		r.info.Beside = r.liveBeside()
	}
	if err := r.save(r.info); err != nil {
		return err
	}
	if err := r.takeName(); err != nil {
		return err
	}
	if err := r.addToFolders(); err != nil {
		return err
	}
	return r.store.noteProject(r.info.Identity, r.info.Project)
}

func (r *Run) release() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.alive != nil {
		ownRuns.Delete(r.Dir())
		r.alive.Close()
		r.alive = nil
	}
}

// Store returns the store that contains the run.
func (r *Run) Store() *Store { return r.store }

// Dir returns the run's folder.
func (r *Run) Dir() string { return r.store.Path("runs", r.ID) }

// Path returns the path of a file in the run's folder.
func (r *Run) Path(name string) string { return filepath.Join(r.Dir(), name) }

// RecordPath returns the path of the run's record.
func (r *Run) RecordPath() string { return r.Path(recordFile) }

// LayerDir returns where the run's layer belongs. It does not make it.
func (r *Run) LayerDir() string { return r.Path(layerDir) }

// HomeDir returns where the run's throw-away home belongs. It does not make it.
func (r *Run) HomeDir() string { return r.Path(homeDir) }

// Policy returns the resolved policy that Create was given.
func (r *Run) Policy() ([]byte, error) { return os.ReadFile(r.Path(policyFile)) }

// Info returns run.json as last read or written. Do not change its slices.
func (r *Run) Info() Info {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.info
}

// Shown is Info for people: it owns up to changes that nobody has counted yet.
func (r *Run) Shown() Info {
	info := r.Info()
	if !info.State.Live() && r.unapplied(info) {
		info.Changes.State = Unapplied
	}
	return info
}

// Reload reads run.json again. A run whose supervisor has gone reads as Crashed.
func (r *Run) Reload() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	info, err := r.read()
	if err == nil {
		r.info = info
	}
	return err
}

func (r *Run) read() (Info, error) {
	info, err := r.readFile()
	if err != nil || !info.State.Live() || r.alive != nil || r.Alive() {
		return info, err
	}
	// The run may have finished between the read and the look at its lock.
	if info, err = r.readFile(); err == nil && info.State.Live() {
		info.State, info.Reason = Crashed, "its supervisor died"
	}
	return info, err
}

func (r *Run) readFile() (Info, error) {
	var info Info
	data, err := os.ReadFile(r.Path(infoFile))
	if errors.Is(err, fs.ErrNotExist) {
		return info, fmt.Errorf("%w: %s", ErrNotFound, r.ID)
	}
	if err != nil {
		return info, err
	}
	info, err = decodeInfo(data)
	switch {
	case info.V > infoVersion:
		return info, fmt.Errorf("run %s is stored in format %d, and this glassroom reads format %d; upgrade glassroom",
			r.ID, info.V, infoVersion)
	case err != nil || info.V < 1:
		return info, fmt.Errorf("%s is damaged; `glassroom rm --force %s` removes the run", r.Path(infoFile), r.ID)
	}
	return info, nil
}

func (r *Run) save(info Info) error {
	data, err := encodeInfo(info)
	if err != nil {
		return err
	}
	return WriteFile(r.Path(infoFile), append(data, '\n'))
}

// Update changes run.json. change sees what is on disk, and no other update,
// from any process, comes between. Once the changes of a finished run are
// discarded, its throw-away home is dropped, unless a worktree is in it.
func (r *Run) Update(change func(*Info)) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	f, err := r.lock(lockUpdate, true)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := r.read()
	if err != nil {
		return err
	}
	before := info
	change(&info)
	if err := r.save(info); err != nil {
		return fmt.Errorf("update run %s: %w", r.ID, err)
	}
	r.info = info
	if info.place() != before.place() {
		r.leaveSets(before)
	}
	if err := r.updateCache(before, info); err != nil || info.State.Live() {
		return err
	}
	if info.Changes.State == Applied && before.Changes.State != Applied {
		r.store.count(r.UndoDir())
	}
	return r.reindex(info)
}

// Reopen makes Recover offer a finished run that the caller has locked, should the
// caller die before it calls Finish.
func (r *Run) Reopen() error { return r.mark(r.liveMarker()) }

// Finish closes a run made by Create, or reopened. change, which may be nil,
// records how it ended.
func (r *Run) Finish(change func(*Info)) error {
	defer r.release()
	err := r.Update(func(info *Info) {
		if info.State.Live() {
			info.State, info.Reason = Exited, ""
		}
		if info.Ended.IsZero() {
			info.Ended = time.Now().UTC()
		}
		if change != nil {
			change(info)
		}
	})
	if err != nil {
		return err
	}
	r.store.count(r.written())
	return ignoreMissing(os.Remove(r.liveMarker()))
}

// HasUnapplied reports whether removing the run would lose changes.
func (r *Run) HasUnapplied() bool { return r.unapplied(r.Info()) }

// HasApplied reports whether the run has an apply to undo.
func (r *Run) HasApplied() bool {
	return r.Info().Changes.State == Applied || hasEntries(r.UndoDir()) || exists(r.UndoDir()+SealedSuffix)
}

// CheckpointDir is the folder of the checkpoints of the run's layer.
func (r *Run) CheckpointDir() string { return r.Path("checkpoints") }

// UndoDir is the folder of the run's journals.
func (r *Run) UndoDir() string { return r.Path(undoDir) }

func (r *Run) unapplied(info Info) bool {
	if info.Changes.State != "" {
		return info.Changes.State == Unapplied
	}
	// A layer has an upper folder, and one in a numbered folder for each further root.
	names, err := readNames(r.LayerDir())
	return err != nil || exists(r.LayerDir()+SealedSuffix) || slices.ContainsFunc(names, func(name string) bool {
		dir := filepath.Join(r.LayerDir(), name)
		return name == "upper" && hasEntries(dir) || exists(dir+"/upper") && hasEntries(dir+"/upper")
	})
}

// Remove deletes a run that is not alive, whatever it contains. The creator of a
// run may also remove it in place of Finish.
func (r *Run) Remove() error { return r.RemoveIf(func() error { return nil }) }

// RemoveIf is Remove once check, called with the run locked, has not objected.
func (r *Run) RemoveIf(check func() error) error {
	r.mu.Lock()
	own := r.alive != nil
	r.mu.Unlock()
	if !own && r.Alive() {
		return fmt.Errorf("run %s is still running; `glassroom kill %[1]s` ends it", r.ID)
	}
	f, err := r.lock(lockFiles, false)
	if err != nil {
		return ignoreMissing(err)
	}
	defer f.Close()
	if err := check(); err != nil {
		return err
	}
	if r.HasUnapplied() { // they are discarded with it
		if err := r.DropCached(); err != nil {
			return err
		}
	}
	defer r.release()
	if err := r.erase(); err != nil {
		return fmt.Errorf("remove run %s: %w", r.ID, err)
	}
	return nil
}

// erase moves the run aside first, so that nobody meets half of one.
func (r *Run) erase() error {
	trash := r.store.Path("trash", r.ID+"-"+newID())
	if err := withParent(trash, func(trash string) error { return os.Rename(r.Dir(), trash) }); err != nil {
		// A full disk may have no room for the folder, and needs this most.
		trash = r.Dir()
	}
	r.unindex(r.Info())
	return RemoveTree(trash)
}
