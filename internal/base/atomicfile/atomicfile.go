// Package atomicfile writes a private file so that readers see all of the old
// content or all of the new. It runs on the host.
package atomicfile

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
)

// Write makes data the content of path, and waits for the disk.
func Write(path string, data []byte) error {
	if err := (Options{}).Write(path, data); err != nil {
		return err
	}
	// The content is in place by now, and some file systems cannot sync a folder.
	_ = Sync(filepath.Dir(path))
	return nil
}

// Options vary how a file is written. With none, the content is on the disk
// before it gets its name; [Sync] of the folder makes the name last too.
type Options struct {
	// TempSuffix, added to the path, names the unfinished file in place of a random name.
	// It is for a path with one writer at a time, who then reuses what a crash left.
	TempSuffix string
	NoSync     bool // do not wait for the disk
	NoReplace  bool // fail with fs.ErrExist if the path exists
}

// Write makes data the content of path.
func (o Options) Write(path string, data []byte) error {
	return o.Fill(path, func(f *os.File) error {
		_, err := f.Write(data)
		return err
	})
}

// Fill has fill write a new file of mode 0600, which then takes the place of
// path. A link at path is replaced, not followed. If fill fails, path is untouched.
func (o Options) Fill(path string, fill func(*os.File) error) error {
	f, err := o.createTemp(path)
	if err != nil {
		return err
	}
	if err = fill(f); err == nil && !o.NoSync {
		err = f.Sync()
	}
	place := os.Rename
	if o.NoReplace {
		place = os.Link
	}
	if err = errors.Join(err, f.Close()); err == nil {
		err = place(f.Name(), path)
	}
	if err != nil || o.NoReplace {
		_ = os.Remove(f.Name())
	}
	return err
}

func (o Options) createTemp(path string) (*os.File, error) {
	if o.TempSuffix != "" {
		return os.OpenFile(path+o.TempSuffix, os.O_RDWR|os.O_CREATE|os.O_TRUNC|syscall.O_NOFOLLOW, 0o600)
	}
	return os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".*.tmp")
}

// Sync waits until a file, or the names in a folder, are on the disk.
func Sync(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	return f.Sync()
}
