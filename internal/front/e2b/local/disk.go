package local

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/glassroom-sandbox/glassroom/internal/base/atomicfile"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/fleet"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/templates"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

const aboutFile = "about.json"

func stateIn(dir string) string { return filepath.Join(dir, "state") }

// sealed takes the place of a description, which has variables and tokens, where the policy asks for encryption.
type sealed struct {
	V      int    `json:"v"`
	Sealed []byte `json:"sealed"`
}

func purposeOf(dir string) string { return "about " + filepath.Base(dir) }

// writeAbout describes what is stored in dir. It comes last, so a folder without a description is unfinished.
func writeAbout[T fleet.About | *fleet.Snapshot](b *Backend, dir string, description T, t templates.Template) error {
	data, err := json.Marshal(description)
	if err == nil && len(b.config.Policy.Audit.EncryptTo)+len(cmp.Or(t.Policy, b.config.Policy).Audit.EncryptTo) > 0 {
		data, err = json.Marshal(sealed{fleet.Version, b.accounts.Key.Seal(purposeOf(dir), data)})
	}
	if err != nil {
		return err
	}
	return atomicfile.Write(filepath.Join(dir, aboutFile), data)
}

// readAbout reads a description of any version up to this one.
func readAbout[T fleet.About | fleet.Snapshot](b *Backend, dir string, description *T) error {
	data, err := os.ReadFile(filepath.Join(dir, aboutFile))
	var outer sealed
	if err == nil {
		err = json.Unmarshal(data, &outer)
	}
	if err == nil && (outer.V < 1 || outer.V > fleet.Version) {
		err = errors.ErrUnsupported
	}
	if err == nil && outer.Sealed != nil {
		data, err = b.accounts.Key.Open(purposeOf(dir), outer.Sealed)
	}
	if err != nil {
		return err
	}
	return json.Unmarshal(data, description)
}

// discard takes a folder away at once, and frees its space in the background.
func (b *Backend) discard(dir string) {
	aside := b.path("scratch", fleet.NewID())
	if os.Rename(dir, aside) != nil || b.addWork() != nil {
		// Close empties scratch.
		b.warn("deleting a snapshot", store.RemoveTree(dir))
		return
	}
	go func() {
		defer b.work.Done()
		b.warn("deleting a snapshot", store.RemoveTree(aside))
	}()
}

func (b *Backend) load() error {
	if err := store.RemoveTree(b.path("scratch")); err != nil {
		return err
	}
	for _, name := range []string{"scratch", "paused", "snapshots"} {
		if err := os.MkdirAll(b.path(name), 0o700); err != nil {
			return err
		}
	}
	runs := b.loadRecords()
	defer b.loadEndings(runs) // once it is known which sandboxes are left
	return errors.Join(
		loadEach(b, "paused", func(folder string, a *fleet.About) bool {
			ok := a.ID == folder
			if ok {
				a.V = fleet.Version
				b.addStored(a.Owner, 1)
				b.sandboxes[a.ID] = b.newSandbox(*a)
			}
			return ok
		}),
		loadEach(b, "snapshots", func(folder string, s *fleet.Snapshot) bool {
			ok := s.Folder == folder
			if ok {
				b.snapshots[folder] = &storedSnapshot{Snapshot: s}
			}
			if ok && s.IsCounted() {
				b.addStored(s.Owner, 1)
			}
			return ok
		}))
}

// loadEach offers each finished folder to take, and removes the unfinished. One
// that cannot be read is left as it is.
func loadEach[T fleet.About | fleet.Snapshot](b *Backend, kind string, take func(folder string, description *T) bool) error {
	entries, err := os.ReadDir(b.path(kind))
	for _, entry := range entries {
		dir, description := b.path(kind, entry.Name()), new(T)
		if err := readAbout(b, dir, description); errors.Is(err, fs.ErrNotExist) {
			b.warn("cleaning up", store.RemoveTree(dir))
		} else if err != nil || !take(entry.Name(), description) {
			b.config.Notice(fmt.Sprintf("%s is damaged, or of a newer glassroom, and is left alone", dir))
		}
	}
	return err
}
