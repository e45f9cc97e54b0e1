// Package templates keeps what a server's sandboxes are made from. It runs on the host.
package templates

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/base/atomicfile"
	"github.com/glassroom-sandbox/glassroom/internal/image/identity"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/policy"
)

const version = 1

// The names that need no `template create`.
const (
	Base        = "base"
	Interpreter = "code-interpreter-v1"
	Desktop     = "desktop"
)

// Template says how to make sandboxes. The zero value is Base.
type Template struct {
	V       int       `json:"v"`
	Name    string    `json:"name"`
	Created time.Time `json:"created,omitzero"`
	// Image and Policy are the server's when they are not set.
	Image  string         `json:"image,omitempty"`
	Policy *policy.Policy `json:"policy,omitempty"`
	// Start is a shell command that is left running. Ready is one that is
	// repeated until it succeeds, before the sandbox is handed out.
	Start string `json:"start,omitempty"`
	Ready string `json:"ready,omitempty"`

	// The rest is set only in one that a key has built, whose Image is in that key's own store or repository.
	Owner string `json:"owner,omitempty"`
	ID    string `json:"id,omitempty"`
	// CPUs and Memory lower the policy's limits, unless they are zero.
	CPUs   int   `json:"cpus,omitempty"`
	Memory int64 `json:"memory,omitempty"`
	// User and Dir are the defaults of commands, and StartUser and StartDir those of Start and Ready. No folder is the user's home.
	User      string `json:"user,omitempty"`
	Dir       string `json:"dir,omitempty"`
	StartUser string `json:"start_user,omitempty"`
	StartDir  string `json:"start_dir,omitempty"`
}

// DefaultUser is that of a template which names none.
const DefaultUser = identity.ServedUser

// Identifier is what clients know as the template's id.
func (t Template) Identifier() string { return cmp.Or(t.ID, t.Name) }

// PoolID is the same for templates whose sandboxes can stand in for each other.
func (t Template) PoolID() string {
	if t.Created.IsZero() {
		return Base
	}
	return t.Name + "@" + t.Created.Format(time.RFC3339Nano)
}

// Folder is the templates of one state folder.
type Folder struct{ dir string }

// Open returns the templates of a store.
func Open(st *store.Store) Folder { return Folder{st.Path("server", "templates")} }

func (s Folder) path(name string) string { return filepath.Join(s.dir, name+".json") }

// ValidName reports whether a template or a snapshot may be called name.
func ValidName(name string) bool {
	const alphanumeric = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
	return name != "" && len(name) <= 128 && strings.Contains(alphanumeric, name[:1]) && strings.Trim(name, alphanumeric+"._-") == ""
}

// IsBuiltIn reports whether every server has a template of this name.
func IsBuiltIn(name string) bool { return name == Base || name == Interpreter || name == Desktop }

// Put stores a template, in place of any of its name.
func (s Folder) Put(t Template) error {
	if !ValidName(t.Name) {
		return fmt.Errorf("%.140q cannot name a template: use up to 128 letters, digits, dots, dashes and underscores, "+
			"starting with a letter or digit", t.Name)
	}
	t.V, t.Created = version, time.Now().UTC()
	data, err := json.Marshal(t)
	if err = errors.Join(err, os.MkdirAll(s.dir, 0o700)); err != nil {
		return err
	}
	return atomicfile.Write(s.path(t.Name), data)
}

// ErrNotFound is a name that no template has.
var ErrNotFound = errors.New("no such template")

// Get returns a template. A stored one beats a built-in one of its name.
func (s Folder) Get(name string) (t Template, err error) {
	if !ValidName(name) {
		return t, ErrNotFound
	}
	data, err := os.ReadFile(s.path(name))
	switch {
	case errors.Is(err, fs.ErrNotExist) && IsBuiltIn(name):
		return Template{V: version, Name: name}, nil
	case errors.Is(err, fs.ErrNotExist):
		return t, ErrNotFound
	case err != nil:
		return t, err
	case json.Unmarshal(data, &t) != nil || t.V != version:
		return t, fmt.Errorf("%s is damaged, or of a newer glassroom; upgrade, or `glassroom template rm %s`", s.path(name), name)
	}
	return t, nil
}

// List returns every template, by name.
func (s Folder) List() ([]Template, error) {
	entries, err := os.ReadDir(s.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	names := []string{Base, Interpreter, Desktop}
	for _, entry := range entries {
		if name, ok := strings.CutSuffix(entry.Name(), ".json"); ok {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	var list []Template
	for _, name := range slices.Compact(names) {
		t, err := s.Get(name)
		if err != nil {
			return nil, err
		}
		list = append(list, t)
	}
	return list, nil
}

// Remove deletes a stored template. Its sandboxes and snapshots keep their copy of it.
func (s Folder) Remove(name string) error {
	err := fs.ErrNotExist
	if ValidName(name) {
		err = os.Remove(s.path(name))
	}
	switch {
	case !errors.Is(err, fs.ErrNotExist):
		return err
	case IsBuiltIn(name):
		return fmt.Errorf("%s is built in; `glassroom template create %[1]s` replaces it", name)
	}
	return fmt.Errorf("there is no template named %.140q; `glassroom template ls` lists them", name)
}
