// Package durable writes small private files that must survive a crash or a
// power cut whole. It runs on the host.
package durable

import (
	"errors"
	"os"
	"path/filepath"
)

// Replace makes data the content of path, readable by its owner alone. Readers
// see all of the old content or all of the new, and it waits for the disk.
func Replace(path string, data []byte) error {
	temp, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".*.tmp")
	if err != nil {
		return err
	}
	_, err = temp.Write(data)
	if err = errors.Join(err, temp.Sync(), temp.Close()); err == nil {
		err = os.Rename(temp.Name(), path)
	}
	if err != nil {
		_ = os.Remove(temp.Name())
		return err
	}
	// The content is in place by now, and some file systems cannot sync a folder.
	if dir, err := os.Open(filepath.Dir(path)); err == nil {
		_ = dir.Sync()
		dir.Close()
	}
	return nil
}
