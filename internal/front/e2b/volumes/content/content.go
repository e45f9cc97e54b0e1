// Package content keeps a volume's files, and serves E2B's routes for them. It runs on the
// host. Sandboxes write the same folder, so all that is in it is hostile.
package content

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/wire/ledger"
)

// The folders in a volume's own.
const (
	dataName    = "data"
	uploadsName = "uploads"
)

// Folder is one volume on disk.
type Folder struct {
	// Dir is the volume's own folder. Other files in it are not counted, and go with it.
	Dir string
	// Ledger and Quota are those of glassroom.Volume.
	Ledger string
	Quota  int64
}

// Source is the folder that sandboxes are given.
func (f Folder) Source() string { return filepath.Join(f.Dir, dataName) }

// withLedger calls use with a ledger of its own, whose locks keep it apart from every other caller.
func withLedger(path string, quota int64, use func(*ledger.Ledger) error) error {
	file, err := ledger.OpenFile(path)
	if err != nil {
		return fmt.Errorf("opening the volumes' ledger: %w", err)
	}
	defer file.Close()
	err = use(ledger.New(int(file.Fd()), quota))
	if errors.Is(err, ledger.ErrVersion) {
		return fmt.Errorf("another version of Glassroom wrote %s; upgrade this one", path)
	}
	return err
}

// Create makes an empty volume, if there is none. It succeeds also when the quota is used up.
func (f Folder) Create() error {
	if err := os.MkdirAll(f.Dir, 0o700); err != nil {
		return err
	}
	return f.eachFolder(func(l *ledger.Ledger, dir int, name string) error {
		err := l.Make(dir, name, func() error { return unix.Mkdirat(dir, name, 0o755) })
		if errors.Is(err, fs.ErrExist) {
			return nil
		}
		return err
	})
}

// Remove deletes the volume, and gives its bytes back to the ledger. A sandbox that has it can make nothing in it afterwards.
func (f Folder) Remove() error {
	err := f.eachFolder(func(l *ledger.Ledger, dir int, name string) error {
		if err := l.RemoveAll(dir, name); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	})
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.RemoveAll(f.Dir)
}

func (f Folder) eachFolder(change func(l *ledger.Ledger, dir int, name string) error) error {
	dir, err := os.Open(f.Dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	return withLedger(f.Ledger, math.MaxInt64, func(l *ledger.Ledger) error {
		for _, name := range []string{uploadsName, dataName} {
			if err := change(l, int(dir.Fd()), name); err != nil {
				return fmt.Errorf("changing %s: %w", filepath.Join(f.Dir, name), err)
			}
		}
		return nil
	})
}

// Recount mends a ledger after a crash, and deletes what uploads left. dirs are the Dir of every
// Folder that it counts. It is safe while they are in use, though their writers wait for it.
func Recount(ledgerPath string, dirs []string) error {
	var trees []ledger.Tree
	for _, dir := range dirs {
		trees = append(trees, ledger.Tree{Path: filepath.Join(dir, dataName)}, ledger.Tree{Path: filepath.Join(dir, uploadsName), Passing: true})
	}
	return withLedger(ledgerPath, math.MaxInt64, func(l *ledger.Ledger) error {
		if err := l.Recount(trees); err != nil {
			return fmt.Errorf("counting the volumes of %s: %w", ledgerPath, err)
		}
		return nil
	})
}
