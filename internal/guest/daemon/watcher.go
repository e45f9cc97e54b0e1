package daemon

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"path"
	"strings"

	"connectrpc.com/connect"
	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/guest/child"
	pb "github.com/glassroom-sandbox/glassroom/internal/guest/daemon/daemonpb"
)

const (
	created = unix.IN_CREATE | unix.IN_MOVED_TO
	removed = unix.IN_DELETE | unix.IN_DELETE_SELF
	renamed = unix.IN_MOVED_FROM | unix.IN_MOVE_SELF
)

// typeOf returns zero for what the protocol has no name for.
func typeOf(mask uint32) pb.EventType {
	switch {
	case mask&created != 0:
		return pb.EventType_EVENT_TYPE_CREATE
	case mask&unix.IN_MODIFY != 0:
		return pb.EventType_EVENT_TYPE_WRITE
	case mask&removed != 0:
		return pb.EventType_EVENT_TYPE_REMOVE
	case mask&renamed != 0:
		return pb.EventType_EVENT_TYPE_RENAME
	case mask&unix.IN_ATTRIB != 0:
		return pb.EventType_EVENT_TYPE_CHMOD
	}
	return 0
}

// watcher turns inotify's events for one folder into changes.
type watcher struct {
	*pb.WatchRequest // with its path in full
	inotify          *os.File
	folders          map[int]string   // relative paths, by watch descriptor
	report           func(*pb.Change) // set by run
}

func newWatcher(request *pb.WatchRequest) (*watcher, error) {
	if err := checkFolder(request.Path); err != nil {
		return nil, err
	}
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, os.NewSyscallError("inotify_init1", err)
	}
	w := &watcher{WatchRequest: request, inotify: os.NewFile(uintptr(fd), "inotify"), folders: map[int]string{}}
	if err := w.add(".", false); err != nil {
		w.close()
		return nil, err
	}
	return w, nil
}

func (w *watcher) close() { w.inotify.Close() }

// add watches a folder. What is in a new one may have come before its watch, so it is reported.
func (w *watcher) add(folder string, isNew bool) (err error) {
	full := path.Join(w.Path, folder)
	child.WithFD(w.inotify, func(fd int) {
		var id int
		if id, err = unix.InotifyAddWatch(fd, full, created|removed|renamed|unix.IN_MODIFY|unix.IN_ATTRIB|unix.IN_ONLYDIR); err == nil {
			w.folders[id] = folder
		}
	})
	if err != nil {
		return &fs.PathError{Op: "watch", Path: full, Err: err}
	}
	if !w.Recursive {
		return nil
	}
	names, _ := os.ReadDir(full) // it may have gone, which is an event of its own
	for _, name := range names {
		below := path.Join(folder, name.Name())
		if isNew {
			w.emit(below, unix.IN_CREATE)
		}
		if name.IsDir() {
			if err := w.addBelow(below, isNew); err != nil {
				return err
			}
		}
	}
	return nil
}

// addBelow passes over a folder that has gone or is not ours to read.
func (w *watcher) addBelow(folder string, isNew bool) error {
	err := w.add(folder, isNew)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.EACCES) {
		return nil
	}
	return err
}

// drop stops watching a folder that has moved, and all below it.
func (w *watcher) drop(folder string) {
	for id, watched := range w.folders {
		if strings.HasPrefix(watched+"/", folder+"/") {
			delete(w.folders, id)
			child.WithFD(w.inotify, func(fd int) { _, _ = unix.InotifyRmWatch(fd, uint32(id)) }) // it may have gone
		}
	}
}

func (w *watcher) emit(name string, mask uint32) {
	c := &pb.Change{Name: validText(name), Type: typeOf(mask)}
	if w.IncludeEntry && mask&(removed|renamed) == 0 {
		c.Entry, _ = newDescriber().describe(path.Join(w.Path, name)) // none if it has gone
	}
	if c.Type != 0 {
		w.report(c)
	}
}

// run reports changes until the watcher fails or is closed.
func (w *watcher) run(report func(*pb.Change)) error {
	w.report = report
	buf := make([]byte, 16<<10)
	for {
		n, err := w.inotify.Read(buf)
		if err != nil {
			return err
		}
		// Each event is a watch, a mask, a cookie, a length, and a padded name.
		for events := buf[:n]; len(events) >= unix.SizeofInotifyEvent; {
			field := func(i int) uint32 { return binary.NativeEndian.Uint32(events[4*i:]) }
			end := unix.SizeofInotifyEvent + int(field(3))
			name := strings.TrimRight(string(events[unix.SizeofInotifyEvent:end]), "\x00")
			if err := w.handle(int(int32(field(0))), field(1), name); err != nil {
				return err
			}
			events = events[end:]
		}
	}
}

func (w *watcher) handle(id int, mask uint32, name string) error {
	folder, known := w.folders[id]
	switch {
	case mask&unix.IN_Q_OVERFLOW != 0:
		return fail(connect.CodeFailedPrecondition, "changes came faster than they were read, and some are lost; watch a narrower folder")
	case mask&unix.IN_IGNORED != 0:
		delete(w.folders, id)
		return nil
	case !known, name == "" && folder != ".": // the folder above reports the same
		return nil
	}
	name = path.Join(folder, name)
	w.emit(name, mask)
	switch {
	case !w.Recursive || mask&unix.IN_ISDIR == 0:
	case mask&created != 0:
		return w.addBelow(name, mask&unix.IN_CREATE != 0)
	case mask&unix.IN_MOVED_FROM != 0:
		w.drop(name)
	}
	return nil
}
