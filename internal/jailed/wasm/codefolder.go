package wasm

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/fsmount"
)

const (
	codeFolderPath = "/dev/compiled"
	codeFolderSize = 1 << 30
)

// codeFolder is the folder that wazero takes for its cache. It is in the jail's
// memory, and has one module's code until that starts. An entry of the real
// cache is the name of wazero's file, as 32 bytes, and then its content.
type codeFolder struct {
	// above is the folder around it, which no path reaches.
	above int
	// placed is the file that came from the cache, if any.
	placed fs.FileInfo
}

func openCodeFolder() (*codeFolder, error) {
	whole, err := fsmount.Tmpfs(codeFolderSize, "0700", fsmount.NoExec)
	if err == nil {
		err = whole.Attach(codeFolderPath)
	}
	if err == nil {
		err = unix.Mkdir(codeFolderPath+"/inner", 0o700)
	}
	if err != nil {
		return nil, err
	}
	above, err := unix.Open(codeFolderPath, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	inner, err := fsmount.Clone(codeFolderPath + "/inner")
	if err != nil {
		return nil, err
	}
	return &codeFolder{above: above}, inner.Attach(codeFolderPath)
}

// close removes the folder from under its mount, after which nothing can be made in it.
func (w *codeFolder) close() error {
	folder, err := w.folder()
	if err == nil {
		err = errors.Join(os.RemoveAll(folder), unix.Unlinkat(w.above, "inner", unix.AT_REMOVEDIR), unix.Close(w.above))
	}
	if err != nil {
		return fmt.Errorf("removing the compiler's folder: %w", err)
	}
	return nil
}

// folder is the one that wazero has made for its version.
func (w *codeFolder) folder() (string, error) {
	entries, err := os.ReadDir(codeFolderPath)
	if err != nil || len(entries) != 1 {
		return "", errors.Join(err, errors.New("wazero has not made exactly one cache folder"))
	}
	return path.Join(codeFolderPath, entries[0].Name()), nil
}

// place puts an entry where wazero looks for it.
func (w *codeFolder) place(entry io.Reader) error {
	folder, err := w.folder()
	if err != nil {
		return err
	}
	var name [sha256.Size]byte
	if _, err := io.ReadFull(entry, name[:]); err != nil {
		return err
	}
	file, err := os.Create(path.Join(folder, hex.EncodeToString(name[:])))
	if err != nil {
		return err
	}
	defer file.Close()
	if w.placed, err = file.Stat(); err == nil {
		_, err = io.Copy(file, entry)
	}
	return err
}

// discard removes what place put, and reports whether there was anything.
func (w *codeFolder) discard() bool {
	folder, err := w.folder()
	if err != nil || w.placed == nil {
		return false
	}
	name := w.placed.Name()
	w.placed = nil
	return os.Remove(path.Join(folder, name)) == nil
}

// send writes the entry for what wazero has compiled afresh, if anything.
func (w *codeFolder) send(to io.Writer) error {
	folder, err := w.folder()
	if err != nil {
		return err
	}
	entries, err := os.ReadDir(folder)
	for _, entry := range entries {
		name, _ := hex.DecodeString(entry.Name())
		info, err := entry.Info()
		if err != nil || len(name) != sha256.Size || w.placed != nil && os.SameFile(info, w.placed) {
			continue
		}
		file, err := os.Open(path.Join(folder, entry.Name()))
		if err != nil {
			return err
		}
		defer file.Close()
		head := append(binary.BigEndian.AppendUint64(nil, uint64(len(name))+uint64(info.Size())), name...)
		_, err = io.Copy(to, io.MultiReader(bytes.NewReader(head), file))
		return err
	}
	return err
}
