//go:build embedded

package helper

import (
	"embed"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/glassroom-sandbox/glassroom/internal/helper/pack"
)

const embedded = true

// packaging/build supplies these files. None is committed.
//
//go:embed packed/*.zst
var packed embed.FS

func (p Program) find() (*pack.Packed, error) {
	if p == Probe {
		p = Container
	}
	files, err := fs.Sub(packed, "packed")
	if err != nil {
		return nil, err
	}
	return pack.Find(files, string(p))
}

// Open opens a helper's program, which it first unpacks into the state folder. Without one,
// or where that allows no program to run, it unpacks a copy into memory.
func (p Program) Open(state string) (File, error) {
	program, err := p.find()
	if err != nil {
		return File{}, err
	}
	if state == "" || !pack.CanRunIn(state) {
		f, err := program.InMemory()
		return File{File: f}, err
	}
	path, err := p.Path(state)
	if err != nil {
		return File{}, err
	}
	f, err := os.Open(path)
	return File{f, path}, err
}

// Path unpacks a helper's program into the state folder, to be mounted.
func (p Program) Path(state string) (string, error) {
	program, err := p.find()
	if err != nil {
		return "", err
	}
	path, err := program.Unpack(filepath.Join(state, Folder))
	if err != nil {
		return "", fmt.Errorf("unpacking %s into the state folder: %w; make room there, or set GLASSROOM_HOME elsewhere", p, err)
	}
	return path, nil
}
