package fleet

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/keys"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/templates"
)

const defaultTag = "default"

// Snapshot is a stored copy of a sandbox, from which its key can start others.
// Its exported fields are its about.json, and never change.
type Snapshot struct {
	V int `json:"v"`
	// ID is NAME:TAG, and unique for its key. Without a chosen name, Folder is the name.
	ID       string             `json:"id"`
	Named    bool               `json:"named,omitempty"`
	Folder   string             `json:"folder"`
	Owner    string             `json:"owner"`
	Sandbox  string             `json:"sandbox"`
	Created  time.Time          `json:"created"`
	Template templates.Template `json:"template"`
	Env      map[string]string  `json:"env,omitempty"`
	// FilesOnly starts sandboxes without the processes.
	FilesOnly bool `json:"files_only,omitempty"`

	// inUse is read-locked while a sandbox starts from the snapshot.
	inUse   sync.RWMutex
	deleted bool
}

// SnapshotID gives a name the default tag if it has none.
func SnapshotID(name string) string {
	name, tag, _ := strings.Cut(name, ":")
	return name + ":" + cmp.Or(tag, defaultTag)
}

func snapshotKey(owner, name string) string { return owner + "/" + SnapshotID(name) }

// NewSnapshot describes a snapshot that is yet to be taken. The name may be empty.
func NewSnapshot(of About, name string, filesOnly bool) (*Snapshot, error) {
	folder := NewID()
	snapshot := &Snapshot{
		V: aboutVersion, ID: SnapshotID(cmp.Or(name, folder)), Named: name != "", Folder: folder, Owner: of.Owner, Sandbox: of.ID,
		Template: of.Template, Env: of.Env, FilesOnly: filesOnly,
	}
	if name, tag, _ := strings.Cut(snapshot.ID, ":"); !templates.ValidName(name) || !templates.ValidName(tag) {
		return nil, refusal.New(http.StatusBadRequest, "%.140q cannot name a snapshot: write NAME or NAME:TAG, in letters, digits, dots, dashes and underscores", name)
	}
	return snapshot, nil
}

// Under returns the settings of a sandbox that starts from the snapshot.
func (s *Snapshot) Under(settings Settings) Settings {
	env := map[string]string{}
	maps.Copy(env, s.Env)
	maps.Copy(env, settings.Env)
	settings.Env = env
	return settings
}

// Snapshot stores a copy of the sandbox, which runs on. It replaces the key's
// snapshot of that name, if there is one.
func (s *Sandbox) Snapshot(ctx context.Context, key keys.Key, name string, filesOnly bool) (*Snapshot, error) {
	f := s.fleet
	snapshot, err := NewSnapshot(s.Info().About, name, filesOnly)
	if err != nil {
		return nil, err
	}
	return snapshot, s.change(func() error {
		if s.run == nil {
			return ErrPaused(s.id, http.StatusConflict)
		}
		if err := f.takeStored(key); err != nil {
			return err
		}
		snapshot.Created = time.Now().UTC()
		if err := keep(ctx, f, s.run, f.path("snapshots", snapshot.Folder), savingOf(filesOnly), snapshot); err != nil {
			f.addStored(key.ID, -1)
			return err
		}
		f.addSnapshot(snapshot)
		return nil
	})
}

// addSnapshot lists a snapshot that has been counted as stored. Of two with one name, the newer stays.
func (f *Fleet) addSnapshot(snapshot *Snapshot) {
	name := snapshotKey(snapshot.Owner, snapshot.ID)
	f.mu.Lock()
	old := f.snapshots[name]
	if old != nil && old.Created.After(snapshot.Created) {
		old, snapshot = snapshot, old
	}
	f.snapshots[name] = snapshot
	f.mu.Unlock()
	if old != nil {
		f.dropSnapshot(old)
	}
}

func (f *Fleet) findSnapshot(key keys.Key, name string) *Snapshot {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.snapshots[snapshotKey(key.ID, name)]
}

// holdSnapshot returns a snapshot with inUse read-locked, or nil.
func (f *Fleet) holdSnapshot(key keys.Key, name string) *Snapshot {
	for {
		snapshot := f.findSnapshot(key, name)
		if snapshot == nil {
			return nil
		}
		snapshot.inUse.RLock()
		if !snapshot.deleted {
			return snapshot
		}
		snapshot.inUse.RUnlock()
	}
}

// Snapshots returns a key's snapshots, in no order.
func (f *Fleet) Snapshots(key keys.Key) (list []*Snapshot) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, snapshot := range f.snapshots {
		if snapshot.Owner == key.ID {
			list = append(list, snapshot)
		}
	}
	return list
}

// DeleteSnapshot leaves alone the sandboxes that were started from it.
func (f *Fleet) DeleteSnapshot(key keys.Key, name string) error {
	if snapshot := f.findSnapshot(key, name); snapshot != nil {
		f.dropSnapshot(snapshot)
		return nil
	}
	if _, err := f.templates.Get(name); err == nil {
		return refusal.New(http.StatusForbidden, "%s is a template of the server; its operator can remove it with `glassroom template rm`", name)
	}
	return refusal.New(http.StatusNotFound, "snapshot %.140q was not found", name)
}

func (f *Fleet) dropSnapshot(snapshot *Snapshot) {
	name := snapshotKey(snapshot.Owner, snapshot.ID)
	f.mu.Lock()
	if f.snapshots[name] == snapshot {
		delete(f.snapshots, name)
	}
	f.mu.Unlock()
	snapshot.inUse.Lock()
	defer snapshot.inUse.Unlock()
	if !snapshot.deleted {
		snapshot.deleted = true
		f.discard(f.path("snapshots", snapshot.Folder))
		f.addStored(snapshot.Owner, -1)
	}
}
