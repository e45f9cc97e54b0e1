package sharefs

import (
	"io"
	"os"
	"path"
	"strconv"
	"strings"
	"testing"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/lisafs"
	"gvisor.dev/gvisor/pkg/log"
	"gvisor.dev/gvisor/pkg/unet"

	"github.com/glassroom-sandbox/glassroom/internal/jailed/fileserver"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/seeded"
	"github.com/glassroom-sandbox/glassroom/internal/wire/setup"
)

func TestMain(m *testing.M) {
	log.SetTarget(&log.Writer{Next: io.Discard})
	seeded.Main(m)
}

// tester is what testing.T and rapid.T have in common.
type tester interface {
	Helper()
	Fatalf(string, ...any)
	Cleanup(func())
}

func must(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func tempDir(t tester) string {
	dir, err := os.MkdirTemp("", "sharefs")
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}

func openPath(t tester, name string, flags int) int {
	fd, err := unix.Open(name, flags, 0)
	must(t, err)
	t.Cleanup(func() { unix.Close(fd) })
	return fd
}

// kernel asks as a machine's would, with nothing between it and the real file servers.
type kernel struct {
	*FS
	t tester
	// sources are the host's folders, one for each tree.
	sources []string
}

// mountPoint is where each tree is told that another will be mounted.
const mountPoint = "above/mounted"

// newKernel serves a new folder for each share.
func newKernel(t tester, maxIdle int, shares ...fileserver.Share) *kernel {
	k := &kernel{t: t}
	files := fileserver.New(fileserver.Config{ProcSelfFD: openPath(t, "/proc/self/fd", unix.O_PATH)})
	var trees []Tree
	for _, share := range shares {
		source := tempDir(t)
		impl, options, err := files.Lisafs(share, fileserver.Folders{Source: openPath(t, source, unix.O_PATH), Upper: -1, Work: -1}, nil)
		must(t, err)
		theirs, ours, err := unet.SocketPair(false)
		must(t, err)
		server := lisafs.NewServer()
		connection, err := server.CreateConnection(theirs, "/", options, impl)
		must(t, err)
		server.StartConnection(connection)
		t.Cleanup(server.Wait)
		fd, err := ours.Release()
		must(t, err)
		trees, k.sources = append(trees, Tree{Socket: fd, Tree: setup.Tree{Volatile: true, MountPoints: []string{mountPoint}}}), append(k.sources, source)
	}
	var err error
	k.FS, err = New(trees, openPath(t, "/proc/self/exe", unix.O_RDONLY), maxIdle)
	must(t, err)
	for i := range trees {
		t.Cleanup(k.nodes[fuse.FUSE_ROOT_ID].children[strconv.Itoa(i)].tree.client.Close)
	}
	return k
}

func header(node uint64) fuse.InHeader { return fuse.InHeader{NodeId: node} }

// walk looks up a path such as "0/a/b".
func (k *kernel) walk(name string) (fuse.EntryOut, fuse.Status) {
	out := fuse.EntryOut{NodeId: fuse.FUSE_ROOT_ID}
	for part := range strings.SplitSeq(name, "/") {
		in := header(out.NodeId)
		out = fuse.EntryOut{}
		if code := k.Lookup(nil, &in, part, &out); !code.Ok() {
			return out, code
		} else if out.NodeId == 0 {
			return out, fuse.ENOENT
		}
	}
	return out, fuse.OK
}

// in makes a request of a path's folder, about its last name.
func (k *kernel) in(name string, request func(folder fuse.InHeader, base string) fuse.Status) fuse.Status {
	folder, code := k.walk(path.Dir(name))
	if !code.Ok() {
		return code
	}
	return request(header(folder.NodeId), path.Base(name))
}

func (k *kernel) create(name, content string) fuse.Status {
	return k.in(name, func(folder fuse.InHeader, base string) fuse.Status {
		var out fuse.CreateOut
		code := k.Create(nil, &fuse.CreateIn{InHeader: folder, Flags: unix.O_RDWR | unix.O_EXCL, Mode: 0o644}, base, &out)
		if code.Ok() {
			defer k.Release(nil, &fuse.ReleaseIn{Fh: out.Fh})
			_, code = k.Write(nil, &fuse.WriteIn{Fh: out.Fh}, []byte(content))
		}
		return code
	})
}

func (k *kernel) mknod(name string, mode uint32) fuse.Status {
	return k.in(name, func(folder fuse.InHeader, base string) fuse.Status {
		if mode == unix.S_IFDIR {
			return k.Mkdir(nil, &fuse.MkdirIn{InHeader: folder, Mode: 0o755}, base, &fuse.EntryOut{})
		}
		return k.Mknod(nil, &fuse.MknodIn{InHeader: folder, Mode: mode | 0o644}, base, &fuse.EntryOut{})
	})
}

func (k *kernel) rename(from, to string) fuse.Status {
	return k.in(from, func(folder fuse.InHeader, base string) fuse.Status {
		return k.in(to, func(other fuse.InHeader, newBase string) fuse.Status {
			return k.Rename(nil, &fuse.RenameIn{InHeader: folder, Newdir: other.NodeId}, base, newBase)
		})
	})
}

func (k *kernel) unlink(name string) fuse.Status {
	return k.in(name, func(folder fuse.InHeader, base string) fuse.Status { return k.Unlink(nil, &folder, base) })
}

func (k *kernel) rmdir(name string) fuse.Status {
	return k.in(name, func(folder fuse.InHeader, base string) fuse.Status { return k.Rmdir(nil, &folder, base) })
}

func (k *kernel) read(node uint64) (string, fuse.Status) {
	var opened fuse.OpenOut
	if code := k.Open(nil, &fuse.OpenIn{InHeader: header(node)}, &opened); !code.Ok() {
		return "", code
	}
	defer k.Release(nil, &fuse.ReleaseIn{Fh: opened.Fh})
	buf := make([]byte, 64)
	result, code := k.Read(nil, &fuse.ReadIn{Fh: opened.Fh}, buf)
	if code.Ok() {
		buf, code = result.Bytes(buf)
	}
	return string(buf), code
}

func (k *kernel) expect(want, got fuse.Status) {
	k.t.Helper()
	if got != want {
		k.t.Fatalf("got %v, want %v", got, want)
	}
}
