package store

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/glassroom-sandbox/glassroom/internal/base/atomicfile"
	"github.com/glassroom-sandbox/glassroom/internal/base/filelock"
)

// readNames lists a folder, sorted. A missing folder is empty.
func readNames(dir string) ([]string, error) {
	f, err := os.Open(dir)
	if err != nil {
		return nil, ignoreMissing(err)
	}
	defer f.Close()
	names, err := f.Readdirnames(0)
	slices.Sort(names)
	return names, err
}

func hasEntries(dir string) bool {
	f, err := os.Open(dir)
	if err != nil {
		// A folder that cannot be read may contain anything.
		return !errors.Is(err, fs.ErrNotExist)
	}
	defer f.Close()
	names, _ := f.Readdirnames(1)
	return len(names) > 0
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// withParent calls create, and once more after making the folder around path
// if that was missing. Most starts thus make no folder but the run's own.
func withParent(path string, create func(path string) error) error {
	err := create(path)
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return create(path)
}

// WriteFile replaces a private file so that readers see all of the old content
// or all of the new. It makes missing folders, and does not wait for the disk.
func WriteFile(path string, data []byte) error {
	return withParent(path, func(path string) error { return atomicfile.Options{NoSync: true}.Write(path, data) })
}

// setLink makes path a symbolic link with this text. Of two callers at once, either wins.
func setLink(path, text string) error {
	if old, err := os.Readlink(path); err == nil && old == text {
		return nil
	}
	_ = os.Remove(path)
	err := withParent(path, func(path string) error { return os.Symlink(text, path) })
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}

// OpenLocked opens or makes a private file to read and write, and waits until
// no other caller has it open. A holder may remove or replace the file.
func OpenLocked(path string, flag int) (f *filelock.File, err error) {
	for {
		err = withParent(path, func(path string) (err error) {
			f, err = filelock.Wait(context.Background(), path, flag|os.O_RDWR|os.O_CREATE)
			return err
		})
		if !errors.Is(err, filelock.ErrMoved) {
			return f, err
		}
	}
}
