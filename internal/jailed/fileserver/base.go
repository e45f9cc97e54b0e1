package fileserver

import (
	"errors"
	"io"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/hide"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/risk"
)

// keeping says how much of a source's entry goes to layer.BaseFile.
type keeping int

const (
	withContent keeping = iota
	stampOnly
	// notYet is for a copy that may be taken back.
	notYet
)

// keepBase notes what the source has at n's path, which the layer is about to cover.
func (n *node) keepBase(from *unix.Statx_t, keep keeping) error {
	if keep == notYet {
		return nil
	}
	base := layer.BaseOf(n.origin, from)
	switch {
	case n.kind == unix.S_IFLNK:
		target, err := rawfs.ReadLink(n.lower, "")
		if err != nil {
			return err
		}
		base.Size, base.Content = int64(len(target)), layer.ContentOf([]byte(target))
	case n.kind == unix.S_IFREG && keep == withContent:
		// A file that cannot be read can still be replaced.
		if fd, err := n.reader(); err == nil {
			base.Content = contentOf(fd, base.Size)
		}
	}
	return n.share.addBase(base)
}

func contentOf(fd int, size int64) *io.SectionReader {
	return io.NewSectionReader(rawfs.File(fd), 0, size)
}

func (s *share) addBase(base layer.Base) (err error) {
	if s.folders.Base == nil {
		return nil
	}
	if s.bases == nil {
		// Bases have as much room again as the quota, so that they never cost a write.
		s.bases, err = layer.NewBaseWriter(s.folders.Base, s.quota.limit)
	}
	if err == nil {
		err = s.bases.Add(base)
	} else {
		s.bases = nil
	}
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		return errno
	} else if errors.Is(err, layer.ErrShortBase) {
		return errChanging
	}
	return err
}

// keepingInBulk leaves out the content of what comes by the thousand, and can be fetched again.
func (n *node) keepingInBulk() keeping {
	if risk.InPackage(n.origin) || n.isGitObject() {
		return stampOnly
	}
	return withContent
}

// keepBaseIfPossible does not fail, since deleting must work on a full disk. With
// no base, a review goes by the times of the project's file.
func (n *node) keepBaseIfPossible(keep keeping) {
	if from, err := n.startingPoint(); err == nil && n.keepBase(&from, keep) != nil {
		_ = n.keepBase(&from, stampOnly)
	}
}

// takeFolder copies all that the sandbox sees in a folder to the layer, after which the source no longer shows there.
func (n *node) takeFolder() error {
	s := n.share
	if n.lower == none {
		return nil
	}
	// A copy that is bound to fail would leave the quota used up.
	var needed int64
	_ = walkFolder(n.lower, n.origin, func(path string, st *unix.Statx_t) (bool, error) {
		if s.hider.class(path, rawfs.Kind(st)) == hide.Always {
			return false, nil
		}
		if _, err := rawfs.StatAt(s.folders.Upper, path); err != nil {
			needed += cost(int64(st.Size))
		}
		return true, nil
	})
	if err := s.count(); err != nil {
		return err
	}
	if err := s.quota.reserve(needed); err != nil {
		return err
	}
	s.quota.refund(needed)
	if err := n.copyTree(); err != nil {
		return err
	}
	return n.seal()
}

func (n *node) copyTree() error {
	if err := n.copyUpWith(keepData, n.keepingInBulk()); err != nil || n.lower == none {
		return err
	}
	if err := n.makeExplicit(); err != nil {
		return err
	}
	entries, _, err := n.list()
	if err != nil {
		return err
	}
	for _, e := range entries {
		if e.hidden() || e.kind != unix.S_IFDIR && (e.upper || e.kind != unix.S_IFREG && e.kind != unix.S_IFLNK) {
			continue
		}
		child, err := n.find(e.name)
		if err == nil {
			err = child.copyTree()
			child.release()
		}
		if err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, errHidden) {
			return err
		}
	}
	return nil
}

// seal makes a folder of the layer opaque.
func (n *node) seal() error {
	fd, err := n.reader()
	if err == nil {
		err = layer.SetOpaque(fd)
	}
	if err == nil {
		n.forgetSource()
	}
	return err
}

func (n *node) forgetSource() {
	if n.upper == none {
		n.detach()
		return
	}
	closeAll(n.lower)
	n.lower, n.git.top = none, false
	for _, child := range n.children {
		child.forgetSource()
	}
}
