package fileserver

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/credential/judge"
)

// list returns a folder's entries as the sandbox sees them. partial says that a hidden name is left out.
func (n *node) list() (listed []entry, partial bool, err error) {
	s := n.share
	here := n.sourcePath("")
	add := func(e entry, treatment judge.Treatment) {
		if e.treatment = treatment; e.hidden() && !s.hider.tracked(subpath.Join(here, e.name)) {
			partial = true
		} else {
			listed = append(listed, e)
		}
	}
	covered := map[string]bool{}
	if n.upper != none {
		entries, err := readFolder(n.upper)
		if err != nil {
			return nil, false, err
		}
		for _, e := range entries {
			shown := n.numberUpper(&e)
			switch {
			case !shown:
			case !s.layered():
				add(e, s.hider.ofEntry(subpath.Join(here, e.name), n.upper, e))
			case n.hidesCopy(e.name, e.kind):
				add(e, judge.Hidden)
			default:
				add(e, judge.Plain)
			}
			if n.lower != none && (shown || e.kind != unix.S_IFDIR) {
				covered[e.name] = true
			}
		}
	}
	if n.lower == none {
		return listed, partial, nil
	}
	entries, err := readFolder(n.lower)
	if errors.Is(err, unix.ENOENT) { // the host has removed it
		return listed, partial, nil
	} else if err != nil {
		return nil, false, err
	}
	for _, e := range entries {
		if covered[e.name] || n.gitHides(e.name) {
			continue
		}
		origin := subpath.Join(n.origin, e.name)
		e.inode = s.lowerInode(rawfs.ID{Device: n.id.Device, Inode: e.inode}, origin)
		add(e, s.hider.ofEntry(origin, n.lower, e))
	}
	return listed, partial, nil
}

// numberUpper numbers an entry of n.upper, and reports whether it stands for anything.
func (n *node) numberUpper(e *entry) bool {
	s := n.share
	e.upper, e.inode = true, s.upperInode(rawfs.ID{Device: n.id.Device, Inode: e.inode})
	if !s.layered() || e.kind != unix.S_IFDIR || n.lower == none {
		return !s.layered() || e.kind != unix.S_IFCHR
	}
	child, err := n.resolve(e.name)
	if err != nil {
		return !errors.Is(err, unix.ENOENT) && !errors.Is(err, errHidden)
	}
	defer child.close()
	e.inode = child.inode
	return child.upper != none
}
