package fileserver

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/wire/filewire"
)

// session serves one share over package filewire. share.mu guards it, but for handles.
type session struct {
	*share
	watcher
	socket int
	// lends says that the source is on a read-only mount. Otherwise even a read-only
	// descriptor would let whoever has it change modes and attributes.
	lends bool

	// recent are folders that are kept open, so that a path need not be looked up afresh.
	recent []*node
	// listing is what is left of the last one, with its folder.
	listing []entry
	listed  *node

	handlesMu  sync.Mutex
	handles    map[uint64]*handle
	lastHandle uint64
}

// sessionNotes is what a session knows of a node.
type sessionNotes struct {
	handle uint64 // zero unless it is open
	watch  int32
	// checked is the watcher's epoch in which the folder was last found at its name, in a watched parent.
	checked uint64
	held    bool // in recent
}

// markStale is for a folder that has come to lie over another of the source.
func (n *node) markStale() {
	n.watch = filewire.Unwatched
	for _, child := range n.children {
		child.checked = 0
	}
}

// handle is an open file. A request that runs without the share's lock keeps it from being closed.
type handle struct {
	node  *node
	users sync.RWMutex
}

const maxRecent = 64

// Wire prepares to answer package filewire on socket, from start for as long as this process lives.
func (s *Server) Wire(socket int, settings Share, folders Folders, refused Refused) (start func(), err error) {
	c, err := s.newSession(socket, settings, folders, refused)
	if err != nil {
		return nil, err
	}
	return filewire.Serve(socket, c.signal, c.answer)
}

func (s *Server) newSession(socket int, settings Share, folders Folders, refused Refused) (*session, error) {
	sh, err := s.newShare(settings, folders, refused)
	if err != nil {
		return nil, err
	}
	c := &session{share: sh, socket: socket, handles: map[uint64]*handle{}}
	c.lends = c.Mode != WriteThrough && onReadOnlyMount(folders.Source)
	c.reloaded = func() {
		c.epoch++
		c.forget(func(*node) bool { return true })
	}
	if err := c.init(s); err != nil {
		return nil, fmt.Errorf("preparing to watch the shared folder: %w", err)
	}
	return c, nil
}

func (c *session) answer(request *filewire.Request, reply *filewire.Reply, data []byte) error {
	if request.Length < 0 || request.Offset < 0 {
		return unix.EINVAL
	}
	if request.Op >= filewire.Stat && request.Handle != 0 {
		return c.answerOnHandle(request, reply, data)
	}
	for _, id := range request.Closed {
		c.closeHandle(id)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.requests++
	if c.root.watch == filewire.Unwatched {
		c.currentRoot()
	}
	switch request.Op {
	case filewire.Close:
		return nil
	case filewire.Changes:
		c.changes(reply)
		return nil
	case filewire.Walk:
		return c.walk(request, reply)
	case filewire.List:
		return c.list(request, reply)
	case filewire.Lend:
		return c.lend(request.Other, reply)
	case filewire.Create, filewire.Mkdir, filewire.Symlink, filewire.Remove, filewire.Rename:
		return c.changeName(request, reply)
	}
	n, err := c.target(request)
	if err != nil {
		return err
	}
	defer n.release()
	return c.answerOnNode(n, request, reply, data)
}

// target returns the node that a request is about, which the caller releases.
func (c *session) target(request *filewire.Request) (n *node, err error) {
	switch {
	case request.Handle != 0:
		c.handlesMu.Lock()
		defer c.handlesMu.Unlock()
		h := c.handles[request.Handle]
		if h == nil {
			return nil, unix.EBADF
		}
		n = h.node
	case request.Path == "":
		n = c.root
	default:
		dir, name, err := c.parent(request.Path)
		if err != nil {
			return nil, err
		}
		defer dir.release()
		return c.enter(dir, name)
	}
	n.refs++
	return n, nil
}

// parent returns the folder that contains a path, which the caller releases, and the name in it.
func (c *session) parent(path string) (dir *node, name string, err error) {
	dir = c.root
	dir.refs++
	for {
		var more bool
		name, path, more = strings.Cut(path, "/")
		if !more && validName(name) {
			return dir, name, nil
		}
		above := dir
		dir, err = c.enter(above, name)
		if above.release(); err != nil {
			return nil, "", err
		}
	}
}

func validName(name string) bool { return name != "" && name != "." && name != ".." }

// enter is lookup, which it spares a folder that the host is known not to have touched.
func (c *session) enter(dir *node, name string) (*node, error) {
	if !validName(name) {
		return nil, unix.EINVAL
	}
	watched := c.watchOf(dir) != filewire.Unwatched
	if known := dir.children[name]; known != nil && watched && known.checked == c.epoch {
		known.refs++
		return known, nil
	}
	child, err := dir.lookup(name)
	if err != nil || !child.isDir() {
		return child, err
	}
	// The folder of the source may be another.
	if child.watch, child.checked = filewire.Unwatched, 0; watched {
		child.checked = c.epoch
	}
	if !child.held {
		child.held = true
		child.refs++
		if c.recent = append(c.recent, child); len(c.recent) > maxRecent {
			c.forget(func(n *node) bool { return n == c.recent[0] })
		}
	}
	return child, nil
}

// forget lets go of some recent folders.
func (c *session) forget(which func(*node) bool) {
	var dropped []*node
	for _, n := range c.recent {
		if which(n) {
			n.held, dropped = false, append(dropped, n)
		}
	}
	c.recent = slices.DeleteFunc(c.recent, func(n *node) bool { return !n.held })
	for _, n := range dropped {
		n.release()
	}
}

// openHandle gives every open of one node the same handle, which one close ends.
func (c *session) openHandle(n *node, reply *filewire.Reply) error {
	if err := n.pin(); err != nil {
		return err
	}
	if n.handle == 0 {
		c.handlesMu.Lock()
		defer c.handlesMu.Unlock()
		c.lastHandle++
		n.handle, c.handles[c.lastHandle] = c.lastHandle, &handle{node: n}
		n.refs++
	}
	reply.Handle = n.handle
	return nil
}

func (c *session) closeHandle(id uint64) {
	c.handlesMu.Lock()
	h := c.handles[id]
	delete(c.handles, id)
	c.handlesMu.Unlock()
	if h == nil {
		return
	}
	h.users.Lock()
	defer h.users.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	h.node.handle = 0
	h.node.release()
}

func (c *session) answerOnHandle(request *filewire.Request, reply *filewire.Reply, data []byte) (err error) {
	c.handlesMu.Lock()
	h := c.handles[request.Handle]
	if h != nil {
		h.users.RLock()
		defer h.users.RUnlock()
	}
	c.handlesMu.Unlock()
	if h == nil {
		return unix.EBADF
	}
	n, count := h.node, 0
	data = data[:min(request.Length, int64(len(data)))]
	switch {
	case request.Op == filewire.Read:
		count, err = n.readUnlocked(data, request.Offset)
	case request.Op == filewire.Write && request.Flags == unix.O_APPEND:
		count, reply.Offset, err = n.append(data)
	case request.Op == filewire.Write:
		count, err = n.write(data, request.Offset)
		reply.Offset = request.Offset + int64(count)
	case request.Op == filewire.Allocate:
		err = n.allocate(uint64(request.Mode), request.Offset, request.Length)
	case request.Op == filewire.Sync:
		err = n.sync()
	case request.Op == filewire.Stat:
		c.mu.Lock()
		defer c.mu.Unlock()
		err = c.describe(n, reply)
	default:
		err = unix.EINVAL
	}
	reply.Length = int64(count)
	return err
}
