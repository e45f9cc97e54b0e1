package fileop

import (
	"bytes"
	"encoding/binary"
	"os"
	"path"
	"regexp"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// timeout bounds the wait for an event that never comes.
const timeout = time.Minute

var eventNames = map[uint32]string{
	unix.IN_CREATE: "create", unix.IN_MODIFY: "modify", unix.IN_ATTRIB: "attrib", unix.IN_DELETE: "delete",
	unix.IN_MOVED_FROM: "moved-from", unix.IN_MOVED_TO: "moved-to", unix.IN_DELETE_SELF: "delete-self", unix.IN_MOVE_SELF: "move-self",
	unix.IN_Q_OVERFLOW: "overflow", unix.IN_IGNORED: "ignored",
}

// watcher gives inotify's events as lines such as "create src/file" and "delete src/folder/".
type watcher struct {
	fd     int
	file   *os.File
	paths  map[int32]string
	queued []string
}

func (w *watcher) add(name string) error {
	if w.file == nil {
		fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
		if err != nil {
			return err
		}
		w.fd, w.file, w.paths = fd, os.NewFile(uintptr(fd), "inotify"), map[int32]string{}
	}
	watch, err := unix.InotifyAddWatch(w.fd, name, unix.IN_ALL_EVENTS&^(unix.IN_ACCESS|unix.IN_OPEN|unix.IN_CLOSE))
	w.paths[int32(watch)] = name
	return err
}

func (w *watcher) await(pattern string) (string, error) {
	wanted, err := regexp.Compile("^(" + pattern + ")$")
	if err != nil {
		return "", err
	}
	if err := w.file.SetReadDeadline(time.Now().Add(timeout)); err != nil {
		return "", err
	}
	var seen strings.Builder
	for {
		if len(w.queued) == 0 {
			if err := w.read(); err != nil {
				return seen.String(), err
			}
		}
		event := w.queued[0]
		w.queued = w.queued[1:]
		seen.WriteString(event + "\n")
		if wanted.MatchString(event) {
			return seen.String(), nil
		}
	}
}

func (w *watcher) read() error {
	buffer := make([]byte, 64<<10)
	n, err := w.file.Read(buffer)
	if err != nil {
		return err
	}
	for events := bytes.NewBuffer(buffer[:n]); events.Len() > 0; {
		var event unix.InotifyEvent
		if err := binary.Read(events, binary.NativeEndian, &event); err != nil {
			return err
		}
		name := path.Join(w.paths[event.Wd], string(bytes.TrimRight(events.Next(int(event.Len)), "\x00")))
		if event.Mask&unix.IN_ISDIR != 0 {
			name += "/"
		}
		w.queued = append(w.queued, eventNames[event.Mask&^unix.IN_ISDIR]+" "+name)
	}
	return nil
}
