package overlay

import (
	"errors"
	"io"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
)

// copyGitState gives the layer the state of some git folders, whole or not at all.
// Files are copied and never linked: the run could write to the host's through a link.
func (l *layered) copyGitState(folders []string) error {
	// The sandbox cannot reach the work folder, so paths in it may be joined.
	stage := l.share.Layer + "/work/git/"
	defer os.RemoveAll(stage)
	var copied *moment
	err := l.atOneMoment(folders, func(m *moment) error {
		copied = m
		return l.stageGitState(stage, folders, m)
	})
	if err != nil {
		return err
	}
	for _, dir := range folders {
		if err := l.makeUpperFolder(dir); err != nil {
			return err
		}
	}
	for _, e := range copied.entries {
		if err := l.keepStaged(stage, &e); err != nil {
			return err
		}
	}
	return l.installGitState(stage, folders)
}

func (l *layered) stageGitState(stage string, folders []string, m *moment) error {
	if err := os.RemoveAll(stage); err != nil {
		return err
	}
	for _, dir := range folders {
		if err := os.MkdirAll(stage+dir, 0o700); err != nil {
			return err
		}
	}
	room, top := l.room, l.project.at("")
	for _, e := range m.entries {
		if !mayRead(top, &e.entry) {
			return unix.EACCES
		}
		if room -= int64(e.Size); room < 0 {
			return unix.ENOSPC
		}
		if err := l.stageEntry(stage+e.path, &e); err != nil {
			return err
		}
	}
	for _, dir := range folders {
		if err := l.closeOff(stage, dir); err != nil {
			return err
		}
	}
	// Git compares the index's time with those of the files in it.
	for _, e := range slices.Backward(m.entries) {
		modified := unix.Timespec{Sec: e.Mtime.Sec, Nsec: int64(e.Mtime.Nsec)}
		err := unix.UtimesNanoAt(unix.AT_FDCWD, stage+e.path, []unix.Timespec{modified, modified}, unix.AT_SYMLINK_NOFOLLOW)
		if err == nil && e.kind() != unix.S_IFLNK {
			err = unix.Chmod(stage+e.path, copyMode(&e.entry))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// mayRead reports whether the sandbox may read an entry, as it may the copy. It has the
// caller's rights or, if that is root, those of the owner of the project's top folder.
func mayRead(top, e *entry) bool {
	needed := uint16(0o4)
	if e.isDir() {
		needed = 0o5
	}
	switch {
	case os.Geteuid() != 0 || e.Uid == top.Uid:
		return true
	case e.Gid == top.Gid:
		needed <<= 3
	}
	return e.Mode&needed == needed
}

// copyMode drops a file's set-id bits, since its copy has another owner.
func copyMode(e *entry) uint32 {
	if e.isDir() {
		return uint32(e.Mode) & 0o7777
	}
	return uint32(e.Mode) & 0o777
}

func (l *layered) stageEntry(staged string, e *gitEntry) error {
	if e.isDir() {
		return os.Mkdir(staged, 0o700)
	}
	handle, err := l.project.handle(e.path)
	if err != nil {
		return err
	}
	defer unix.Close(handle)
	if now, err := describe(handle); err != nil || now.version() != e.version() {
		return errGitBusy
	}
	if e.kind() == unix.S_IFLNK {
		target, err := rawfs.ReadLink(handle, "")
		if err != nil {
			return err
		}
		return os.Symlink(target, staged)
	}
	if verdict := l.examine(e.path); verdict.Withholds() {
		return os.WriteFile(staged, verdict.Content, 0o600)
	}
	from, err := reopen(handle)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := os.OpenFile(staged, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.CopyN(to, from, int64(e.Size))
	return errors.Join(err, to.Close())
}

// closeOff makes a staged git folder's state folders opaque, and gives it whiteouts
// for the names that it lacks.
func (l *layered) closeOff(stage, dir string) error {
	staged, err := openLayerFolder(stage + dir)
	if err != nil {
		return err
	}
	defer staged.close()
	locks := []string{"HEAD.lock", "index.lock", "packed-refs.lock", "packed-refs.new"}
	for _, name := range slices.Concat(layer.GitStateFiles, layer.GitStateFolders, locks) {
		path := subpath.Join(dir, name)
		switch e := staged.at(name); {
		case e.isDir():
			err = staged.inFolder(name, layer.SetOpaque)
		case !e.exists() && !l.isHidden(path, l.project.at(path).isDir()):
			err = layer.MakeWhiteout(int(staged), name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (l *layered) keepStaged(stage string, e *gitEntry) error {
	switch e.kind() {
	case unix.S_IFDIR:
		return l.addBase(e.path, &e.entry, nil)
	case unix.S_IFLNK:
		target, err := os.Readlink(stage + e.path)
		if err != nil {
			return err
		}
		return l.addBase(e.path, &e.entry, layer.ContentOf([]byte(target)))
	}
	file, err := os.Open(stage + e.path)
	if err != nil {
		return err
	}
	defer file.Close()
	return l.addBase(e.path, &e.entry, io.NewSectionReader(file, 0, int64(e.Size)))
}

// makeUpperFolder gives the layer one of the project's folders, with those above it.
func (l *layered) makeUpperFolder(dir string) error {
	if dir == "" || l.upper.at(dir).exists() {
		return nil
	}
	parent, name := subpath.Split(dir)
	if err := l.makeUpperFolder(parent); err != nil {
		return err
	}
	original, err := l.project.stat(dir)
	if err == nil {
		err = l.addBase(dir, &original, nil)
	}
	if err != nil {
		return err
	}
	if l.view >= 0 {
		// The folder may be in use, so the overlay must make it itself, as it does for any chown.
		err = l.view.inFolder(dir, func(fd int) error { return unix.Fchown(fd, -1, -1) })
	} else {
		err = l.upper.inFolder(parent, func(fd int) error {
			return errors.Join(unix.Mkdirat(fd, name, 0o700), unix.Fchmodat(fd, name, uint32(original.Mode)&0o7777, 0))
		})
	}
	if err != nil {
		return err
	}
	return l.upper.inFolder(dir, layer.SetImplied)
}

// installGitState moves what is staged into the layer, and back again if that fails.
func (l *layered) installGitState(stage string, folders []string) error {
	var moved []string
	var err error
	for _, dir := range folders {
		var staged []os.DirEntry
		if staged, err = os.ReadDir(stage + dir); err != nil {
			break
		}
		err = l.upper.inFolder(dir, func(fd int) error {
			for _, e := range staged {
				if !layer.IsGitState(e.Name()) {
					continue
				}
				path := subpath.Join(dir, e.Name())
				if err := unix.Renameat2(unix.AT_FDCWD, stage+path, fd, e.Name(), unix.RENAME_NOREPLACE); err != nil {
					return err
				}
				moved = append(moved, path)
			}
			return nil
		})
		if err != nil {
			break
		}
	}
	if err == nil {
		err = l.upper.inFolder(l.commonOf(folders[0]), layer.SetOwnsGit)
	}
	if err == nil {
		return nil
	}
	// The first error is the one to report, and nothing more can be done about another.
	for _, path := range moved {
		dir, name := subpath.Split(path)
		_ = l.upper.inFolder(dir, func(fd int) error { return unix.Renameat(fd, name, unix.AT_FDCWD, stage+path) })
	}
	return err
}
