package fileserver

import (
	"bytes"
	"errors"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
)

// keepData, as a length to copy, is the whole file.
const keepData = maxFileSize

// prepareChange makes n itself ready to be changed, keeping at most length bytes.
func (n *node) prepareChange(length int64) error {
	if err := n.share.guarded(n, ""); err != nil {
		return err
	}
	if err := n.takeOver(); err != nil {
		return err
	}
	if n.share.layered() && n.upper == none {
		n.followHost()
	}
	if n.parent != nil && !n.gone {
		if err := n.parent.claimGit(n.name); err != nil {
			return err
		}
	}
	if err := n.copyUp(length); err != nil {
		return err
	}
	return n.makeExplicit()
}

// makeExplicit gives an implied folder a mode and a life of its own.
func (n *node) makeExplicit() error {
	if !n.implied {
		return nil
	}
	st, err := n.attributes()
	if err == nil {
		err = n.share.chmod(n.upper, uint32(st.Mode))
	}
	if err != nil {
		return err
	}
	fd, err := n.reader()
	if err == nil {
		err = unix.Fremovexattr(fd, layer.XattrImplied)
	}
	n.implied = err != nil
	return err
}

// copyUp gives n an upper entry. The copy is made in the work folder and then
// renamed, so a crash never leaves half a file in the layer. The copy of a file
// that was deleted while open gets no name.
func (n *node) copyUp(length int64) error { return n.copyUpWith(length, withContent) }

func (n *node) copyUpWith(length int64, keep keeping) error {
	s := n.share
	if s.Mode == ReadOnly {
		return unix.EROFS
	}
	if err := s.count(); err != nil || n.upper != none {
		return err
	}
	if !n.gone {
		if err := n.parent.copyUp(0); err != nil {
			return err
		}
	}
	// A copy that the host wrote into meanwhile would mix two versions.
	for range 50 {
		if err := n.tryCopyUp(length, keep); !errors.Is(err, errChanging) {
			return err
		}
	}
	return unix.EBUSY
}

var errChanging = errors.New("the host is writing the file")

func (n *node) tryCopyUp(length int64, keep keeping) error {
	s := n.share
	from, err := n.startingPoint()
	if err != nil {
		return err
	}
	if length = min(length, int64(from.Size)); n.kind != unix.S_IFREG {
		length = 0
	}
	room := cost(length) + nameRoom
	if err := s.quota.reserve(room); err != nil {
		return err
	}
	defer s.quota.refund(room)

	temp := s.tempName()
	fd, err := n.copyTo(temp, &from, length)
	if err == nil && n.kind == unix.S_IFREG && length > 0 {
		err = n.checkCopy(fd, &from, length)
	}
	if err == nil && !n.gone {
		err = n.keepBase(&from, keep)
	}
	var st unix.Statx_t
	if err == nil {
		st, err = rawfs.Stat(fd)
	}
	if err == nil && !n.gone {
		err = n.parent.keepingTimes(func() error {
			return unix.Renameat2(s.folders.Work, temp, n.parent.upper, n.name, unix.RENAME_NOREPLACE)
		})
	}
	if err != nil || n.gone {
		s.discard(temp)
	}
	if err != nil {
		closeAll(fd)
		return err
	}

	s.quota.adopt(&st)
	n.upper, n.id, n.account = fd, rawfs.IDOf(&st), s.quota.acquire(&st)
	s.aliases[n.id], n.implied, n.standIn = n.inode, n.isDir(), nil
	reading := int32(none)
	if n.kind == unix.S_IFREG {
		reading = int32(fd)
		n.writing.Store(int32(fd))
	}
	n.retired = append(n.retired, int(n.reading.Swap(reading)))
	if !n.isDir() {
		closeAll(n.lower)
		n.lower = none
	}
	return nil
}

// checkCopy fails if the file changed while it was copied, unless it only grew, as a log does.
func (n *node) checkCopy(copied int, from *unix.Statx_t, length int64) error {
	now, err := rawfs.Stat(n.lower)
	if err != nil || now.Mtime == from.Mtime && now.Size == from.Size {
		return err
	}
	ours, theirs := make([]byte, min(length, 256<<10)), make([]byte, min(length, 256<<10))
	for at := int64(0); at < length; at += int64(len(ours)) {
		size := min(length-at, int64(len(ours)))
		a, errA := unix.Pread(copied, ours[:size], at)
		b, errB := unix.Pread(int(n.reading.Load()), theirs[:size], at)
		if errA != nil || errB != nil || int64(a) != size || !bytes.Equal(ours[:a], theirs[:b]) {
			return errChanging
		}
	}
	return nil
}

// keepingTimes adds an entry to the upper folder that the sandbox already saw there,
// so the folder's times stay as they were.
func (n *node) keepingTimes(add func() error) error {
	before, err := rawfs.Stat(n.upper)
	if err != nil {
		return err
	}
	if err := add(); err != nil {
		return err
	}
	n.resized()
	_ = n.share.copyTimes(n.upper, &before) // the entry is in place either way
	return nil
}

// resized charges for a folder's own blocks, which stay when its entries go.
func (n *node) resized() { n.share.quota.settle(n.account, n.upper) }

// copyTo copies n.lower into the work folder. The descriptor that it returns,
// even with an error, is the caller's to close.
func (n *node) copyTo(temp string, from *unix.Statx_t, length int64) (fd int, err error) {
	s, work := n.share, n.share.folders.Work
	switch n.kind {
	case unix.S_IFREG:
		fd, err = makeFile(0o600)(work, temp)
	case unix.S_IFDIR:
		fd, err = makeFolder(0o700)(work, temp)
	case unix.S_IFLNK:
		target, err := rawfs.ReadLink(n.lower, "")
		if err != nil {
			return none, err
		}
		if fd, err = makeSymlink(target)(work, temp); err != nil {
			return none, err
		}
		return fd, s.copyTimes(fd, from)
	default:
		return none, unix.EPERM
	}
	if err != nil {
		return none, err
	}
	if err := n.copyContent(fd, length); err != nil {
		return fd, err
	}
	mode := uint32(from.Mode)
	if made, err := rawfs.Stat(fd); err != nil {
		return fd, err
	} else if !n.isDir() && (made.Uid != from.Uid || made.Gid != from.Gid) {
		mode &^= setID // it was never the caller's identity that the file lent
	}
	if err := s.chmod(fd, mode); err != nil {
		return fd, err
	}
	return fd, s.copyTimes(fd, from)
}

func (n *node) copyContent(to int, length int64) error {
	from, err := n.reader()
	switch {
	case err != nil && length > 0:
		return err
	case err == nil:
		copyXattrs(to, from)
		if err := copyData(to, from, length); err != nil {
			return err
		}
	}
	if n.isDir() {
		folder, err := reopen(n.share.proc, to, unix.O_RDONLY)
		if err != nil {
			return err
		}
		defer closeAll(folder)
		return layer.SetImplied(folder)
	}
	return layer.SetOrigin(to, n.origin)
}

// copyData copies up to length bytes between files whose offsets it ignores.
func copyData(to, from int, length int64) error {
	var in, out int64
	for in < length {
		n, err := unix.CopyFileRange(from, &in, to, &out, int(min(length-in, 1<<30)), 0)
		if n <= 0 || err != nil {
			break // between file systems, for one; a real fault shows again below
		}
	}
	buf := make([]byte, min(length-in, 256<<10))
	for in < length {
		n, err := unix.Pread(from, buf[:min(length-in, int64(len(buf)))], in)
		if n <= 0 {
			return err
		}
		if n, err = unix.Pwrite(to, buf[:n], in); err != nil {
			return err
		}
		in += int64(n)
	}
	return nil
}

func (s *share) tempName() string {
	s.temps++
	return s.tempPrefix + strconv.FormatUint(s.temps, 10)
}

// discard removes an entry of the work folder. If that is a folder, the sandbox
// saw it as empty, so it contains only whiteouts, hidden copies and hollow folders.
// What cannot be removed stays until the run is: nothing reads the work folder.
func (s *share) discard(temp string) { removeTree(s.folders.Work, temp) }

func removeTree(dir int, name string) {
	if !errors.Is(unix.Unlinkat(dir, name, 0), unix.EISDIR) {
		return
	}
	if fd, _, err := openEntry(dir, name); err == nil {
		entries, _ := readFolder(fd)
		for _, e := range entries {
			removeTree(fd, e.name)
		}
		closeAll(fd)
	}
	_ = unix.Unlinkat(dir, name, unix.AT_REMOVEDIR)
}

// lowerHas reports whether removing a name from n.upper might uncover something.
func (n *node) lowerHas(name string) bool {
	if n.lower == none || n.gitHides(name) {
		return false
	}
	_, err := rawfs.StatAt(n.lower, name)
	return !errors.Is(err, unix.ENOENT)
}

// upperHas finds whiteouts too.
func (n *node) upperHas(name string) bool {
	_, err := rawfs.StatAt(n.upper, name)
	return !errors.Is(err, unix.ENOENT)
}
