package overlay

import (
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
)

const (
	// gitQuiet is how long git's state should have stood still. Between two steps of
	// one command, such as writing the index and moving HEAD, git holds no lock.
	gitQuiet = 50 * time.Millisecond
	// gitTimeout is how long to wait for that. A lock that lasts so long while nothing
	// changes belongs to a git that has crashed, or that waits for an editor.
	gitTimeout = 2 * time.Second
	// gitLimit is how long to try for a copy during which nothing changed.
	gitLimit = 15 * time.Second
)

var errGitBusy = errors.New("the host keeps changing it; try again when git has finished")

func pause() { time.Sleep(2 * time.Millisecond) }

// gitEntry is one file, link or folder of git's state in the project.
type gitEntry struct {
	path string
	entry
}

// moment is the state of some git folders. A folder comes before what it contains.
type moment struct {
	entries []gitEntry
	locked  bool
	newest  time.Time
}

func (m *moment) equal(other *moment) bool {
	return m.locked == other.locked && slices.EqualFunc(m.entries, other.entries, func(a, b gitEntry) bool {
		return a.path == b.path && a.version() == b.version()
	})
}

// atOneMoment calls take until the state that it is given has lasted while it ran.
func (l *layered) atOneMoment(folders []string, take func(*moment) error) error {
	start := time.Now()
	last, since := &moment{}, start
	for ; time.Since(start) < gitLimit; pause() {
		now, err := l.scanGitState(folders)
		if err != nil {
			return err
		}
		if !now.equal(last) {
			last, since = now, time.Now()
		}
		// The second test is for a file system whose clock is ahead of ours.
		quiet := time.Since(now.newest) > gitQuiet || time.Since(since) > gitQuiet
		if now.locked && time.Since(since) < gitTimeout || !quiet && time.Since(start) < gitTimeout {
			continue
		}
		failure := take(now)
		after, err := l.scanGitState(folders)
		if err != nil {
			return err
		}
		if after.equal(now) {
			return failure
		}
	}
	return errGitBusy
}

func (l *layered) scanGitState(folders []string) (*moment, error) {
	m := &moment{}
	for _, dir := range folders {
		if err := l.scanFolder(m, dir, layer.IsGitState); err != nil {
			return nil, err
		}
	}
	return m, nil
}

func (l *layered) scanFolder(m *moment, dir string, wanted func(name string) bool) error {
	names, err := l.project.list(dir)
	if err != nil && !isMissing(err) {
		return err
	}
	slices.Sort(names)
	for _, name := range names {
		path := subpath.Join(dir, name)
		if !wanted(name) || !layer.ValidPath(path) {
			continue
		}
		if layer.IsGitLock(name) {
			m.locked = true
			continue
		}
		e, err := l.project.stat(path)
		if err != nil && !isMissing(err) {
			return err
		}
		if kind := e.kind(); kind != unix.S_IFREG && kind != unix.S_IFDIR && kind != unix.S_IFLNK || l.isHidden(path, e.isDir()) {
			continue
		}
		m.entries = append(m.entries, gitEntry{path, e})
		if changed := time.Unix(e.Ctime.Sec, int64(e.Ctime.Nsec)); changed.After(m.newest) {
			m.newest = changed
		}
		if e.isDir() {
			if err := l.scanFolder(m, path, func(string) bool { return true }); err != nil {
				return err
			}
		}
	}
	return nil
}
