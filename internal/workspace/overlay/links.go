package overlay

import (
	"errors"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
)

// errLink reports a path that must be resolved first.
var errLink = errors.New("the path leads through a link")

// resolve gives the path, free of links, that a name leads to inside the sandbox,
// or "" if there is none. Its last steps need not exist.
func (s *Set) resolve(name string, follow bool) (string, error) {
	flags := uint64(unix.O_PATH | unix.O_NOFOLLOW)
	if follow {
		flags = unix.O_PATH
	}
	fd, err := s.root.openWith(name, flags, unix.RESOLVE_IN_ROOT)
	if err == nil {
		unix.Close(fd)
	}
	if !errors.Is(err, unix.ELOOP) {
		return path.Clean(name), nil
	}
	var last string
	if !follow {
		name, last = path.Split(strings.TrimSuffix(name, "/"))
	}
	at, err := subpath.Follow(name, s.linkAt)
	if err == unix.ELOOP { //nolint:errorlint // Follow's own, and not one that linkAt wrapped
		return "", nil
	} else if err != nil {
		return "", err
	}
	return path.Join(at, last), nil
}

// linkAt returns the target that the link at a path has now, or "" if it is no link.
func (s *Set) linkAt(file string) (string, error) {
	if f, name := s.followerOf(file); f != nil {
		if _, err := f.refresh(name); err != nil && !errors.Is(err, errLink) {
			return "", err
		}
	}
	var target string
	if fd, err := s.root.openWith(file, unix.O_PATH|unix.O_NOFOLLOW, unix.RESOLVE_IN_ROOT); err == nil {
		target, _ = rawfs.ReadLink(fd, "")
		unix.Close(fd)
	}
	return target, nil
}
