// Package account keeps what belongs to an API key besides its sandboxes: templates, uploads, volumes
// and secrets. It runs on the host. A server has the folder in its state, and a cluster's fronts share it.
//
//	KEY/lock              locked through each change
//	KEY/templates/ID      a template with its builds and tags
//	KEY/logs/BUILD        a build's log; locked while a server works on the build
//	KEY/uploads/HASH      the files of a COPY
//	KEY/volumes/index     the list of volumes, beside a folder for each
//	KEY/ledger/used       the bytes that they take
//	KEY/secrets
//	KEY/images/           on one machine, the key's own image store
//
// Templates, the index and the secrets are documents: JSON that is encrypted, and replaced as a whole.
package account

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/atomicfile"
	"github.com/glassroom-sandbox/glassroom/internal/base/filelock"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/store/snapshot"
)

const version = 1

// Store is the folder of every key's account.
type Store struct {
	Dir string
	Key snapshot.Key
}

// Account is one key's. Its folder is made at the first change.
type Account struct {
	store Store
	owner string
}

// Of returns the account of a key's id.
func (s Store) Of(owner string) Account { return Account{s, owner} }

// Owners lists the keys that have an account.
func (s Store) Owners() ([]string, error) { return namesIn(s.Dir) }

func namesIn(dir string) (names []string, err error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names, err
}

// Path returns a place in the account's folder.
func (a Account) Path(elem ...string) string {
	return filepath.Join(a.store.Dir, a.owner, filepath.Join(elem...))
}

// Remove deletes all that the key has.
func (a Account) Remove() error { return store.RemoveTree(a.Path()) }

const idLength = 20

func newID() string { return strings.ToLower(rand.Text()[:idLength]) }

// locked runs work with no other change to the account beside it, in this process or another.
func (a Account) locked(work func() error) error {
	if err := os.MkdirAll(a.Path(), 0o700); err != nil {
		return err
	}
	lock, err := filelock.Open(a.Path("lock"), os.O_RDWR|os.O_CREATE)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := lock.LockByte(0, true); err != nil {
		return err
	}
	return work()
}

type document[T any] struct {
	V       int `json:"v"`
	Content T   `json:"content"`
}

// purpose ties a document to its place, so that none can stand in for another.
func (a Account) purpose(name string) string { return "account " + a.owner + "/" + name }

// read returns the zero value for a document that does not exist.
func read[T any](a Account, name string) (T, error) {
	var d document[T]
	data, err := os.ReadFile(a.Path(name))
	if errors.Is(err, fs.ErrNotExist) {
		return d.Content, nil
	} else if err != nil {
		return d.Content, err
	}
	data, err = a.store.Key.Open(a.purpose(name), data)
	if err != nil || json.Unmarshal(data, &d) != nil || d.V != version {
		return d.Content, fmt.Errorf("%s is damaged, of a newer glassroom, or encrypted under another key; "+
			"restore the key, or delete the file", a.Path(name))
	}
	return d.Content, nil
}

// write is for a caller that has the account's lock.
func write[T any](a Account, name string, content T) error {
	data, err := json.Marshal(document[T]{version, content})
	dir := filepath.Dir(a.Path(name))
	if err = errors.Join(err, os.MkdirAll(dir, 0o700)); err != nil {
		return err
	}
	if err := (atomicfile.Options{TempSuffix: ".new"}).Write(a.Path(name), a.store.Key.Seal(a.purpose(name), data)); err != nil {
		return err
	}
	return atomicfile.Sync(dir)
}

// change stores what edit makes of a document, unless it fails.
func change[T any](a Account, name string, edit func(*T) error) error {
	return a.locked(func() error {
		content, err := read[T](a, name)
		if err != nil {
			return err
		}
		if err := edit(&content); err != nil {
			return err
		}
		return write(a, name, content)
	})
}
