// Package keys keeps a server's API keys, as hashes. It runs on the host.
//
// Each key is a file that is read at every use, so a running server sees a new
// or revoked key at once.
package keys

import (
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/base/atomicfile"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

const (
	version  = 1
	idLength = 12
)

// Quota is what one key may have.
type Quota struct {
	// Sandboxes bounds those that run at once.
	Sandboxes int `json:"sandboxes"`
	// Stored bounds paused sandboxes and snapshots together.
	Stored int `json:"stored"`
	// Rate bounds requests a second to the control plane.
	Rate int `json:"rate"`
}

// DefaultQuota is that of a key for which none was given.
func DefaultQuota() Quota { return Quota{Sandboxes: 100, Stored: 100, Rate: 200} }

// Key is all that is known of a key. Its ID is the start of its hash.
type Key struct {
	ID      string    `json:"id"`
	Name    string    `json:"name,omitempty"`
	Created time.Time `json:"created"`
	Quota   Quota     `json:"quota"`
}

// ErrSandboxes refuses one more running sandbox.
func (q Quota) ErrSandboxes() error {
	return refusal.New(http.StatusTooManyRequests, "this key may run %d sandboxes at once; kill or pause one", q.Sandboxes)
}

// ErrStored refuses one more paused sandbox or snapshot.
func (q Quota) ErrStored() error {
	return refusal.New(http.StatusTooManyRequests, "this key may store %d paused sandboxes and snapshots; delete one", q.Stored)
}

// Stored is a key as it is kept.
type Stored struct {
	V int `json:"v"`
	Key
	SHA256 string `json:"sha256"`
}

// Ring is the keys of one state folder.
type Ring struct{ dir string }

// Open returns the keys of a store.
func Open(st *store.Store) Ring { return Ring{st.Path("server", "keys")} }

func (r Ring) path(id string) string { return filepath.Join(r.dir, id+".json") }

// A key has 160 random bits, so a fast hash is enough.
func hash(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:])
}

// IDOf returns the id that the key of a secret has, if there is one.
func IDOf(secret string) string { return hash(secret)[:idLength] }

// Matches reports whether secret is the key's.
func (f Stored) Matches(secret string) bool {
	return f.V == version && subtle.ConstantTimeCompare([]byte(hash(secret)), []byte(f.SHA256)) == 1
}

// New makes a key and its secret, which is kept nowhere.
func New(name string, quota Quota) (string, Stored, error) {
	if quota.Sandboxes < 1 || quota.Stored < 0 || quota.Rate < 1 {
		return "", Stored{}, errors.New("a key needs at least 1 sandbox, 0 stored and 1 request a second")
	}
	var random [20]byte
	rand.Read(random[:])
	secret := "e2b_" + hex.EncodeToString(random[:]) // older SDKs take no other form
	f := Stored{V: version, SHA256: hash(secret)}
	f.Key = Key{ID: f.SHA256[:idLength], Name: name, Created: time.Now().UTC(), Quota: quota}
	return secret, f, nil
}

// Create stores a new key and returns its secret.
func (r Ring) Create(name string, quota Quota) (string, Key, error) {
	secret, f, err := New(name, quota)
	if err != nil {
		return "", Key{}, err
	}
	data, err := json.Marshal(f)
	if err = errors.Join(err, os.MkdirAll(r.dir, 0o700)); err == nil {
		err = atomicfile.Write(r.path(f.ID), data)
	}
	if err != nil {
		return "", Key{}, fmt.Errorf("store the key: %w", err)
	}
	return secret, f.Key, nil
}

func (r Ring) read(id string) (f Stored, err error) {
	data, err := os.ReadFile(r.path(id))
	if err != nil {
		return f, err
	}
	if json.Unmarshal(data, &f) != nil || f.V != version || f.ID != id {
		return f, fmt.Errorf("%s is damaged, or of a newer glassroom; upgrade, or `glassroom key revoke %s`", r.path(id), id)
	}
	return f, nil
}

// ErrUnknown is a secret that belongs to no key.
var ErrUnknown = errors.New("no such key")

// Find returns the key of a secret.
func (r Ring) Find(secret string) (Key, error) {
	f, err := r.read(IDOf(secret))
	switch {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return Key{}, err
	case err != nil || !f.Matches(secret):
		return Key{}, ErrUnknown
	}
	return f.Key, nil
}

// Get returns the key with an id.
func (r Ring) Get(id string) (Key, error) {
	f, err := r.read(id)
	return f.Key, err
}

// Revoked reports whether a key is known to be gone.
func (r Ring) Revoked(id string) bool {
	_, err := os.Lstat(r.path(id))
	return errors.Is(err, fs.ErrNotExist)
}

// List returns the keys, oldest first.
func (r Ring) List() ([]Key, error) {
	entries, err := os.ReadDir(r.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	list := []Key{}
	for _, entry := range entries {
		if id, ok := strings.CutSuffix(entry.Name(), ".json"); ok {
			key, err := r.Get(id)
			if err != nil {
				return nil, err
			}
			list = append(list, key)
		}
	}
	slices.SortFunc(list, func(a, b Key) int { return a.Created.Compare(b.Created) })
	return list, nil
}

// Revoke removes the key that ref names, by id, name or secret, and returns its id.
func (r Ring) Revoke(ref string) (string, error) {
	for _, id := range []string{IDOf(ref), ref} {
		if len(id) == idLength && strings.Trim(id, "0123456789abcdef") == "" && !r.Revoked(id) {
			return id, os.Remove(r.path(id))
		}
	}
	list, err := r.List()
	if err != nil {
		return "", err
	}
	list = slices.DeleteFunc(list, func(key Key) bool { return ref == "" || key.Name != ref })
	switch len(list) {
	case 0:
		// ref is not quoted back: it may be a secret.
		return "", errors.New("no key has that id or name; `glassroom key ls` lists them")
	case 1:
		return list[0].ID, os.Remove(r.path(list[0].ID))
	}
	return "", fmt.Errorf("%d keys are named %q; give the id that `glassroom key ls` shows", len(list), ref)
}
