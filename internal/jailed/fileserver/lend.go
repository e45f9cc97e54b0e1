package fileserver

import (
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/wire/filewire"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/credential/judge"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/hide"
)

// The kernel reads a file that only the host can change through a descriptor of its own. It
// never gets one of a file that the sandbox wrote, which it could keep from the quota.

// mayLend is for an entry of dir.lower. Where the host's cache may be another machine's,
// a descriptor may not allow a mapping. Git's state is not always served as it is.
func (c *session) mayLend(dir *node, name string, st *unix.Statx_t) bool {
	return c.lends && rawfs.Kind(st) == unix.S_IFREG && name != "index" && !dir.namesGitState(name) &&
		dir.lower != none && c.isLocal(dir.lower, rawfs.IDOf(st).Device)
}

func (c *session) lend(paths string, reply *filewire.Reply) error {
	if strings.Count(paths, "\x00") >= filewire.MaxLent {
		return unix.EINVAL
	}
	var fds []int
	began := time.Now()
	for path := range strings.SplitSeq(paths, "\x00") {
		if len(reply.Entries) > 0 && time.Since(began) > guessTime {
			break
		}
		fd, e := c.openToLend(path)
		if e.Name, e.Bare = "", fd == none; fd != none {
			fds = append(fds, fd)
		}
		reply.Entries = append(reply.Entries, e)
	}
	if len(fds) == 0 {
		return nil
	}
	defer closeAll(fds...)
	return filewire.Send(c.socket, fds...)
}

// openToLend gives none for whatever needs more than a plain open. An Open then finds out why.
func (c *session) openToLend(path string) (fd int, e filewire.Entry) {
	dir, name, err := c.parent(path)
	if err != nil {
		return none, e
	}
	defer dir.release()
	origin := subpath.Join(dir.origin, name)
	class := c.hider.class(origin, unix.S_IFREG)
	if dir.gone || class > hide.Unknown || dir.upperHas(name) {
		return none, e
	}
	// Looking first keeps a FIFO of the host's from noticing.
	st, err := rawfs.StatAt(dir.lower, name)
	if err != nil || !c.mayLend(dir, name, &st) {
		return none, e
	}
	if fd, err = openToRead(dir.lower, name); err != nil {
		return none, e
	}
	opened, err := rawfs.Stat(fd)
	if err != nil || rawfs.IDOf(&opened) != rawfs.IDOf(&st) || rawfs.Kind(&opened) != unix.S_IFREG ||
		c.hider.examine(origin, class, &opened, func() (int, error) { return unix.Dup(fd) }).Treatment != judge.Plain {
		closeAll(fd)
		return none, e
	}
	return fd, c.lowerEntry(dir, name, &st)
}
