package subpath

import (
	"path"
	"strings"
	"syscall"
)

// MaxLinks is how many links Linux follows in one path.
const MaxLinks = 40

// Follow resolves an absolute path name by name, and returns it free of links.
// readLink is asked about each step, and returns "" for one that is no link.
// More than MaxLinks links give ELOOP.
func Follow(name string, readLink func(path string) (target string, err error)) (string, error) {
	at := "/"
	for links := 0; name != ""; {
		var step string
		step, name, _ = strings.Cut(name, "/")
		next := path.Join(at, step)
		if step == "" || step == "." || step == ".." {
			at = next
			continue
		}
		target, err := readLink(next)
		switch {
		case err != nil:
			return "", err
		case target == "":
			at = next
			continue
		case links == MaxLinks:
			return "", syscall.ELOOP
		case path.IsAbs(target):
			at = "/"
		}
		links++
		name = target + "/" + name
	}
	return at, nil
}
