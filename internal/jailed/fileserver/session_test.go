package fileserver

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/wire/filewire"
)

// wired is a session, called as the kernel would.
type wired struct {
	*session
	t    tester
	data []byte
}

func (s site) wire(t tester, server *Server, settings Share) *wired {
	settings.Quota, settings.UID, settings.GID = "disk", 1000, 1000
	c, err := server.newSession(none, s.judged(t, server, settings), s.folders(t), nil)
	must(t, err)
	t.Cleanup(func() {
		for id := range c.handles {
			c.closeHandle(id)
		}
		c.forget(func(*node) bool { return true })
		closeAll(c.signal, c.inotify)
	})
	return &wired{c, t, make([]byte, 64<<10)}
}

func (w *wired) try(request filewire.Request) (reply filewire.Reply, err error) {
	err = w.answer(&request, &reply, w.data)
	return reply, err
}

func (w *wired) do(request filewire.Request) filewire.Reply {
	w.t.Helper()
	reply, err := w.try(request)
	must(w.t, err)
	return reply
}

func (w *wired) watchOn(path string) int32 {
	return w.do(filewire.Request{Op: filewire.List, Path: path, Flags: filewire.Watched}).Entries[0].Watch
}

func (w *wired) changedNames() string {
	var names []string
	for _, change := range w.do(filewire.Request{Op: filewire.Changes}).Changes {
		names = append(names, fmt.Sprintf("%q", change.Name))
	}
	return strings.Join(names, " ")
}

func TestChangesNameNoHiddenFile(t *testing.T) {
	eachMode(t, func(t *testing.T, mode Mode) {
		s := newSite(t, "config/")
		w := s.wire(t, newServer(t, 1<<30, nil), hiding(mode))
		equal(t, w.watchOn("config") > 0, true)
		populate(t, s.source, "config/plain=x", "config/secret=x")
		equal(t, w.changedNames(), `"plain" ""`)
		equal(t, w.changedNames(), "")
		listing := w.do(filewire.Request{Op: filewire.List, Path: "config"})
		equal(t, len(listing.Entries), 2)
		equal(t, listing.Entries[0].Partial, true)
	}, ReadOnly, CopyOnWrite, WriteThrough)
}

func TestWatchesAreBounded(t *testing.T) {
	s := newSite(t, "a/", "b/")
	server := newServer(t, 1<<30, nil)
	server.spareWatches.Store(2)
	w := s.wire(t, server, layered)
	equal(t, w.watchOn("a") > 0, true)
	equal(t, w.watchOn("b"), filewire.Unwatched)
	must(t, os.Remove(s.source+"/a"))
	w.changedNames()
	w.forget(func(*node) bool { return true }) // which held the folder
	w.changedNames()
	equal(t, w.watchOn("b") > 0, true)
}

func TestWalkingHoldsFewDescriptors(t *testing.T) {
	s := newSite(t)
	for i := range 10 * maxRecent {
		populate(t, s.source, fmt.Sprintf("%d/file=x", i))
	}
	w := s.wire(t, newServer(t, 1<<30, nil), layered)
	idle := s.descriptors(t)
	for i := range 10 * maxRecent {
		opened := w.do(filewire.Request{Op: filewire.Open, Path: fmt.Sprintf("%d/file", i), Length: 10})
		equal(t, string(w.data[:opened.Length]), "x")
		w.do(filewire.Request{Op: filewire.Close, Closed: []uint64{opened.Handle}})
	}
	equal(t, s.descriptors(t), idle+maxRecent)
}

func TestPathsStayInTheShare(t *testing.T) {
	s := newSite(t, "a/file=x")
	must(t, os.Symlink("..", s.source+"/up"))
	w := s.wire(t, newServer(t, 1<<30, nil), Share{Mode: WriteThrough})
	w.do(filewire.Request{Op: filewire.Open, Path: "a/file"})
	for path, want := range map[string]unix.Errno{
		"../base": unix.EINVAL, "a/../../base": unix.EINVAL, "/a/file": unix.EINVAL, "a//file": unix.EINVAL, "a/..": unix.EINVAL, "up/base": unix.ENOTDIR,
	} {
		refuses(t, want, failure(w.try(filewire.Request{Op: filewire.Open, Path: path})))
		refuses(t, want, failure(w.try(filewire.Request{Op: filewire.Rename, Path: "a/file", Other: path})))
	}
}

func TestReadOnlyRefusesEveryChange(t *testing.T) {
	s := newSite(t, "dir/", "file=x")
	before := dumpHost(t, s.source, "")
	w := s.wire(t, newServer(t, 1<<30, nil), Share{Mode: ReadOnly})
	handle := w.do(filewire.Request{Op: filewire.Open, Path: "file"}).Handle
	for _, request := range []filewire.Request{
		{Op: filewire.Open, Path: "file", Flags: unix.O_WRONLY}, {Op: filewire.Open, Path: "file", Flags: unix.O_TRUNC},
		{Op: filewire.Create, Path: "new"}, {Op: filewire.Mkdir, Path: "new"}, {Op: filewire.Symlink, Path: "new", Other: "x"},
		{Op: filewire.Link, Path: "file", Other: "new"}, {Op: filewire.Rename, Path: "file", Other: "new"},
		{Op: filewire.Remove, Path: "file"}, {Op: filewire.Remove, Path: "dir", Flags: unix.AT_REMOVEDIR},
		{Op: filewire.SetAttr, Path: "file", Flags: unix.STATX_MODE}, {Op: filewire.SetAttr, Path: "file", Flags: unix.STATX_MTIME},
		{Op: filewire.SetXattr, Path: "file", Other: "user.a"}, {Op: filewire.Allocate, Handle: handle, Length: 9},
		{Op: filewire.Write, Handle: handle, Length: 1}, {Op: filewire.Write, Handle: handle, Length: 1, Flags: unix.O_APPEND},
	} {
		refuses(t, unix.EROFS, failure(w.try(request)))
	}
	equal(t, dumpHost(t, s.source, ""), before)
}

func TestAppendsAreChargedButTheHostsAreNot(t *testing.T) {
	s := newSite(t, "log=")
	w := s.wire(t, newServer(t, 100<<10, nil), Share{Mode: WriteThrough})
	add := filewire.Request{Op: filewire.Write, Flags: unix.O_APPEND, Length: 60 << 10}
	add.Handle = w.do(filewire.Request{Op: filewire.Open, Path: "log", Flags: unix.O_WRONLY}).Handle
	must(t, os.WriteFile(s.source+"/log", make([]byte, 1<<20), 0))
	equal(t, w.do(add).Offset, 1<<20+60<<10)
	refuses(t, unix.ENOSPC, failure(w.try(add)))
}

// FuzzWire is FuzzRequests for package filewire. Each request is four bytes.
func FuzzWire(f *testing.F) {
	noise := make([]byte, 8000)
	for i, x := 0, uint32(1); i < len(noise); i++ {
		x = x*1664525 + 1013904223
		noise[i] = byte(x >> 24)
	}
	for mode := range uint8(3) {
		f.Add(mode, noise)
		f.Add(mode, noise[1001:])
	}
	paths := strings.Fields(`config config/secret config/plain .env vault vault/plain a a/.env a/b a/secret b b/.env b/secret b/plain .. a/../.env
		.git .git/HEAD .git/index .git/index.lock .git/refs .git/refs/heads/main .git/objects/x .git/worktrees/w/HEAD user.a`)
	paths = append(paths, "", "a\x00")
	f.Fuzz(func(t *testing.T, mode uint8, script []byte) {
		s := newSite(t, "config/secret=SECRET", "config/plain=x", ".env=SECRET", "vault/plain=SECRET", "a/.env=SECRET",
			".git/HEAD=ref: refs/heads/main", ".git/index=x", ".git/refs/heads/main=x", ".git/objects/x=x", ".git/worktrees/w/HEAD=x")
		settings, original := hiding([]Mode{ReadOnly, CopyOnWrite, WriteThrough}[mode%3]), dumpHost(t, s.source, "")
		w := s.wire(t, newServer(t, limit, nil), settings)
		for ; len(script) >= 4; script = script[4:] {
			request := filewire.Request{
				Op: filewire.Op(script[0] % 27), Path: paths[int(script[1])%len(paths)], Other: paths[int(script[2])%len(paths)],
				Flags: []uint32{0, 0, 1, 2, unix.AT_REMOVEDIR, unix.O_APPEND, unix.STATX_SIZE | unix.STATX_MODE, 0}[script[3]&7],
				Mode:  0o755, Length: int64(script[2]) << 8, Offset: int64(script[3] >> 6),
			}
			if request.Op >= filewire.Locate || script[3]&8 != 0 && script[0] > 200 {
				request.Handle = w.lastHandle - uint64(script[3]>>4&3)
			}
			if request.Op == filewire.Close {
				request.Closed = []uint64{request.Handle}
			}
			reply, err := w.try(request)
			if _, isErrno := err.(unix.Errno); err != nil && !isErrno { //nolint:errorlint // as filewire takes it
				t.Fatalf("%+v gave %v", request, err)
			}
			if request.Op != filewire.Write && strings.Contains(string(w.data[:max(reply.Length, 0)]), "SECRET") {
				t.Fatalf("%+v read a hidden file", request)
			}
		}
		base, err := os.ReadFile(s.upper + "/../base")
		must(t, err)
		seen := string(base) + dumpHost(t, s.upper, "")
		for _, path := range paths {
			opened, _ := w.try(filewire.Request{Op: filewire.Open, Path: path, Length: 100})
			seen += string(w.data[:max(opened.Length, 0)])
		}
		if strings.Contains(seen, "SECRET") {
			t.Fatalf("a hidden file shows:\n%s", seen)
		}
		after := dumpHost(t, s.source, "")
		equal(t, strings.Count(after, `"SECRET"`), 4)
		if settings.Mode != WriteThrough {
			equal(t, after, original)
		}
	})
}
