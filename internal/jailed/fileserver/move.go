package fileserver

import (
	"cmp"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/risk"
)

// remove deletes a child, which must be a folder exactly if folder is set.
func (n *node) remove(name string, folder bool) error {
	s := n.share
	child, err := n.lookupToChange(name)
	if err != nil {
		return err
	}
	defer child.release()
	if n.isIndexLock(name) {
		defer n.settleIndexLock()
	}
	if err := child.replaceable(folder); err != nil {
		return err
	}
	if err := cmp.Or(s.guarded(n, name), child.writable()); err != nil {
		return err
	}
	if err := n.copyUp(0); err != nil {
		return err
	}
	switch {
	case child.upper == none:
		child.keepBaseIfPossible(child.keepingInBulk())
		err = layer.MakeWhiteout(n.upper, name)
	case s.layered() && (folder || n.lowerHas(name)):
		err = n.removeFromLayer(name)
	case folder:
		err = s.unlinkCounted(n.upper, name, unix.AT_REMOVEDIR)
	default:
		err = s.unlinkCounted(n.upper, name, 0)
	}
	if err != nil {
		return err
	}
	n.resized()
	child.removed()
	return nil
}

// removeFromLayer takes an entry out of the layer in one step, leaving a whiteout if
// the source has the name.
func (n *node) removeFromLayer(name string) error {
	s := n.share
	temp := s.tempName()
	defer s.discard(temp)
	if !n.lowerHas(name) {
		return unix.Renameat2(n.upper, name, s.folders.Work, temp, 0)
	}
	if err := layer.MakeWhiteout(s.folders.Work, temp); err != nil {
		return err
	}
	return unix.Renameat2(n.upper, name, s.folders.Work, temp, unix.RENAME_EXCHANGE)
}

// replaceable says why n cannot be removed by a call meant for a folder, or not.
func (n *node) replaceable(folder bool) error {
	switch {
	case folder && !n.isDir():
		return unix.ENOTDIR
	case !folder && n.isDir():
		return unix.EISDIR
	case !folder || !n.share.layered():
		return nil
	}
	entries, _, err := n.list()
	if err == nil && len(entries) > 0 {
		return unix.ENOTEMPTY
	}
	return err
}

func (n *node) removed() {
	n.detach()
	n.deleted = true
	s := n.share
	_, own := s.hider.own[n.id]
	if _, aliased := s.aliases[n.id]; own || aliased {
		if st, err := rawfs.Stat(n.top()); err == nil && st.Nlink == 0 {
			delete(s.hider.own, n.id)
			delete(s.aliases, n.id)
		}
	}
}

// contains reports whether other is n or lies below it.
func (n *node) contains(other *node) bool {
	for other != nil && other != n {
		other = other.parent
	}
	return other != nil
}

// move is a rename that has been checked. target is nil if the name is vacant.
type move struct {
	source, target *node
	dir            *node
	name           string
	exchange       bool
}

// rename is renameat2.
func (n *node) rename(name string, dir *node, newName string, flags uint32) error {
	if flags != 0 && flags != unix.RENAME_NOREPLACE && flags != unix.RENAME_EXCHANGE {
		return unix.EINVAL
	}
	source, err := n.lookupToChange(name)
	if err != nil {
		return err
	}
	defer source.release()
	if n == dir && n.isIndexLock(name) && newName == "index" {
		if done, err := n.installIndex(source); done || err != nil {
			return err
		}
	}
	if err := dir.claimGit(newName); err != nil {
		return err
	}
	target, err := dir.lookup(newName)
	if err != nil && !errors.Is(err, unix.ENOENT) {
		return err
	}
	defer target.release()
	m := move{source, target, dir, newName, flags == unix.RENAME_EXCHANGE}
	switch {
	case dir.gone, target == nil && m.exchange:
		return unix.ENOENT
	case target != nil && flags == unix.RENAME_NOREPLACE:
		return unix.EEXIST
	case source.contains(dir), m.exchange && target.contains(n):
		return unix.EINVAL
	case target != nil && target.contains(n):
		return unix.ENOTEMPTY
	case target != nil && target.inode == source.inode && target.id == source.id:
		return nil // two links to one file
	case target != nil && !m.exchange:
		err = target.replaceable(source.isDir())
	case target == nil:
		// A new name may grow the folder, which is allowed up to the limit itself.
		err = n.share.quota.reserve(0)
	}
	if err != nil {
		return err
	}
	if n.share.layered() {
		err = m.inLayer()
	} else {
		err = m.inSource(uint(flags))
	}
	if err != nil {
		return err
	}
	n.resized()
	dir.resized()
	source.detach()
	if m.exchange {
		target.detach()
		target.attach(n, name)
	} else if target != nil {
		target.removed()
	}
	source.attach(dir, newName)
	return nil
}

func (m move) inSource(flags uint) error {
	s, from := m.dir.share, m.source.parent
	if err := m.dir.copyUp(0); err != nil {
		return err
	}
	for _, n := range []*node{m.source, m.target} {
		if n != nil && n.writable() != nil {
			return unix.EACCES
		}
	}
	moved, err := s.checkMove(m.source, subpath.Join(m.dir.path(), m.name))
	if err != nil {
		return err
	}
	movedBack := func() {}
	if m.exchange {
		if movedBack, err = s.checkMove(m.target, m.source.path()); err != nil {
			return err
		}
	}
	if err := s.renameCounted(from.upper, m.source.name, m.dir.upper, m.name, flags); err != nil {
		return err
	}
	moved()
	movedBack()
	return nil
}

func (m move) inLayer() error {
	from, name := m.source.parent, m.source.name
	if err := m.dir.copyUp(0); err != nil {
		return err
	}
	if err := m.source.prepareMove(m.dir); err != nil {
		return err
	}
	if m.exchange {
		if err := m.target.prepareMove(from); err != nil {
			return err
		}
	} else if m.target != nil && m.target.upper == none {
		m.target.keepBaseIfPossible(withContent)
	}
	rename := func(flags uint) error { return unix.Renameat2(from.upper, name, m.dir.upper, m.name, flags) }
	switch {
	case m.exchange:
		return rename(unix.RENAME_EXCHANGE)
	case (m.source.isDir() || m.target == nil) && m.dir.upperHas(m.name):
		// The host lets a folder replace no whiteout, and nothing replace a folder of them.
		if err := rename(unix.RENAME_EXCHANGE); err != nil {
			return err
		}
		err := from.removeFromLayer(name)
		if err != nil {
			_ = rename(unix.RENAME_EXCHANGE) // back, if the disk allows
		}
		return err
	case from.lowerHas(name):
		return rename(unix.RENAME_WHITEOUT)
	}
	return rename(0)
}

// prepareMove gives the layer all of n, so that it stays whole whatever becomes of the project's.
func (n *node) prepareMove(dir *node) error {
	keep := withContent
	if risk.InPackage(n.origin) {
		keep = stampOnly
	}
	switch {
	case !n.isDir():
		return n.copyUpWith(keepData, keep)
	case n.lower != none:
		return n.takeFolder()
	case dir.lower != none: // or the host could make a folder of that name, which would show through
		return n.seal()
	}
	return nil
}
