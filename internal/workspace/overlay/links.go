package overlay

import (
	"errors"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

// maxLinks is how many links Linux follows in one path.
const maxLinks = 40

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
	at, rest := "/", name
	for links := 0; rest != ""; {
		var step string
		step, rest, _ = strings.Cut(strings.TrimLeft(rest, "/"), "/")
		at = path.Join(at, step)
		if rest == "" && !follow {
			break
		}
		target, err := s.linkAt(at)
		if err != nil {
			return "", err
		}
		if target == "" {
			continue
		}
		if links++; links > maxLinks {
			return "", nil
		}
		at, rest = path.Dir(at), strings.TrimSuffix(target+"/"+rest, "/")
		if path.IsAbs(target) {
			at = "/"
		}
	}
	return at, nil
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
		target, _ = readLink(fd)
		unix.Close(fd)
	}
	return target, nil
}
