package fileserver

import (
	"io"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/wire/filewire"
)

func mountReadOnly(t *testing.T, dir string) {
	must(t, unix.Mount(dir, dir, "", unix.MS_BIND, ""))
	t.Cleanup(func() { must(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	must(t, unix.MountSetattr(unix.AT_FDCWD, dir, 0, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}))
}

// borrow returns the files that the server lends, of those that are asked for.
func (w *wired) borrow(paths ...string) (files []*os.File) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	must(w.t, err)
	defer closeAll(pair[0], pair[1])
	w.socket = pair[0]
	for _, path := range paths {
		if w.do(filewire.Request{Op: filewire.Lend, Other: path}).Entries[0].Bare {
			continue
		}
		_, fds, err := filewire.Receive(pair[1], 1)
		must(w.t, err)
		file := os.NewFile(uintptr(fds[0]), path)
		w.t.Cleanup(func() { file.Close() })
		files = append(files, file)
	}
	return files
}

func TestOnlyTheHostsPlainFilesAreLent(t *testing.T) {
	s := newSite(t, "plain=host's", ".env=s", "vault/x=s", "config/secret=s", "edited=x", "removed=x", "dir/", ".git/HEAD=x", ".git/index=x")
	must(t, unix.Mkfifo(s.source+"/fifo", 0o644))
	must(t, os.Symlink(".env", s.source+"/link"))
	mountReadOnly(t, s.source)
	w := s.wire(t, newServer(t, 1<<30, nil), hiding(CopyOnWrite))
	w.do(filewire.Request{Op: filewire.Open, Path: "edited", Flags: unix.O_WRONLY | unix.O_TRUNC})
	w.do(filewire.Request{Op: filewire.Create, Path: "made", Mode: 0o644})
	w.do(filewire.Request{Op: filewire.Remove, Path: "removed"})

	files := w.borrow(strings.Fields(`.env vault/x config/secret edited made removed dir dir/ dir/.. . .. ../base fifo link
		.git/HEAD .git/index missing plain`)...)
	equal(t, files[0].Name(), "plain")
	content, err := io.ReadAll(files[0])
	must(t, err)
	equal(t, string(content), "host's")
	refuses(t, unix.EROFS, files[0].Chmod(0o777))
	refuses(t, unix.EBADF, failure(files[0].WriteString("x")))
}

// A read-only descriptor on a writable mount would still allow fchmod.
func TestNothingIsLentFromAWritableMount(t *testing.T) {
	eachMode(t, func(t *testing.T, mode Mode) {
		s := newSite(t, "plain=x")
		equal(t, len(s.wire(t, newServer(t, 1<<30, nil), hiding(mode)).borrow("plain")), 0)
		mountReadOnly(t, s.source)
		equal(t, len(s.wire(t, newServer(t, 1<<30, nil), hiding(mode)).borrow("plain")) == 1, mode != WriteThrough)
	}, ReadOnly, CopyOnWrite, WriteThrough)
}
