// Package workspace keeps a run's changes away from the project until the user
// accepts them: it makes the layer, reads it as a list of changes, and applies
// and undoes them. It runs on the host.
//
// A layer is hostile input. It is read without following links, nothing in it
// is run, and git is never started in it or in the project.
package workspace

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/checkpoint"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/journal"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// What a run's layer folder contains besides its upper and work folders.
const (
	metaFile    = "layer.json"
	metaVersion = 2
	knownFile   = "known"
)

var knownFormat = journal.Format{Name: "known files", Version: 1}

// ErrNoLayer reports a run that was not in review mode, or whose layer has
// gone to a later run.
var ErrNoLayer = errors.New("the run has no layer")

// Options describe a new layer.
type Options struct {
	// Roots are the folders that [Roots] returned.
	Roots []string
	// Hide and Show are the policy's patterns, which cover the first root only.
	Hide, Show []string
	// Home is the path of the home folder in the sandbox.
	Home string
}

// Root is a shared folder, with the two that take its changes.
type Root struct{ Path, Upper, Work string }

// Workspace is the layer of one run. Whoever changes that of a finished run
// must have locked the run.
type Workspace struct {
	// Supervisor, if set, lets a live run be applied, undone and rewound.
	Supervisor Keeper

	run  *store.Run
	meta meta
	// frozen, if set, is the checkpoint whose copy is read in place of the layer.
	frozen int
	// betweenWrites, if set, is called between any two writes of an apply or undo.
	betweenWrites func() error
	// reopenConflicts has the conflicts whose sandbox's side is still beside them count as unapplied.
	reopenConflicts bool
}

type meta struct {
	V int `json:"v"`
	// Started is when the first run of the layer began. Where a change has no base,
	// what the host has changed since is a conflict.
	Started time.Time  `json:"started"`
	Roots   []rootMeta `json:"roots"`
	Hide    []string   `json:"hide,omitempty"`
	Show    []string   `json:"show,omitempty"`
	Home    string     `json:"home,omitempty"`
	// Reverts is the paths whose change took a commit of the user's away as the run ended. No later
	// commit can have misled its git. It is nil if the run has yet to end, or ended with no git state of its own.
	Reverts *[][]byte `json:"reverts,omitempty"`
}

type rootMeta struct {
	Path []byte `json:"path"` // a string would be forced into UTF-8
	Mode uint32 `json:"mode"`
}

// Create makes an empty layer for a run. It does not scan the project.
func Create(run *store.Run, o Options) (*Workspace, error) {
	w := &Workspace{run: run, meta: meta{V: metaVersion, Hide: o.Hide, Show: o.Show, Home: o.Home}}
	if err := w.create(o.Roots); err != nil {
		return nil, fmt.Errorf("create the layer: %w", err)
	}
	return w, nil
}

func (w *Workspace) create(roots []string) error {
	for i, path := range roots {
		var stat unix.Stat_t
		if err := unix.Stat(path, &stat); err != nil {
			return &fs.PathError{Op: "stat", Path: path, Err: err}
		}
		w.meta.Roots = append(w.meta.Roots, rootMeta{[]byte(path), stat.Mode & 0o7777})
		if err := w.root(i).create(stat.Mode & 0o7777); err != nil {
			return err
		}
	}
	w.meta.Started = time.Now().UTC()
	return w.saveMeta()
}

func (r Root) create(mode uint32) error {
	if err := errors.Join(os.Mkdir(filepath.Dir(r.Upper), 0o700), os.Mkdir(r.Upper, 0o700), os.Mkdir(r.Work, 0o700)); err != nil {
		return err
	}
	// A file system with no attributes is for the sandbox to refuse, which says why.
	_ = unix.Setxattr(r.Upper, layer.XattrImplied, []byte("y"), 0)
	// A kernel overlay's top has the mode of the upper folder.
	return unix.Chmod(r.Upper, mode)
}

func (w *Workspace) saveMeta() error {
	data, err := json.Marshal(w.meta)
	if err != nil {
		return err
	}
	return store.WriteFile(w.path(metaFile), data)
}

// Open opens the layer of a run.
func Open(run *store.Run) (*Workspace, error) {
	w := &Workspace{run: run}
	data, err := os.ReadFile(w.path(metaFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, ErrNoLayer
	}
	if err != nil {
		return nil, err
	}
	err = json.Unmarshal(data, &w.meta)
	switch {
	case w.meta.V > metaVersion:
		return nil, fmt.Errorf("the changes of run %s are stored in format %d, and this glassroom reads format %d; upgrade glassroom",
			run.ID, w.meta.V, metaVersion)
	case err != nil || w.meta.V < 1 || len(w.meta.Roots) == 0:
		return nil, fmt.Errorf("%s is damaged; the changed files are in %s", w.path(metaFile), w.path("upper"))
	}
	return w, nil
}

func (w *Workspace) path(name string) string { return filepath.Join(w.run.LayerDir(), name) }

func (w *Workspace) root(i int) Root {
	path, dir := w.projectPath(), w.run.LayerDir()
	if i > 0 {
		path = string(w.meta.Roots[i].Path)
	}
	if w.frozen != 0 {
		dir = filepath.Join(w.run.CheckpointDir(), checkpoint.FrozenDir)
	}
	return Root{path, rootDir(dir, i) + "/upper", rootDir(dir, i) + "/work"}
}

// rootDir returns the folder that a root has in that of a layer.
func rootDir(layer string, i int) string {
	if i == 0 {
		return layer
	}
	return filepath.Join(layer, strconv.Itoa(i))
}

// Roots returns the shared folders, the project first.
func (w *Workspace) Roots() (roots []Root) {
	for i := range w.meta.Roots {
		roots = append(roots, w.root(i))
	}
	return roots
}

func (w *Workspace) journals() ([]*journal.Journal, error) { return journal.Load(w.run.UndoDir()) }

// unfinished is the error for work that must wait for an interrupted journal.
func (w *Workspace) unfinished(journals []*journal.Journal) error {
	if len(journals) == 0 {
		return nil
	}
	switch journals[len(journals)-1].Status {
	case journal.Applying:
		return fmt.Errorf("an apply of run %s was interrupted; `glassroom apply %[1]s` finishes it and `glassroom undo %[1]s` reverses it",
			w.run.ID)
	case journal.Undoing:
		return fmt.Errorf("an undo of run %s was interrupted; `glassroom undo %[1]s` finishes it", w.run.ID)
	}
	return nil
}

// settled reports whether the layer has no changes, and never will.
func (w *Workspace) settled() bool {
	state := w.run.Info().Changes.State
	return state == store.NoChanges || state == store.Discarded || state == store.Continued
}

func (w *Workspace) finished() error {
	if w.run.Info().State.Live() {
		return fmt.Errorf("run %s is still running; wait for it, or end it with `glassroom kill %[1]s`", w.run.ID)
	}
	return nil
}

// setChanges does nothing to a live run, whose changes are counted when it ends.
func (w *Workspace) setChanges(changes store.Changes) error {
	return w.run.Update(func(info *store.Info) {
		if !info.State.Live() {
			info.Changes = changes
		}
	})
}

// Discard drops the changes that have not been applied. Those that have can
// still be undone.
func (w *Workspace) Discard() error {
	if err := w.finished(); err != nil {
		return err
	}
	journals, err := w.journals()
	if err == nil {
		err = w.unfinished(journals)
	}
	if err != nil {
		return err
	}
	if err := w.noteWorktreesOfCrash(); err != nil {
		return err
	}
	// A full disk may have no room to note this until the layer is gone.
	noted := w.setChanges(store.Changes{State: store.Discarded})
	for _, root := range w.Roots() {
		if err := errors.Join(store.RemoveTree(root.Upper), store.RemoveTree(root.Work), root.removeBases()); err != nil {
			return err
		}
	}
	if err := store.RemoveTree(w.run.CheckpointDir()); err != nil {
		return err
	}
	if noted != nil {
		return w.setChanges(store.Changes{State: store.Discarded})
	}
	return nil
}

// stamp tells a file that Glassroom wrote from one that the user has touched
// since. It has no ctime, which moves when a journal drops its link to the file.
type stamp struct {
	Inode       uint64
	MTime, Size int64
	Mode        uint32
}

func stampOf(e tree.Entry) stamp { return stamp{e.Inode, e.MTime, e.Size, e.Mode} }

func (w *Workspace) known() (map[journal.Place]stamp, error) {
	known := map[journal.Place]stamp{}
	if err := journal.ReadFile(w.path(knownFile), knownFormat, &known); !errors.Is(err, fs.ErrNotExist) {
		return known, err
	}
	return known, nil
}

// remember notes that apply or undo, not the user, last changed these paths
// and their folders.
func (w *Workspace) remember(projects []*tree.Tree, places []journal.Place) error {
	known, err := w.known()
	if err != nil {
		return err
	}
	folders := map[journal.Place]bool{}
	for _, place := range places {
		folders[journal.Place{Root: place.Root, Path: subpath.Parent(place.Path)}] = true
	}
	for folder := range folders {
		places = append(places, folder)
	}
	for _, place := range places {
		if e, _ := projects[place.Root].Stat(place.Path); e.Kind != tree.None {
			known[place] = stampOf(e)
		}
	}
	return journal.WriteFile(w.path(knownFile), knownFormat, &known)
}

// Has reports whether the layer has an entry for a full path.
func (w *Workspace) Has(path string) bool {
	return slices.ContainsFunc(w.Roots(), func(root Root) bool {
		rel, inside := subpath.Rel(path, root.Path)
		return inside && entryIn(root.Upper, rel).Kind != tree.None
	})
}
