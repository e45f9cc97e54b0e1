package overlay

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
)

// Evict removes a path through the overlay that is mounted at target, before the host changes its
// layer there. The overlay could not forget a name that is in use, and would go on using the old file.
func (s *Set) Evict(target, path string, isFolder bool) {
	l, ok := s.followers[target].(*layered)
	if !ok {
		return
	}
	l.watches.release(path)
	dir, name := subpath.Split(path)
	flags := map[bool]int{true: unix.AT_REMOVEDIR}[isFolder]
	// There is often nothing to remove, and what stays is removed from the layer all the same.
	_ = l.view.inFolder(dir, func(fd int) error { return unix.Unlinkat(fd, name, flags) })
}

// Reload comes after the host has changed the layers.
func (s *Set) Reload() (err error) {
	for _, f := range s.followers {
		l, ok := f.(*layered)
		if !ok {
			continue
		}
		if l.baseFile != nil {
			l.baseFile.Close()
		}
		l.baseFile, l.bases = nil, nil
		clear(l.kept)
		clear(l.keptFolders)
		clear(l.gitFailures)
		err = errors.Join(err, l.forget())
	}
	return err
}
