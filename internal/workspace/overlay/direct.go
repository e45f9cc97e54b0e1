package overlay

import (
	"bytes"
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/credential/judge"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/hide"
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
	if call.Use == wall.UseLook {
		return nil
	}
	seen, err := d.project.stat(path)
	switch {
	case errors.Is(err, unix.ELOOP):
		return errLink
	case call.Follow && seen.kind() == unix.S_IFLNK:
		return errLink
	case seen.isDir() && call.Use == wall.UseRemove:
		d.beforeMove(path)
	case d.own[path]:
		return nil
	case seen.exists() && d.ownMoved[seen.version()]:
		d.own[path] = true
		return nil
	}
	if verdict := d.examine(path); verdict.Withholds() && (call.Use != wall.UseRead || !d.isMounted(path, &seen, verdict)) {
		return withhold(verdict, call.Use)
	}
	if class := d.judge.Class(d.hostPath(path), unix.S_IFREG); call.Use != wall.UseRead && call.Use != wall.UseWatch &&
		class != hide.Ordinary && class != hide.Reflog {
		d.own[path] = true
	}
	return nil
}

// isMounted reports whether a stand-in still covers a file, and still fits. The host's saving it by rename takes the mount away.
func (d *direct) isMounted(path string, real *entry, verdict judge.Verdict) bool {
	fits := func(file rootfs.File) bool { return file.Path == path && bytes.Equal(file.Data, verdict.Content) }
	if !verdict.Differs() || !slices.ContainsFunc(d.share.StandIns, fits) {
		return false
	}
	fd, err := d.view.openWith(path, unix.O_PATH|unix.O_NOFOLLOW, unix.RESOLVE_BENEATH)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	shown, err := describe(fd)
	return err == nil && shown.version() != real.version()
}

// beforeMove comes before a folder is renamed or removed.
func (d *direct) beforeMove(dir string) {
	if names, _ := d.project.list(dir); len(names) == 0 {
		return
	}
	for file := range d.own {
		if subpath.Within(file, dir) {
			d.ownMoved[d.project.at(file).version()] = true
			delete(d.own, file)
		}
	}
}
