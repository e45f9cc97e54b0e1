package fileserver

import (
	"bytes"

	"golang.org/x/sys/unix"
	rawfd "gvisor.dev/gvisor/pkg/fd"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/credential/judge"
)

// standIn is what is served for one version of a host's file that has a credential, or may come to have one.
// It is in memory even if it is all that the file has, so that an open file never shows what the host writes later.
type standIn struct {
	judge.Verdict
	of rawfs.Stamp
}

// treat serves the file that n has just been found to be.
func (n *node) treat(verdict judge.Verdict, st *unix.Statx_t) {
	switch {
	case verdict.Treatment == judge.Harmless && n.upper != none: // writes must reach it
		n.mayTurn.Store(true)
	case verdict.Treatment != judge.Plain:
		n.standIn = &standIn{verdict, rawfs.StampOf(st)}
	}
}

// treatLike brings n up to date with a later look at the same file, as if that had been written in place.
func (n *node) treatLike(found *node) {
	was, now := n.standIn, found.standIn
	if n.standIn = now; found.mayTurn.Load() {
		n.mayTurn.Store(true)
	}
	if (was == nil) != (now == nil) || now != nil && !bytes.Equal(was.Content, now.Content) {
		n.retired = append(n.retired, int(n.reading.Swap(none)))
	}
}

// resize makes the attributes of the host's file those of its stand-in, if it has one.
func (n *node) resize(st *unix.Statx_t) {
	if n.standIn != nil {
		st.Size = uint64(len(n.standIn.Content))
	}
}

// startingPoint describes what a change of n.lower starts from.
func (n *node) startingPoint() (unix.Statx_t, error) {
	st, err := rawfs.Stat(n.lower)
	if in := n.standIn; in != nil && (in.Differs() || in.of != rawfs.StampOf(&st)) {
		st.Ino = 0 // so that a review does not take it for the host's file
	}
	n.resize(&st)
	return st, err
}

// writable refuses a change to a file of a write-through share that the sandbox sees only a part of.
func (n *node) writable() error {
	if n.standIn != nil && !n.standIn.Writable && n.share.Mode == WriteThrough {
		return n.share.refuse(Hidden, n.path())
	}
	return nil
}

// takeOver comes before the sandbox changes a file of a write-through share. What is in it from then on is its own.
func (n *node) takeOver() error {
	s := n.share
	if s.Mode != WriteThrough || s.hider.judge == nil || n.kind != unix.S_IFREG {
		return nil
	}
	if err := n.writable(); err != nil {
		return err
	}
	st, err := rawfs.Stat(n.upper)
	if err != nil || s.hider.owns(&st) {
		return err
	}
	if verdict := s.hider.ofPinned(n.path(), n.upper, &st); verdict.Withholds() && !verdict.Writable {
		return s.refuse(Hidden, n.path())
	}
	s.hider.keepVisible(n.path(), &st)
	return nil
}

// readLocked is read, but fails if the host has put a credential into the open file.
func (n *node) readLocked(buf []byte, offset int64) (int, error) {
	if _, err := n.reader(); err != nil {
		return 0, err
	}
	if !n.mayTurn.Load() || n.standIn != nil {
		return n.read(buf, offset)
	}
	unchecked := make([]byte, len(buf)) // the kernel can see into buf
	size, err := n.read(unchecked, offset)
	if err != nil {
		return 0, err
	}
	if st, err := rawfs.Stat(n.upper); err != nil || n.share.hider.ofPinned(n.path(), n.upper, &st).Withholds() {
		return 0, n.share.refuse(Hidden, n.path())
	}
	return copy(buf, unchecked[:size]), nil
}

// readUnlocked is readLocked for a caller without the share's lock, which few files need.
func (n *node) readUnlocked(buf []byte, offset int64) (int, error) {
	if !n.mayTurn.Load() {
		return n.read(buf, offset)
	}
	n.share.mu.Lock()
	defer n.share.mu.Unlock()
	return n.readLocked(buf, offset)
}

// sealedFile makes a file in memory that nobody can change.
func sealedFile(name string, data []byte) (int, error) {
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return none, err
	}
	if _, err = rawfd.NewReadWriter(fd).Write(data); err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_FUTURE_WRITE|unix.F_SEAL_GROW|unix.F_SEAL_SHRINK|unix.F_SEAL_SEAL)
	}
	if err != nil {
		closeAll(fd)
		return none, err
	}
	return fd, nil
}
