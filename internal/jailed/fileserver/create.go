package fileserver

import (
	"cmp"
	"errors"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
)

// maker makes an entry on the host and returns a descriptor of it.
type maker func(dir int, name string) (int, error)

func makeFile(mode uint32) maker {
	return func(dir int, name string) (int, error) {
		return unix.Openat(dir, name, unix.O_RDWR|unix.O_CREAT|unix.O_EXCL|unix.O_NOFOLLOW|unix.O_CLOEXEC, mode&0o7777)
	}
}

func makeFolder(mode uint32) maker {
	return func(dir int, name string) (int, error) {
		if err := unix.Mkdirat(dir, name, mode&0o7777); err != nil {
			return none, err
		}
		return unix.Openat(dir, name, pathFlags|unix.O_DIRECTORY, 0)
	}
}

func makeSymlink(target string) maker {
	return func(dir int, name string) (int, error) {
		if err := unix.Symlinkat(target, dir, name); err != nil {
			return none, err
		}
		return unix.Openat(dir, name, pathFlags, 0)
	}
}

// createFile makes a regular file, open for reading and writing whatever its mode.
func (n *node) createFile(name string, mode uint32) (*node, error) {
	mode = n.share.hostMode(unix.S_IFREG, mode)
	if mode&setID != 0 && !n.share.layered() {
		return nil, unix.EPERM
	}
	child, err := n.create(name, makeFile(mode), true)
	if err == nil {
		child.reading.Store(int32(child.upper))
		child.writing.Store(int32(child.upper))
	}
	return child, err
}

func (n *node) createFolder(name string, mode uint32) (*node, error) {
	return n.create(name, makeFolder(n.share.hostMode(unix.S_IFDIR, mode)), true)
}

// link gives n another name, in dir.
func (n *node) link(dir *node, name string) (*node, error) {
	if n.kind != unix.S_IFREG && n.kind != unix.S_IFLNK {
		return nil, unix.EPERM
	}
	if err := dir.checkVacant(name); err != nil {
		return nil, err
	}
	if err := n.prepareChange(keepData); err != nil {
		return nil, err
	}
	if n.standIn != nil { // the other name would show all of it
		return nil, n.share.refuse(Hidden, n.path())
	}
	return dir.create(name, func(dir int, name string) (int, error) {
		if err := unix.Linkat(n.share.proc, strconv.Itoa(n.upper), dir, name, unix.AT_SYMLINK_FOLLOW); err != nil {
			return none, err
		}
		return unix.Dup(n.upper)
	}, false)
}

// checkVacant says why an entry cannot be made. One cannot stand in for a hidden
// file, since applying it would overwrite that file.
func (n *node) checkVacant(name string) error {
	if n.gone {
		return unix.ENOENT
	}
	existing, err := n.lookup(name)
	if err == nil {
		existing.release()
		return unix.EEXIST
	} else if !errors.Is(err, unix.ENOENT) {
		return err
	}
	return n.share.guarded(n, name)
}

// create makes a child, which the caller releases. It is a new file if fresh,
// and otherwise a link to one that is already charged for.
func (n *node) create(name string, build maker, fresh bool) (*node, error) {
	s := n.share
	if err := n.checkVacant(name); err != nil {
		return nil, err
	}
	if n.isIndexLock(name) {
		defer n.settleIndexLock()
		if err := n.pinGit(); err != nil {
			return nil, err
		}
	} else if n.followsGit(name) {
		// The host may have made the name just before git's state was copied.
		if err := cmp.Or(n.claimGit(name), n.checkVacant(name)); err != nil {
			return nil, err
		}
	}
	if err := n.copyUp(0); err != nil {
		return nil, err
	}
	if err := s.quota.reserve(nameRoom); err != nil {
		return nil, err
	}
	defer s.quota.refund(nameRoom)

	fd, err := s.makeCounted(n.upper, name, build)
	if errors.Is(err, unix.EEXIST) && s.layered() {
		fd, err = n.replaceWhiteout(name, build)
	}
	if err != nil {
		return nil, err
	}
	n.resized()
	st, err := rawfs.Stat(fd)
	if err != nil {
		closeAll(fd)
		return nil, err
	}
	if fresh {
		delete(s.aliases, rawfs.IDOf(&st))
		s.quota.adopt(&st)
	}
	if !s.layered() && !s.hider.empty() {
		s.hider.keepVisible(n.sourcePath(name), &st)
	}
	child := s.upperNode(fd, &st)
	child.placeInGit(n, name, false)
	child.attach(n, name)
	child.refs++
	return child, nil
}

// replaceWhiteout makes an entry where the sandbox has deleted one, with no
// moment at which the deleted one shows again.
func (n *node) replaceWhiteout(name string, build maker) (int, error) {
	s := n.share
	temp := s.tempName()
	defer s.discard(temp)
	fd, err := build(s.folders.Work, temp)
	if err != nil {
		return none, err
	}
	st, err := rawfs.Stat(fd)
	if err == nil && rawfs.Kind(&st) == unix.S_IFDIR {
		var folder int
		if folder, err = reopen(s.proc, fd, unix.O_RDONLY); err == nil {
			err = layer.SetOpaque(folder)
			closeAll(folder)
		}
	}
	if err == nil {
		err = unix.Renameat2(s.folders.Work, temp, n.upper, name, unix.RENAME_EXCHANGE)
	}
	if err != nil {
		closeAll(fd)
		return none, err
	}
	return fd, nil
}
