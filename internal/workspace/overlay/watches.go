package overlay

import "golang.org/x/sys/unix"

// maxHeld bounds the descriptors that are open for watched files.
const maxHeld = 512

// watches are the files that the sandbox watches with inotify. Once an overlay has
// copied a file up and then forgotten it, it takes the copy for another file, and a
// watch hears no more. So a watched file is kept in use from its first change on.
type watches struct {
	files map[string]bool
	held  map[string]int
}

func (w *watches) release(path string) {
	if handle, ok := w.held[path]; ok {
		unix.Close(handle)
		delete(w.held, path)
	}
}

func (l *layered) beforeWatch(path string, seen *entry) error {
	if seen.kind() != unix.S_IFREG {
		return nil
	}
	own := l.upper.at(path)
	if !own.exists() && len(l.watches.files) < maxRemembered {
		l.watches.files[path] = true
	}
	if own.exists() && own.Ino != seen.Ino {
		return l.forget() // so that the watch is put on the copy
	}
	return nil
}

func (l *layered) keepOpenIfWatched(path string) {
	if _, held := l.watches.held[path]; held || !l.watches.files[path] || len(l.watches.held) >= maxHeld || l.upper.at(path).exists() {
		return
	}
	if handle, err := l.view.handle(path); err == nil {
		l.watches.held[path] = handle
	}
}
