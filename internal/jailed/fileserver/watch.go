package fileserver

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/wire/filewire"
)

// watcher learns from inotify what the host changes. It reads events only when
// the kernel asks, so the kernel knows by signal alone whether it is up to date.
// A folder that cannot be watched is looked at afresh in every call.
type watcher struct {
	server  *Server
	signal  int // an epoll descriptor that watches inotify
	inotify int // none until it is started
	// Closing inotify takes the host several milliseconds, which a short run is spared.
	// It is started once there have been enough requests, or a watcher inside wants it.
	requests int
	wanted   bool
	failed   bool

	watched map[int32]watchedFolder
	// numbers has the watch of each of those, or Unwatched if word of its end may have been lost.
	numbers map[rawfs.ID]int32
	local   map[uint64]bool // by device
	// epoch ends whenever a folder may no longer be where it was.
	epoch  uint64
	events []byte
}

type watchedFolder struct {
	path string
	id   rawfs.ID
}

const (
	warmUp      = 100
	watchEvents = filewire.NameEvents | unix.IN_MODIFY | unix.IN_ATTRIB | unix.IN_CLOSE_WRITE | unix.IN_MOVE_SELF | unix.IN_ONLYDIR
)

func (w *watcher) init(server *Server) (err error) {
	*w = watcher{
		server: server, inotify: none, watched: map[int32]watchedFolder{}, numbers: map[rawfs.ID]int32{},
		local: map[uint64]bool{}, epoch: 1,
	}
	w.signal, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	return err
}

func (w *watcher) started() bool {
	if w.inotify != none || w.failed || w.requests < warmUp && !w.wanted {
		return w.inotify != none
	}
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if w.failed = err != nil || unix.EpollCtl(w.signal, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN}) != nil; !w.failed {
		w.inotify, w.events = fd, make([]byte, 64<<10)
	}
	return !w.failed
}

// isLocal reports whether every change to a file system is made by this machine's kernel, which inotify needs.
func (w *watcher) isLocal(fd int, device uint64) bool {
	local, known := w.local[device]
	if known {
		return local
	}
	if st, err := rawfs.Stat(fd); err == nil && rawfs.IDOf(&st).Device == device {
		local = rawfs.OnLocalDisk(fd)
		w.local[device] = local
	}
	return local
}

// source is the entry that the host can change, or none.
func (n *node) source() int {
	if n.share.Mode == WriteThrough {
		return n.upper
	}
	return n.lower
}

// watchOf returns a node's filewire.Entry.Watch, and starts to watch it if it can.
func (c *session) watchOf(n *node) int32 {
	switch {
	case !n.isDir() || n.git.repo != nil: // where the server itself changes what shows
		n.watch = filewire.Unwatched
	case c.Exclusive || n.source() == none:
		n.watch = filewire.Exclusive
	case n.watch <= filewire.Unwatched && c.started() && (n != c.root || !c.rootMissing):
		if n.watch = c.addWatch(n); n == c.root && c.mayLoseRootUnseen() {
			n.watch = filewire.Unwatched
		}
	}
	return n.watch
}

// mayLoseRootUnseen reports whether the root can be replaced, and is empty. Only its
// parent, which is not shared, would be told of its removal.
func (c *session) mayLoseRootUnseen() bool {
	if c.folders.Replacement == nil {
		return false
	}
	entries, _ := readFolder(c.root.source())
	return len(entries) == 0
}

func (c *session) addWatch(n *node) int32 {
	st, err := rawfs.Stat(n.source())
	id := rawfs.IDOf(&st)
	// The host reuses a folder's id only after it has queued the end of its watch.
	watch, had := c.numbers[id]
	if err != nil || !c.isLocal(n.source(), id.Device) || !had && c.server.spareWatches.Load() <= 0 {
		return filewire.Unwatched
	}
	if watch == filewire.Unwatched {
		number, err := unix.InotifyAddWatch(c.inotify, c.server.procPath+strconv.Itoa(n.source()), watchEvents)
		if err != nil {
			return filewire.Unwatched
		}
		watch = int32(number)
	}
	if _, known := c.watched[watch]; !known {
		c.server.spareWatches.Add(-1)
	}
	c.watched[watch], c.numbers[id] = watchedFolder{n.path(), id}, watch
	return watch
}

// changes empties the queue into a reply, with one change for each name.
func (c *session) changes(reply *filewire.Reply) {
	type name struct {
		watch int32
		name  string
	}
	places, rootWatch, rootShrank := map[name]int{}, c.root.watch, false
	add := func(change filewire.Change) {
		if i, known := places[name{change.Watch, change.Name}]; known {
			known := &reply.Changes[i]
			known.Mask, known.Left, known.Came = known.Mask|change.Mask, cmp.Or(known.Left, change.Left), cmp.Or(change.Came, known.Came)
		} else if len(reply.Changes) < filewire.MaxChanges {
			places[name{change.Watch, change.Name}] = len(reply.Changes)
			reply.Changes = append(reply.Changes, change)
		} else {
			reply.Lost = true
		}
	}
	for reads := 0; c.inotify != none; reads++ {
		size, _ := unix.Read(c.inotify, c.events)
		if size <= 0 {
			break
		}
		for rest := c.events[:size]; len(rest) > 0; {
			var change filewire.Change
			if change, rest = parseEvent(rest); change.Mask&unix.IN_Q_OVERFLOW != 0 {
				reply.Lost = true
			} else if c.note(&change) {
				add(change)
			}
			rootShrank = rootShrank || change.Watch == rootWatch && change.Mask&(unix.IN_DELETE|unix.IN_MOVED_FROM|unix.IN_IGNORED) != 0
		}
		if reads == 100 { // the host writes faster than this reads
			reply.Lost = true
			break
		}
	}
	if reply.Lost || rootShrank && c.mayLoseRootUnseen() {
		c.root.watch = filewire.Unwatched
	}
	if c.root.watch != rootWatch {
		add(filewire.Change{Watch: rootWatch, Mask: unix.IN_IGNORED})
	}
	if reply.Lost {
		c.epoch++
		for id := range c.numbers {
			c.numbers[id] = filewire.Unwatched
		}
	}
}

// parseEvent reads a watch, a mask, a cookie and a length, of 4 bytes each, and then a name.
func parseEvent(events []byte) (change filewire.Change, rest []byte) {
	word := func(i int) uint32 { return binary.NativeEndian.Uint32(events[4*i:]) }
	end := unix.SizeofInotifyEvent + int(word(3))
	name, _, _ := bytes.Cut(events[unix.SizeofInotifyEvent:end], []byte{0})
	change = filewire.Change{Watch: int32(word(0)), Mask: word(1), Name: string(name)}
	if change.Mask&unix.IN_MOVED_FROM != 0 {
		change.Left = word(2)
	} else {
		change.Came = word(2)
	}
	return change, events[end:]
}

// note takes in one event, and reports whether the kernel is to hear of it.
func (c *session) note(change *filewire.Change) bool {
	folder, watched := c.watched[change.Watch]
	isDir := change.Mask&unix.IN_ISDIR != 0
	if isDir && change.Mask&filewire.NameEvents != 0 && (change.Mask&unix.IN_CREATE == 0 || c.layered()) {
		c.epoch++
	}
	if change.Watch == c.root.watch && change.Mask&unix.IN_MOVE_SELF != 0 {
		c.root.watch = filewire.Unwatched
	}
	if watched && change.Mask&unix.IN_IGNORED != 0 {
		c.epoch++
		c.server.spareWatches.Add(1)
		delete(c.watched, change.Watch)
		delete(c.numbers, folder.id)
	}
	kind := uint32(unix.S_IFREG)
	if isDir {
		kind = unix.S_IFDIR
	}
	if change.Name != "" && c.hider.hides(subpath.Join(folder.path, change.Name), kind) {
		// It may be a file that the sandbox made, and so sees.
		watched = watched && (change.Mask&filewire.NameEvents != 0 || len(c.hider.own) > 0)
		// The kernel learns only that it must look at the folder again.
		change.Name, change.Mask = "", unix.IN_IGNORED
	}
	return watched
}
