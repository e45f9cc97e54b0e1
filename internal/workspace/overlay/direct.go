package overlay

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/hide"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// direct is a share that is the host's own mount, and so needs only screening.
type direct struct {
	mount
	// own are the files that the sandbox has written: by path or, if it has moved their folder, by version.
	own      map[string]bool
	ownMoved map[version]bool
}

func (*direct) beforeProgram() error { return nil }

func (d *direct) refresh(path string) (*entry, error) { return d.project.at(path), nil }

func (d *direct) before(path string, call Call) error {
	if call.Use == Look {
		return nil
	}
	seen, err := d.project.stat(path)
	switch {
	case errors.Is(err, unix.ELOOP):
		return errLink
	case call.Follow && seen.kind() == unix.S_IFLNK:
		return errLink
	case seen.isDir() && call.Use == Remove:
		d.beforeMove(path)
	case d.own[path]:
		return nil
	case seen.exists() && d.ownMoved[seen.version()]:
		d.own[path] = true
		return nil
	}
	// A mask or a stand-in is no reason to pass, since the host's saving a file by rename takes that away.
	if verdict := d.examine(path); verdict.Withholds() {
		return withhold(verdict, call.Use)
	} else if !verdict.Withholds() && call.Use != Read && call.Use != Watch && d.judge.Class(d.hostPath(path), unix.S_IFREG) != hide.Ordinary {
		d.own[path] = true
	}
	return nil
}

// beforeMove comes before a folder is renamed or removed.
func (d *direct) beforeMove(dir string) {
	if names, _ := d.project.list(dir); len(names) == 0 {
		return
	}
	for file := range d.own {
		if _, within := tree.Within(file, dir); within {
			d.ownMoved[d.project.at(file).version()] = true
			delete(d.own, file)
		}
	}
}
