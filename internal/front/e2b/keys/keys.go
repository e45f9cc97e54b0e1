// Package keys keeps a server's API keys, as hashes. It runs on the host.
package keys

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/base/atomicfile"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

const (
	version  = 2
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
	// Templates bounds those that it has built, and TemplateStorage their bytes, with their uploads and cached steps.
	Templates       int   `json:"templates"`
	TemplateStorage int64 `json:"template_storage"`
	// VolumeStorage bounds the bytes of all its volumes.
	VolumeStorage int64 `json:"volume_storage"`
}

// DefaultQuota is that of a key for which none was given.
func DefaultQuota() Quota {
	return Quota{Sandboxes: 100, Stored: 100, Rate: 200, Templates: 1000, TemplateStorage: 100 << 30, VolumeStorage: 20 << 30}
}

// Key is all that is known of a key. Its ID is the start of its hash.
type Key struct {
	ID      string    `json:"id"`
	Name    string    `json:"name,omitempty"`
	Created time.Time `json:"created"`
	Quota   Quota     `json:"quota"`
}

// Stored is a key as it is kept.
type Stored struct {
	V int `json:"v"`
	Key
	SHA256 string `json:"sha256"`
}

// Decode reads a stored key. Version 1 had no quotas for templates and volumes, and gets the default ones.
func Decode(data []byte) (key Stored, ok bool) {
	key.Quota = DefaultQuota()
	if json.Unmarshal(data, &key) != nil || key.V < 1 || key.V > version {
		return Stored{}, false
	}
	return key, true
}

// Store keeps keys: in a Folder, or in a cluster.
type Store interface {
	Put(ctx context.Context, key Stored) error
	// List returns the keys in no order.
	List(ctx context.Context) ([]Key, error)
	// Remove returns fs.ErrNotExist if no key has the id. It also removes a key that is damaged.
	Remove(ctx context.Context, id string) error
}

// Folder is the keys of one state folder. Each is a file that is read at every
// use, so a running server sees a new or revoked key at once.
type Folder struct{ dir string }

// Open returns the keys of a store.
func Open(st *store.Store) Folder { return Folder{st.Path("server", "keys")} }

func (r Folder) path(id string) string { return filepath.Join(r.dir, id+".json") }

// A key has 160 random bits, so a fast hash is enough.
func hash(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:])
}

// IDOf returns the id that the key of a secret has, if there is one.
func IDOf(secret string) string { return hash(secret)[:idLength] }

// IsID reports whether a text has the form of a key's id.
func IsID(text string) bool {
	return len(text) == idLength && strings.Trim(text, "0123456789abcdef") == ""
}

// Matches reports whether secret is the key's.
func (f Stored) Matches(secret string) bool {
	return subtle.ConstantTimeCompare([]byte(hash(secret)), []byte(f.SHA256)) == 1
}

// Create stores a new key and returns its secret, which is kept nowhere.
func Create(ctx context.Context, in Store, name string, quota Quota) (string, Key, error) {
	if quota.Sandboxes < 1 || quota.Stored < 0 || quota.Rate < 1 || quota.Templates < 0 {
		return "", Key{}, errors.New("a key needs at least 1 sandbox, 0 stored, 0 templates and 1 request a second")
	}
	var random [20]byte
	rand.Read(random[:])
	secret := "e2b_" + hex.EncodeToString(random[:]) // older SDKs take no other form
	key := Key{ID: IDOf(secret), Name: name, Created: time.Now().UTC(), Quota: quota}
	if err := in.Put(ctx, Stored{V: version, Key: key, SHA256: hash(secret)}); err != nil {
		return "", Key{}, fmt.Errorf("store the key: %w", err)
	}
	return secret, key, nil
}

// Put stores a key.
func (r Folder) Put(_ context.Context, key Stored) error {
	data, err := json.Marshal(key)
	if err = errors.Join(err, os.MkdirAll(r.dir, 0o700)); err != nil {
		return err
	}
	return atomicfile.Write(r.path(key.ID), data)
}

func (r Folder) read(id string) (f Stored, err error) {
	data, err := os.ReadFile(r.path(id))
	if err != nil {
		return f, err
	}
	if f, _ = Decode(data); f.ID != id {
		return f, fmt.Errorf("%s is damaged, or of a newer glassroom; upgrade, or `glassroom key revoke %s`", r.path(id), id)
	}
	return f, nil
}

// ErrUnknown is a secret that belongs to no key.
var ErrUnknown = errors.New("no such key")

// Find returns the key of a secret.
func (r Folder) Find(secret string) (Key, error) {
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
func (r Folder) Get(id string) (Key, error) {
	f, err := r.read(id)
	return f.Key, err
}

// Revoked reports whether a key is known to be gone.
func (r Folder) Revoked(id string) bool {
	_, err := os.Lstat(r.path(id))
	return errors.Is(err, fs.ErrNotExist)
}

// List returns the keys.
func (r Folder) List(context.Context) ([]Key, error) {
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
	return list, nil
}

// Remove deletes a key.
func (r Folder) Remove(_ context.Context, id string) error { return os.Remove(r.path(id)) }

// Remember returns a function that asks about each key only once.
func Remember(ask func(id string) bool) func(id string) bool {
	answers := map[string]bool{}
	return func(id string) bool {
		if _, asked := answers[id]; !asked {
			answers[id] = ask(id)
		}
		return answers[id]
	}
}
