// Package store keeps the state folder: runs, their indexes, named homes and caches.
// It runs on the host, and many processes use one folder at once.
//
// Starting a run reads no other run unless an index points to it:
//
//	runs/ID/              run.json, policy.json, lock, and what the run keeps
//	names/NAME            a symbolic link whose text is the run's id
//	live/ID               the run has not been closed
//	folders/HASH/runs     the ids of a folder's runs, oldest first
//	folders/HASH/KIND/…   its runs with unapplied changes, or with only a home
//	projects/KEY/HASH     a symbolic link whose text is a folder with runs of this identity
//	homes/NAME/           named homes
//	caches/ID/            a project's build and package caches; see cache.go
//	size.json             an estimate of the size of all runs
package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// Errors that callers tell apart.
var (
	ErrNotFound = errors.New("no such run")
	ErrBusy     = errors.New("in use by another glassroom command")
)

// Store is an open state folder.
type Store struct{ dir string }

// Open opens the state folder, making it if need be, and closes it to other users.
func Open(dir string) (*Store, error) {
	abs, err := filepath.Abs(dir)
	if err == nil {
		err = os.MkdirAll(abs, 0o700)
	}
	if err == nil {
		abs, err = filepath.EvalSymlinks(abs)
	}
	if err == nil {
		err = makePrivate(abs)
	}
	if err != nil {
		return nil, fmt.Errorf("open the state folder %s: %w; set GLASSROOM_HOME to a folder of your own", dir, err)
	}
	return &Store{dir: abs}, nil
}

func makePrivate(dir string) error {
	info, err := os.Stat(dir)
	if err != nil {
		return err
	}
	if owner := int(info.Sys().(*syscall.Stat_t).Uid); owner != os.Geteuid() {
		return fmt.Errorf("it belongs to user %d", owner)
	}
	if info.Mode()&fs.ModeSticky != 0 {
		return errors.New("it is shared between users")
	}
	if info.Mode().Perm() != 0o700 {
		return os.Chmod(dir, 0o700)
	}
	return nil
}

// Dir returns the state folder's path, absolute and free of symbolic links.
func (s *Store) Dir() string { return s.dir }

// Path returns a path in the state folder. Other packages keep their own
// state there, each in a folder that it makes itself.
func (s *Store) Path(elem ...string) string {
	return filepath.Join(s.dir, filepath.Join(elem...))
}

// SpoolDir returns the folder of events that wait for a sink.
func (s *Store) SpoolDir() string { return s.Path("spool") }

// Home returns the folder of a named home, making it if need be.
func (s *Store) Home(name string) (string, error) {
	if err := checkName("home", name); err != nil {
		return "", err
	}
	dir := s.Path("homes", name)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", fmt.Errorf("make the home %s: %w", name, err)
	}
	return dir, nil
}

// Homes lists the named homes.
func (s *Store) Homes() ([]string, error) { return readNames(s.Path("homes")) }

// RemoveHome deletes a named home that no live run uses.
func (s *Store) RemoveHome(name string) error {
	if err := checkName("home", name); err != nil {
		return err
	}
	if _, err := os.Lstat(s.Path("homes", name)); err != nil {
		return fmt.Errorf("there is no home named %s; `glassroom ls --homes` lists them", name)
	}
	live, err := s.Live()
	if err != nil {
		return err
	}
	for _, run := range live {
		if run.Info().Home == name {
			return fmt.Errorf("run %s is using the home %s; wait for it, or `glassroom kill %[1]s`", run.ID, name)
		}
	}
	return errors.Join(RemoveTree(s.Path("homes", name)), RemoveTree(s.Path(homeProjects, name)))
}

const (
	maxName      = 100
	alphanumeric = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
)

func validName(name string) bool {
	return name != "" && len(name) <= maxName && strings.Contains(alphanumeric, name[:1]) &&
		strings.Trim(name, alphanumeric+"._-") == ""
}

func checkName(of, name string) error {
	if validName(name) {
		return nil
	}
	return fmt.Errorf("%.120q cannot name a %s: use up to %d letters, digits, dots, dashes and underscores, "+
		"starting with a letter or digit", name, of, maxName)
}
