// Package layer states how a run's changes are kept on disk. It is used on
// both sides of the wall: the file server writes a layer, the host reads it.
//
// A layer is the upper folder of an overlay mounted with userxattr, so a
// kernel overlay can write one too. An entry of the upper folder stands in
// for the project's entry at the same path:
//
//   - A file or link replaces whatever the project has there.
//   - A whiteout, a character device numbered 0:0, deletes it.
//   - A folder is merged with the project's folder, unless it has [Marks].
//     A folder over anything but a folder replaces it.
//
// Modes and times are the entries' own. The work folder beside the upper one
// contains half-made entries until they are renamed into place; it is never read.
// [BaseFile] has what the changed entries started from.
package layer

import (
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"
)

// The extended attributes of the format. A file server must not let a
// workload read or write any attribute that starts with XattrPrefix.
const (
	XattrPrefix   = "user.overlay."
	XattrOpaque   = XattrPrefix + "opaque"
	XattrRedirect = XattrPrefix + "redirect"
	XattrOrigin   = XattrPrefix + "origin"
	XattrImplied  = XattrPrefix + "implied"
	XattrOwnsGit  = XattrPrefix + "git"
)

// Entries beyond these limits may exist in a layer, but are never applied.
const (
	MaxPath  = 4000 // bytes in a path, counted from the root
	MaxDepth = 256  // names in a path
)

// ErrBadRedirect reports a redirect that is not a plain path in the project.
var ErrBadRedirect = errors.New("the folder's redirect is not a path in the project")

// ValidPath reports whether path names something below a root within the
// limits: relative, and with no empty, "." or ".." name. Names may be any bytes.
func ValidPath(path string) bool {
	if len(path) > MaxPath || strings.Count(path, "/") >= MaxDepth || strings.Contains(path, "\x00") {
		return false
	}
	for name := range strings.SplitSeq(path, "/") {
		if name == "" || name == "." || name == ".." {
			return false
		}
	}
	return true
}

// IsWhiteout reports whether an entry with this st_mode and st_rdev is a whiteout.
func IsWhiteout(mode uint32, rdev uint64) bool {
	return mode&unix.S_IFMT == unix.S_IFCHR && rdev == 0
}

// MakeWhiteout creates a whiteout in the folder dirfd. It needs no privilege.
func MakeWhiteout(dirfd int, name string) error {
	return unix.Mknodat(dirfd, name, unix.S_IFCHR, 0)
}

// Marks say which folder of the project an upper folder is merged with. With
// the zero value, it is the one of the same name in the folder that its parent
// is merged with, if there is one.
type Marks struct {
	// Opaque folders are merged with nothing. This wins over Redirect.
	Opaque bool
	// Redirect is where a renamed folder is in the project, relative to the
	// root. On disk it has a leading slash. Only layers of version 1 have them.
	Redirect string
	// Implied folders are in the layer only to contain entries. Their mode is the
	// project's, and they go with the project's folder if they contain nothing.
	Implied bool
	// OwnsGit marks a git folder in which no name for which IsGitState is true
	// shows through. What the project had of them is in the layer and in BaseFile.
	OwnsGit bool
}

// ReadMarks reads the marks of an upper folder. Like every descriptor passed
// to this package's attribute functions, fd must not be an O_PATH one.
func ReadMarks(fd int) (Marks, error) {
	var buf [MaxPath + 1]byte
	var marks Marks
	if n, err := unix.Flistxattr(fd, nil); n == 0 && err == nil {
		return marks, nil
	}
	for _, flag := range []struct {
		name string
		set  *bool
	}{{XattrOpaque, &marks.Opaque}, {XattrImplied, &marks.Implied}, {XattrOwnsGit, &marks.OwnsGit}} {
		n, err := unix.Fgetxattr(fd, flag.name, buf[:])
		if err != nil && !absent(err) && !errors.Is(err, unix.ERANGE) {
			return Marks{}, fmt.Errorf("read %s: %w", flag.name, err)
		}
		if *flag.set = err == nil && string(buf[:n]) == "y"; marks.Opaque {
			return marks, nil
		}
	}
	n, err := unix.Fgetxattr(fd, XattrRedirect, buf[:])
	switch {
	case absent(err):
		return marks, nil
	case errors.Is(err, unix.ERANGE):
		return Marks{}, ErrBadRedirect
	case err != nil:
		return Marks{}, fmt.Errorf("read %s: %w", XattrRedirect, err)
	}
	var ok bool
	if marks.Redirect, ok = parsePath(buf[:n]); !ok {
		return Marks{}, ErrBadRedirect
	}
	return marks, nil
}

// SetMarks gives an upper folder just these marks. It sets no Redirect.
func SetMarks(fd int, marks Marks) (err error) {
	for name, set := range map[string]bool{XattrOpaque: marks.Opaque, XattrImplied: marks.Implied, XattrOwnsGit: marks.OwnsGit} {
		if set {
			err = errors.Join(err, unix.Fsetxattr(fd, name, []byte("y"), 0))
		} else if failed := unix.Fremovexattr(fd, name); !absent(failed) {
			err = errors.Join(err, failed)
		}
	}
	return err
}

// SetImplied marks an upper folder as there only to contain entries.
func SetImplied(fd int) error { return unix.Fsetxattr(fd, XattrImplied, []byte("y"), 0) }

// SetOwnsGit marks an upper git folder as having all of git's state.
func SetOwnsGit(fd int) error { return unix.Fsetxattr(fd, XattrOwnsGit, []byte("y"), 0) }

// SetOpaque marks an upper folder as merged with nothing.
func SetOpaque(fd int) error { return unix.Fsetxattr(fd, XattrOpaque, []byte("y"), 0) }

// SetRedirect marks an upper folder as merged with the project's folder at
// path, which is relative to the root.
func SetRedirect(fd int, path string) error { return setPath(fd, XattrRedirect, path) }

// Origin says whether an upper file began as a copy of one of the project's.
// It tells a new file from an edited one that the user has since deleted.
type Origin struct {
	Copied bool
	// Path is the file that was copied, relative to the root. It is empty when
	// a kernel overlay made the copy.
	Path string
}

// ReadOrigin reads the origin of an upper file.
func ReadOrigin(fd int) (Origin, error) {
	var buf [MaxPath + 1]byte
	n, err := unix.Fgetxattr(fd, XattrOrigin, buf[:])
	switch {
	case absent(err):
		return Origin{}, nil
	case errors.Is(err, unix.ERANGE):
		return Origin{Copied: true}, nil
	case err != nil:
		return Origin{}, fmt.Errorf("read %s: %w", XattrOrigin, err)
	}
	return Origin{Copied: true, Path: OriginPath(buf[:n])}, nil
}

// OriginPath returns the Origin.Path in the value of an XattrOrigin.
func OriginPath(value []byte) string {
	path, _ := parsePath(value)
	return path
}

// SetOrigin marks an upper file as a copy of the project's file at path,
// which is relative to the root. Links cannot carry the mark.
func SetOrigin(fd int, path string) error { return setPath(fd, XattrOrigin, path) }

func setPath(fd int, attr, path string) error {
	if !ValidPath(path) {
		return unix.ENAMETOOLONG
	}
	return unix.Fsetxattr(fd, attr, []byte("/"+path), 0)
}

func parsePath(value []byte) (string, bool) {
	path, rooted := strings.CutPrefix(string(value), "/")
	if !rooted || !ValidPath(path) {
		return "", false
	}
	return path, true
}

func absent(err error) bool {
	return errors.Is(err, unix.ENODATA) || errors.Is(err, unix.EOPNOTSUPP)
}
