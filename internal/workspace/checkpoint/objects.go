package checkpoint

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// objects is a folder of files that are named by numbers from 1, and never change.
type objects struct {
	dir string
	// sizes is nil until the folder is prepared for writing.
	sizes map[uint64]int64
	last  uint64
}

func objectName(id uint64) string { return strconv.FormatUint(id, 10) }

// open prepares the folder for writing, and returns it. The caller closes it.
func (o *objects) open() (*tree.Tree, error) {
	if err := o.prepare(); err != nil {
		return nil, err
	}
	return o.openToRead()
}

func (o *objects) openToRead() (*tree.Tree, error) {
	t, err := tree.Open(o.dir)
	if err == nil {
		t.Force = true
	}
	return t, err
}

func (o *objects) prepare() error {
	if o.sizes != nil {
		return nil
	}
	if err := os.MkdirAll(o.dir, 0o700); err != nil {
		return err
	}
	entries, err := os.ReadDir(o.dir)
	if err != nil {
		return err
	}
	o.sizes = map[uint64]int64{}
	for _, entry := range entries {
		id, _ := strconv.ParseUint(entry.Name(), 10, 64)
		if info, err := entry.Info(); err == nil && id != 0 {
			o.sizes[id], o.last = info.Size(), max(o.last, id)
		}
	}
	return nil
}

// add has write make the next object, under the name that it is given.
func (o *objects) add(size int64, write func(name string) error) (uint64, error) {
	o.last++
	o.sizes[o.last] = size
	if err := write(objectName(o.last)); err != nil {
		o.remove(o.last)
		return 0, err
	}
	return o.last, nil
}

// remove leaves an object that it cannot remove to the removal of the run.
func (o *objects) remove(id uint64) {
	delete(o.sizes, id)
	_ = os.Remove(filepath.Join(o.dir, objectName(id)))
}

// read returns a part of an object, if it is at most limit bytes long.
func (o *objects) read(id uint64, offset, size, limit int64) ([]byte, error) {
	if size > limit {
		return nil, tree.ErrTooLarge
	}
	folder, err := o.openToRead()
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	f, err := folder.Open(objectName(id))
	if err != nil {
		return nil, fmt.Errorf("the checkpoint has been dropped: %w", err)
	}
	defer f.Close()
	data := make([]byte, size)
	_, err = io.ReadFull(io.NewSectionReader(f, offset, size), data)
	return data, err
}
