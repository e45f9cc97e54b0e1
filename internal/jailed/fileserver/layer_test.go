package fileserver

import (
	"fmt"
	"net"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/lisafs"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
)

var layered = Share{Mode: CopyOnWrite}

func mount(t *testing.T, source, target, kind string, flags uintptr, options string) (unmount func()) {
	t.Helper()
	must(t, unix.Mount(source, target, kind, flags, options))
	unmount = func() { _ = unix.Unmount(target, unix.MNT_DETACH) }
	t.Cleanup(unmount)
	return unmount
}

func TestLayerIsAnOverlays(t *testing.T) {
	s, merged := newSite(t, seedTree...), t.TempDir()
	options := fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s,userxattr", s.source, s.upper, s.work)
	unmount := mount(t, "overlay", merged, "overlay", 0, options)
	must(t, os.RemoveAll(merged+"/a/a"))
	must(t, os.Remove(merged+"/c"))
	populate(t, merged, "a/a/new=6", "a/b=7")
	want := dumpHost(t, merged, "")
	unmount()

	k := s.serve(t, layered)
	equal(t, k.dump(""), want)
	must(t, k.remove("b/b/a", unix.AT_REMOVEDIR))
	must(t, k.remove("b/b", unix.AT_REMOVEDIR))
	must(t, k.mkdir("b/b"))
	must(t, k.rename("b/a", "c", 0))
	want = k.dump("")
	k.stop()

	mount(t, "overlay", merged, "overlay", 0, options)
	equal(t, dumpHost(t, merged, ""), want)
}

func TestRenamedFolderKeepsItsFiles(t *testing.T) {
	s := newSite(t, "old/sub/file=x", "old/empty/")
	k := s.serve(t, layered)
	want := strings.ReplaceAll(k.dump(""), "old", "new")
	must(t, k.rename("old", "new", 0))
	must(t, os.RemoveAll(s.source+"/old"))
	populate(t, s.source, "new/theirs=y")
	equal(t, k.dump(""), want)
	equal(t, s.serve(t, layered).dump(""), want)
}

func TestCopyUpKeepsIdentity(t *testing.T) {
	s := newSite(t, "dir/file=old")
	must(t, unix.Setxattr(s.source+"/dir/file", "user.note", []byte("kept"), 0))
	k := s.serve(t, layered)
	host, err := rawfs.StatAt(unix.AT_FDCWD, s.source+"/dir/file")
	must(t, err)
	file, dir := k.stat("dir/file"), k.stat("dir")
	equal(t, uint32(file.Ino), uint32(host.Ino))
	equal(t, file.Ctime.Nsec, host.Ctime.Nsec)
	early, err := k.open("dir/file", unix.O_RDONLY)
	must(t, err)
	writer, err := k.open("dir/file", unix.O_RDWR)
	must(t, err)
	must(t, k.chmod("dir/file", 0o644))
	equal(t, dumpHost(t, s.upper, ""), "")

	must(t, k.chmod("dir/file", 0o600))
	equal(t, k.stat("dir/file").Mtime, file.Mtime)
	equal(t, k.stat("dir").Mtime, dir.Mtime)
	must(t, failure(writer.Write(ctx, []byte("new"), 0)))
	equal(t, k.content(early), "new")
	k.forget()
	equal(t, k.stat("dir/file").Ino, file.Ino)
	equal(t, k.stat("dir").Ino, dir.Ino)
	note, err := k.at("dir/file").GetXattr(ctx, "user.note", 0)
	must(t, err)
	equal(t, note, "kept")
}

func TestLinkedNamesOfTheSourceAreSeparateFiles(t *testing.T) {
	s := newSite(t, "a=same")
	must(t, os.Link(s.source+"/a", s.source+"/b"))
	k := s.serve(t, layered)
	if k.stat("a").Ino == k.stat("b").Ino {
		t.Fatal("gVisor would send the writes for one name to the other")
	}
	must(t, k.write("b", "other"))
	equal(t, k.read("a"), "same")
}

func TestHandleOutlivesItsName(t *testing.T) {
	k := newSite(t).serve(t, layered)
	must(t, k.write("temp", "x"))
	handle := k.at("temp")
	must(t, k.link("temp", "object"))
	must(t, k.remove("temp", 0))
	must(t, k.made(k.root.LinkAt(ctx, handle.ID(), "third")))
	equal(t, k.read("third"), "x")
}

func TestHostSaveIsSeenAtNextLookup(t *testing.T) {
	s := newSite(t, "file=old", "saved=new")
	k := s.serve(t, layered)
	equal(t, k.read("file"), "old")
	must(t, os.Rename(s.source+"/saved", s.source+"/file"))
	equal(t, k.read("file"), "new")
}

func TestGitTouchDoesNotCopyPack(t *testing.T) {
	s := newSite(t, ".git/objects/pack/p.pack=big", "file=x")
	k := s.serve(t, layered)
	must(t, k.touch(".git/objects/pack/p.pack", 7))
	equal(t, dumpHost(t, s.upper, ""), "")
	must(t, k.touch("file", 7))
	equal(t, k.stat("file").Mtime.Sec, 7)
	must(t, k.symlink("file", "link"))
	must(t, k.touch("link", 9))
	equal(t, k.stat("link").Mtime.Sec, 9)
	equal(t, k.stat("file").Mtime.Sec, 7)
}

func TestMountInsideTheProject(t *testing.T) {
	s := newSite(t, "mounted/")
	mount(t, "tmpfs", s.source+"/mounted", "tmpfs", 0, "size=1m")
	populate(t, s.source, "mounted/sub/file=inner")
	k := s.serve(t, layered)
	must(t, k.rename("mounted/sub", "sub", 0))
	must(t, k.chmod("sub/file", 0o600))
	k.forget()
	equal(t, k.read("sub/file"), "inner")
	equal(t, k.stat("mounted").DevMinor, k.stat("").DevMinor)
}

func TestLongListing(t *testing.T) {
	s := newSite(t)
	for i := range 500 {
		populate(t, s.source, fmt.Sprintf("%0200d=", i))
	}
	equal(t, len(s.serve(t, layered).entries("")), 500)
}

func TestLinksAreNeverFollowed(t *testing.T) {
	eachMode(t, func(t *testing.T, mode Mode) {
		s, outside := newSite(t), newSite(t, "file=outside").source
		must(t, os.Symlink(outside, s.source+"/dir"))
		must(t, os.Symlink(outside+"/file", s.source+"/file"))
		before := dumpHost(t, outside, "")
		k := s.serve(t, Share{Mode: mode})
		refuses(t, unix.ENOTDIR, failure(k.walk("dir/file")))
		refuses(t, unix.EINVAL, failure(k.root.Walk(ctx, "..")))
		refuses(t, unix.EINVAL, failure(k.open("file", unix.O_RDWR)))
		refuses(t, unix.EINVAL, k.truncate("file", 0))
		refuses(t, unix.EOPNOTSUPP, k.chmod("file", 0o600))
		refuses(t, unix.EEXIST, failure(k.create("file", 0o644)))
		refuses(t, unix.EPERM, k.at("file").SetXattr(ctx, "user.a", "b", 0))
		must(t, k.link("file", "second"))
		equal(t, k.stat("second").Mode&unix.S_IFMT, unix.S_IFLNK)
		equal(t, dumpHost(t, outside, ""), before)
	}, CopyOnWrite, WriteThrough)
}

func TestSpecialFilesAreOutOfReach(t *testing.T) {
	eachMode(t, func(t *testing.T, mode Mode) {
		s := newSite(t)
		must(t, unix.Mkfifo(s.source+"/fifo", 0o666))
		listener, err := net.Listen("unix", s.source+"/socket")
		must(t, err)
		defer listener.Close()
		k := s.serve(t, Share{Mode: mode})
		refuses(t, unix.EPERM, failure(k.open("fifo", unix.O_RDWR)))
		refuses(t, unix.EPERM, k.chmod("socket", 0o700))
		refuses(t, unix.ECONNREFUSED, failure(k.at("socket").Connect(ctx, linux.SOCK_STREAM, lisafs.NoUID, lisafs.NoGID, nil)))
		_, _, err = k.root.BindAt(ctx, linux.SOCK_STREAM, "mine", 0o644, 1000, 1000)
		refuses(t, unix.EPERM, err)
		for _, kind := range []linux.FileMode{unix.S_IFIFO, unix.S_IFSOCK, unix.S_IFCHR, unix.S_IFBLK} {
			refuses(t, unix.EPERM, failure(k.root.MknodAt(ctx, "mine", kind|0o644, 1000, 1000, 0, 0)))
		}
		must(t, failure(k.root.MknodAt(ctx, "mine", unix.S_IFREG|0o644, 1000, 1000, 0, 0)))
		must(t, k.remove("fifo", 0))
	}, CopyOnWrite, WriteThrough)
}

func TestOnlyUserAttributes(t *testing.T) {
	eachMode(t, func(t *testing.T, mode Mode) {
		k := newSite(t, "file=x", "dir/").serve(t, Share{Mode: mode})
		for _, name := range []string{"file", "dir"} {
			fd := k.at(name)
			must(t, fd.SetXattr(ctx, "user.note", "x", 0))
			for _, attribute := range []string{layer.XattrOpaque, layer.XattrRedirect, layer.XattrOrigin, "security.capability", "trusted.x"} {
				refuses(t, unix.EPERM, fd.SetXattr(ctx, attribute, "y", 0))
				refuses(t, unix.EPERM, fd.RemoveXattr(ctx, attribute))
				refuses(t, unix.ENODATA, failure(fd.GetXattr(ctx, attribute, 0)))
			}
			refuses(t, unix.ENOSPC, fd.SetXattr(ctx, "user.big", strings.Repeat("x", maxXattrs), 0))
			names, err := fd.ListXattr(ctx, 0)
			must(t, err)
			equal(t, strings.Join(names, " "), "user.note")
			must(t, fd.RemoveXattr(ctx, "user.note"))
		}
	}, CopyOnWrite, WriteThrough)
}

func TestNoSetIDOnWriteThrough(t *testing.T) {
	k := newSite(t, "file=x", "dir/").serve(t, Share{Mode: WriteThrough})
	for _, mode := range []uint16{0o4755, 0o2755} {
		refuses(t, unix.EPERM, k.chmod("file", mode))
		refuses(t, unix.EPERM, failure(k.create("new", linux.FileMode(mode))))
		refuses(t, unix.EPERM, failure(k.root.MknodAt(ctx, "new", unix.S_IFREG|linux.FileMode(mode), 1000, 1000, 0, 0)))
	}
	refuses(t, unix.EPERM, k.set("file", linux.Statx{Mask: unix.STATX_UID, UID: 0}))
	must(t, k.chmod("file", 0o755))
	must(t, k.chmod("dir", 0o2775))
}

func TestSingleFile(t *testing.T) {
	s := newSite(t, "file=old")
	s.source += "/file"
	k := s.serve(t, Share{Mode: WriteThrough})
	must(t, k.write("", "new"))
	must(t, k.touch("", 5))
	equal(t, s.serve(t, Share{Mode: ReadOnly}).read(""), "new")
}

func TestReadOnly(t *testing.T) {
	s := newSite(t, "file=x")
	k := s.serve(t, Share{Mode: ReadOnly})
	equal(t, k.read("file"), "x") // with no donation, as the mount is writable
	for _, err := range []error{
		k.write("file", "y"), k.write("new", "y"), k.mkdir("dir"), k.remove("file", 0), k.rename("file", "new", 0),
		k.chmod("file", 0), k.link("file", "new"), k.symlink("file", "new"), k.at("file").SetXattr(ctx, "user.a", "b", 0),
	} {
		refuses(t, unix.EROFS, err)
	}

	mount(t, s.source, s.source, "", unix.MS_BIND, "")
	must(t, unix.MountSetattr(unix.AT_FDCWD, s.source, 0, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}))
	_, donated, err := s.serve(t, Share{Mode: ReadOnly}).at("file").OpenAt(ctx, unix.O_RDONLY)
	must(t, err)
	defer unix.Close(donated)
	refuses(t, unix.EROFS, unix.Fchmod(donated, 0o777))
}

func TestBadSettings(t *testing.T) {
	s := newSite(t, "file=x")
	dir, file := Folders{Source: openPath(t, s.source)}, Folders{Source: openPath(t, s.source+"/file")}
	for want, c := range map[string]struct {
		Share
		Folders
	}{
		"unknown share mode": {Share{}, dir},
		"unknown quota":      {Share{Mode: ReadOnly, Quota: "other"}, dir},
		"only a folder can":  {layered, file},
		"regular file":       {Share{Mode: ReadOnly}, Folders{Source: openPath(t, os.DevNull)}},
	} {
		if _, _, err := newServer(t, 1, nil).Lisafs(c.Share, c.Folders, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
