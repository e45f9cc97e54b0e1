package overlay

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/credential/judge"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
)

// layered is a share whose changes go to a layer.
type layered struct {
	mount
	upper folder
	// stableInodes says that a folder keeps its inode number when it is forgotten,
	// as it does if the project and the layer are on one file system.
	stableInodes bool

	room     int64
	baseFile *os.File
	bases    *layer.BaseWriter
	// kept is what the latest base records were made of.
	kept map[string]version
	// keptFolders need no more base records, nor do the folders above them.
	keptFolders map[string]bool
	watches     watches
	// gitFailures says why the state of a git folder could not be copied.
	gitFailures map[string]error
}

func openLayered(share *wall.Share, hiding *judge.Judge, room int64) (*layered, error) {
	l := &layered{
		upper: -1, room: room,
		kept: map[string]version{}, keptFolders: map[string]bool{}, gitFailures: map[string]error{},
		watches: watches{files: map[string]bool{}, held: map[string]int{}},
	}
	var err error
	if l.mount, err = openMount(share, hiding); err == nil {
		l.upper, err = openLayerFolder(share.Layer + "/upper")
	}
	if err != nil {
		l.close()
		return nil, err
	}
	return l, nil
}

// openLayerFolder follows links, which the path of the state folder may have.
func openLayerFolder(path string) (folder, error) {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, &os.PathError{Op: "open", Path: path, Err: err}
	}
	return folder(fd), nil
}

func (l *layered) attach(root folder, context int) error {
	if err := l.mount.attach(root, context); err != nil {
		return err
	}
	top := l.view.at("").Ino
	l.stableInodes = top == l.upper.at("").Ino || top == l.project.at("").Ino
	return nil
}

func (l *layered) close() {
	l.mount.close()
	l.upper.close()
	for path := range l.watches.held {
		l.watches.release(path)
	}
	if l.baseFile != nil {
		l.baseFile.Close()
	}
}

func (l *layered) beforeProgram() error {
	// Programs such as Python's rmtree fail if a folder's number changes under them.
	if !l.stableInodes {
		return nil
	}
	if err := l.followCovers(); err != nil {
		return err
	}
	return l.forget()
}

func (l *layered) before(path string, call Call) error {
	if owned, err := l.beforeGit(path, call.Use); owned || err != nil {
		return err
	}
	seen, err := l.refresh(path)
	if err != nil {
		return err
	}
	// Whoever lists a git folder goes on to look at its files, and cp skips one that is another when it is opened.
	if call.Use == wall.UseRead && call.Opens && seen.isDir() && l.isGitFolder(path) {
		if _, err := l.beforeGit(subpath.Join(path, "HEAD"), wall.UseRead); err != nil {
			return err
		}
	}
	if verdict := l.examine(path); (verdict.Withholds() || l.covers.has(path)) && !l.owns(path) {
		if err := l.screen(path, verdict, call.Use); err != nil {
			return err
		}
		seen = l.view.at(path)
	}
	switch {
	case call.Follow && seen.kind() == unix.S_IFLNK:
		return errLink
	case call.Use == wall.UseLook, call.Use == wall.UseRead, call.Use == wall.UseCreate && seen.exists():
		return nil
	case call.Use == wall.UseWatch:
		return l.beforeWatch(path, seen)
	case call.Use == wall.UseRemove:
		l.watches.release(path)
	default:
		l.keepOpenIfWatched(path)
	}
	if call.Use == wall.UseChmod && seen.isDir() {
		// Its mode is the run's from now on. Most folders have no such mark, or are not in the layer.
		_ = l.upper.inFolder(path, func(dir int) error { return unix.Fremovexattr(dir, layer.XattrImplied) })
	}
	err = l.keepFolders(subpath.Parent(path))
	if err == nil && seen.exists() {
		err = l.keep(path, call.Use)
	}
	if err != nil {
		return refuse(err)
	}
	return nil
}

// refresh has the overlay forget its names if it shows at a path what neither the
// project nor the layer has. It returns what the overlay shows then.
func (l *layered) refresh(path string) (*entry, error) {
	seen, differs, err := l.look(path)
	if err != nil || !differs || l.owns(path) {
		return seen, err
	}
	l.watches.release(path) // it was kept open for a change that never came
	return l.lookAfresh(path)
}

// owns reports whether the layer has an entry at a path, or keeps the project's from showing.
func (l *layered) owns(path string) bool {
	_, err := l.upper.stat(path)
	if !errors.Is(err, unix.ENOENT) {
		return true
	}
	return l.isCutOff(subpath.Parent(path))
}

// isCutOff reports whether nothing shows of the project's folder at a path.
func (l *layered) isCutOff(dir string) bool {
	for ; dir != ""; dir = subpath.Parent(dir) {
		if marks, err := l.marks(dir); marks.Opaque || err != nil && !errors.Is(err, unix.ENOENT) {
			return true
		}
	}
	return false
}

func (l *layered) marks(dir string) (marks layer.Marks, err error) {
	err = l.upper.inFolder(dir, func(fd int) error {
		marks, err = layer.ReadMarks(fd)
		return err
	})
	return marks, err
}
