package store

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
)

// Identity tells a project's folder from any other, wherever it is. It has no
// device number, since those change from one boot to the next.
type Identity struct {
	// Inode and Born survive a rename. Born is zero if the file system has no birth times.
	Inode uint64 `json:"inode"`
	Born  int64  `json:"born,omitempty"` // Unix nanoseconds
	// GitMark is the modification time of .git/description, which git writes once.
	// It survives a move to another file system, but a copy can have it too.
	GitMark int64 `json:"git_mark,omitempty"` // Unix nanoseconds
}

// Match says how sure it is that a folder is a run's project. More is surer.
type Match int

// The degrees of a match.
const (
	Different Match = iota
	Unknown         // nothing speaks for it or against it
	Similar         // it is the project, or a copy of it
	Same
)

// identify reads the identity of the folder at path, which must not be a link.
func identify(path string) (Identity, error) {
	stat, err := statAs(path, unix.S_IFDIR)
	if err != nil {
		return Identity{}, err
	}
	id := Identity{Inode: stat.Ino}
	if stat.Mask&unix.STATX_BTIME != 0 {
		id.Born = layer.Nanos(stat.Btime)
	}
	git := filepath.Join(path, ".git")
	if _, err := statAs(git, unix.S_IFDIR); err != nil {
		return id, nil
	}
	// Archives and some file systems keep whole seconds, which unrelated repositories can share.
	if mark, err := statAs(filepath.Join(git, "description"), unix.S_IFREG); err == nil && mark.Mtime.Nsec != 0 {
		id.GitMark = layer.Nanos(mark.Mtime)
	}
	return id, nil
}

// statAs describes path, which counts as missing unless it is of this kind.
func statAs(path string, kind uint16) (stat unix.Statx_t, err error) {
	const fields = unix.STATX_TYPE | unix.STATX_INO | unix.STATX_MTIME | unix.STATX_BTIME
	err = unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW, fields, &stat)
	if errors.Is(err, unix.ENOTDIR) || err == nil && stat.Mode&unix.S_IFMT != kind {
		err = unix.ENOENT
	}
	if err != nil {
		return stat, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	return stat, nil
}

// match compares a recorded identity with that of a folder now.
func (id Identity) match(now Identity) Match {
	sameInode, sameMark := id.Inode == now.Inode, id.GitMark != 0 && id.GitMark == now.GitMark
	timeless := id.Born == 0 || now.Born == 0
	switch {
	case id == Identity{}:
		return Unknown
	case sameInode && !timeless && id.Born == now.Born, sameInode && timeless && sameMark:
		return Same
	case sameMark:
		return Similar
	case sameInode && timeless && (id.GitMark == 0 || now.GitMark == 0):
		// A new folder often gets the inode of one that was just removed.
		return Unknown
	}
	return Different
}

// matchAt compares a recorded identity with the folder at path.
func (id Identity) matchAt(path string) (Match, error) {
	now, err := identify(path)
	if err != nil {
		return Different, err
	}
	match := id.match(now)
	if match != Same && now.Inode == id.Inode && onOverlay(path) {
		// An overlay gives a folder a new birth time when it is first written to.
		now.Born = 0
		match = id.match(now)
	}
	return match, nil
}

func onOverlay(path string) bool {
	var stat unix.Statfs_t
	return unix.Statfs(path, &stat) == nil && stat.Type == unix.OVERLAYFS_SUPER_MAGIC
}

// keys are the names under which the index of projects has this identity.
func (id Identity) keys() (keys []string) {
	if id.Born != 0 {
		keys = append(keys, fmt.Sprintf("folder-%x-%x", id.Inode, id.Born))
	}
	if id.GitMark != 0 {
		keys = append(keys, fmt.Sprintf("git-%x", id.GitMark))
	}
	return keys
}

// CheckProject says how well the folder at the run's Project matches the one
// that it worked in. A missing or a different folder is an error.
func (r *Run) CheckProject() (Match, error) {
	info := r.Info()
	match, err := info.Identity.matchAt(info.Project)
	if ignoreMissing(err) != nil {
		return Different, fmt.Errorf("find the project of run %s: %w", r.ID, err)
	}
	if match != Different {
		return match, nil
	}
	cause := fmt.Sprintf("the folder %s is not the one that run %s worked in", info.Project, r.ID)
	if err != nil {
		cause = fmt.Sprintf("the project of run %s is no longer at %s", r.ID, info.Project)
	}
	when := ""
	if info.State.Live() {
		when = " once the run has ended"
	}
	return Different, fmt.Errorf("%s; if the project has moved, run this command in its new place%s. "+
		"To take another folder for it, run `glassroom diff %s --here` in that one", cause, when, r.ID)
}
