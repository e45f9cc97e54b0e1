package sharefs

import (
	"bytes"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/lisafs"
)

// write is the host's, in the first tree.
func (k *kernel) write(name, content string) string {
	k.t.Helper()
	path := k.sources[0] + "/" + name
	must(k.t, os.WriteFile(path, []byte(content), 0o644))
	return path
}

func (k *kernel) hostHas(name, want string) {
	k.t.Helper()
	if got, err := os.ReadFile(k.sources[0] + "/" + name); string(got) != want {
		k.t.Fatalf("the host has %d bytes, %.60q, %v; want %d, %.60q", len(got), got, err, len(want), want)
	}
}

func (k *kernel) find(name string) fuse.EntryOut {
	k.t.Helper()
	found, code := k.walk(name)
	k.expect(fuse.OK, code)
	return found
}

func (k *kernel) openAs(name string, flags uint32) (out fuse.OpenOut) {
	k.t.Helper()
	k.expect(fuse.OK, k.Open(nil, &fuse.OpenIn{InHeader: header(k.find(name).NodeId), Flags: flags}, &out))
	return out
}

func (k *kernel) send(in fuse.WriteIn, data []byte) {
	k.t.Helper()
	if n, code := k.Write(nil, &in, data); !code.Ok() || int(n) != len(data) {
		k.t.Fatalf("wrote %d of %d bytes: %v", n, len(data), code)
	}
}

// page reads the first page of a file, as for the machine's cache.
func (k *kernel) page(file uint64) []byte {
	k.t.Helper()
	buf := make([]byte, pageSize)
	result, code := k.Read(nil, &fuse.ReadIn{Fh: file}, buf)
	k.expect(fuse.OK, code)
	page, code := result.Bytes(buf)
	k.expect(fuse.OK, code)
	return page
}

func TestNothingOfAVolatileTreeMayBeKept(t *testing.T) {
	k := newKernel(t, 8, writable)
	k.write("file", "content")
	must(t, os.Mkdir(k.sources[0]+"/folder", 0o755))
	for _, name := range []string{"0", "0/file", "0/folder"} {
		found := k.find(name)
		var stat fuse.AttrOut
		k.expect(fuse.OK, k.GetAttr(nil, &fuse.GetAttrIn{InHeader: header(found.NodeId)}, &stat))
		if flags := k.openAs(name, unix.O_RDONLY).OpenFlags; flags != 0 || found.EntryTimeout()+found.AttrTimeout()+stat.Timeout() != 0 {
			t.Errorf("%s is found as %v, has %v, and opens with the flags %#x", name, &found, &stat, flags)
		}
	}
	if missing, code := k.walk("0/missing"); code != fuse.ENOENT || missing.EntryTimeout() != 0 {
		t.Errorf("a missing name is %v, %v", &missing, code)
	}
}

func TestAReplacedFileIsAnotherNode(t *testing.T) {
	k := newKernel(t, 8, writable)
	path := k.write("file", "old")
	old, open := k.find("0/file"), k.openAs("0/file", unix.O_RDONLY)
	must(t, os.Rename(k.write("saved", "newer"), path))
	found := k.find("0/file")
	if content, _ := k.read(found.NodeId); found.NodeId == old.NodeId || found.Size != 5 || content != "newer" {
		t.Errorf("found %v, which reads %q", &found, content)
	}
	if content := k.page(open.Fh); string(content) != "old" {
		t.Errorf("the file that was open reads %q", content)
	}
}

// With no handle kept, the host is free to give each new link the number of the last.
func TestALinkWithAnotherTargetIsAnotherNode(t *testing.T) {
	k := newKernel(t, 0, writable)
	link, seen := k.sources[0]+"/link", map[uint64]bool{}
	for _, target := range []string{"a", "b", "c", "d"} {
		must(t, os.Symlink(target, link))
		in := header(k.find("0/link").NodeId)
		if got, code := k.Readlink(nil, &in); string(got) != target || seen[in.NodeId] || k.find("0/link").NodeId != in.NodeId {
			t.Fatalf("the link to %s is node %d, after %v, and reads %q, %v", target, in.NodeId, seen, got, code)
		}
		seen[in.NodeId] = true
		must(t, k.nodes[in.NodeId].tree.client.FlushCloses(k.ctx))
		must(t, os.Remove(link))
	}
}

func TestPagesAreDroppedThoughSizeAndTimeStay(t *testing.T) {
	k := newKernel(t, 8, writable)
	path, stamp := k.write("file", "one"), time.Unix(1e9, 0)
	must(t, os.Chtimes(path, stamp, stamp))
	node, open := k.find("0/file").NodeId, k.openAs("0/file", unix.O_RDONLY)
	modified := func(flags uint32) time.Time {
		var out fuse.AttrOut
		k.expect(fuse.OK, k.GetAttr(nil, &fuse.GetAttrIn{InHeader: header(node), Flags_: flags, Fh_: open.Fh}, &out))
		return out.ModTime()
	}
	for _, content := range []string{"two", "six", "ten"} {
		before := modified(fuse.FUSE_GETATTR_FH)
		must(t, os.Chtimes(k.write("file", content), stamp, stamp))
		if after := modified(fuse.FUSE_GETATTR_FH); after.Equal(before) || after.Equal(stamp) {
			t.Errorf("a read is told %v, and after a write %v", before, after)
		}
		if shown := modified(0); !shown.Equal(stamp) {
			t.Errorf("stat is told %v", shown)
		}
	}
	// Once the file has been still for a tick, the machine keeps its pages again.
	for deadline := time.Now().Add(time.Minute); !modified(fuse.FUSE_GETATTR_FH).Equal(stamp); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the pages of an unchanged file are dropped at every read")
		}
	}
}

func TestAVersionSettlesAfterATickOfTheHostsClock(t *testing.T) {
	for _, c := range []struct {
		nanoseconds uint32
		age         time.Duration
		settled     bool
	}{{1, fineTick / 2, false}, {1, time.Second, true}, {1, -time.Hour, false}, {0, time.Second, false}, {0, 3 * time.Second, true}} {
		stat := lisafs.Statx{Ctime: lisafs.StatxTimestamp{Sec: 1e9, Nsec: c.nanoseconds}}
		if got := versionOf(&stat, time.Unix(1e9, 0).Add(c.age)); got.settled != c.settled {
			t.Errorf("%+v gave %+v", c, got)
		}
	}
}

func TestAppendsGoToTheHostsEnd(t *testing.T) {
	k := newKernel(t, 8, writable)
	k.write("log", "")
	only, both := k.openAs("0/log", unix.O_WRONLY|unix.O_APPEND), k.openAs("0/log", unix.O_RDWR|unix.O_APPEND)
	if only.OpenFlags != fuse.FOPEN_DIRECT_IO || both.OpenFlags != 0 {
		t.Errorf("the flags are %#x and, for a file that may be mapped, %#x", only.OpenFlags, both.OpenFlags)
	}
	k.write("log", "host ")
	long := strings.Repeat("x", 1<<20)
	k.send(fuse.WriteIn{Fh: both.Fh, Flags: unix.O_RDWR | unix.O_APPEND}, []byte("inside "))
	k.send(fuse.WriteIn{Fh: only.Fh, Flags: unix.O_WRONLY | unix.O_APPEND, WriteFlags: fuse.WRITE_LOCKOWNER}, []byte(long))
	k.hostHas("log", "host inside "+long)
}

func TestACreateThatLosesToTheHost(t *testing.T) {
	k := newKernel(t, 8, writable)
	k.write("file", "host")
	must(t, os.Symlink("file", k.sources[0]+"/link"))
	create := func(name string, flags uint32) (out fuse.CreateOut, code fuse.Status) {
		in := fuse.CreateIn{InHeader: header(k.find("0").NodeId), Flags: unix.O_RDWR | unix.O_CREAT | flags, Mode: 0o644}
		code = k.Create(nil, &in, name, &out)
		return out, code
	}
	_, code := create("file", unix.O_EXCL|unix.O_TRUNC)
	k.expect(fuse.Status(unix.EEXIST), code)
	_, code = create("link", unix.O_TRUNC)
	k.expect(fuse.Status(unix.ESTALE), code)
	if out, code := create("file", 0); !code.Ok() || out.Size != 4 || string(k.page(out.Fh)) != "host" {
		t.Fatalf("got %v, %v", &out, code)
	}
	if out, code := create("file", unix.O_TRUNC); !code.Ok() || out.Size != 0 {
		t.Fatalf("with O_TRUNC: %v, %v", &out, code)
	}
	k.hostHas("file", "")
}

func TestWriteBackKeepsWhatTheHostWroteInThePage(t *testing.T) {
	k := newKernel(t, 8, writable)
	k.write("file", "........")
	open := k.openAs("0/file", unix.O_RDWR)
	page, writeBack := k.page(open.Fh), fuse.WriteIn{Fh: open.Fh, WriteFlags: fuse.WRITE_CACHE}

	k.write("file", "H..H...H+")
	page[1], page[5] = 'm', 'm'
	k.send(writeBack, page)
	k.hostHas("file", "Hm.H.m.H+")

	// A store that puts back what the page had at first is a change too, after a write-back as after a write.
	page[2] = 'w'
	k.send(fuse.WriteIn{Fh: open.Fh, Offset: 2}, page[2:3])
	page[1], page[2] = '.', '.'
	k.send(writeBack, page)
	k.hostHas("file", "H..H.m.H+")

	if k.Release(nil, &fuse.ReleaseIn{Fh: open.Fh}); k.mirrored.Load() != 0 {
		t.Errorf("%d pages are kept of a closed file", k.mirrored.Load())
	}
}

func TestMirrorsAreBounded(t *testing.T) {
	k := newKernel(t, 8, writable)
	k.write("file", "")
	open := k.openAs("0/file", unix.O_RDWR)
	k.mirrored.Store(maxMirrored - 1)
	k.send(fuse.WriteIn{Fh: open.Fh}, bytes.Repeat([]byte("a"), 3*pageSize))
	stored := strings.Repeat("b", 3*pageSize)
	k.send(fuse.WriteIn{Fh: open.Fh, WriteFlags: fuse.WRITE_CACHE}, []byte(stored))
	if k.hostHas("file", stored); k.mirrored.Load() != maxMirrored {
		t.Errorf("%d pages are kept, and %d are allowed", k.mirrored.Load(), maxMirrored)
	}
}

func TestMountPointsOutliveWhatTheHostDoesToThem(t *testing.T) {
	k := newKernel(t, 1, writable)
	above := k.sources[0] + "/above"
	must(t, os.Mkdir(above, 0o755))
	path := k.write(mountPoint, "first")
	mounted := k.find("0/" + mountPoint).NodeId
	stays := func(after string) {
		if got := k.find("0/" + mountPoint); got.NodeId != mounted || got.Mode&unix.S_IFMT != unix.S_IFREG {
			t.Fatalf("after %s, node %d has become %v", after, mounted, &got)
		}
		k.expect(fuse.OK, k.GetAttr(nil, &fuse.GetAttrIn{InHeader: header(mounted)}, &fuse.AttrOut{}))
	}
	must(t, os.Rename(k.write("saved", "second"), path))
	stays("a save by rename")
	must(t, os.RemoveAll(above))
	stays("the removal of its folder")
	must(t, os.MkdirAll(path, 0o755))
	stays("a folder took its place")
	k.write("above/beside", "new")
	if content, code := k.read(k.find("0/above/beside").NodeId); content != "new" {
		t.Errorf("a file in the new folder reads %q, %v", content, code)
	}
}
