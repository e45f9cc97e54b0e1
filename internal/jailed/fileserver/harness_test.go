package fileserver

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/lisafs"
	"gvisor.dev/gvisor/pkg/log"
	"gvisor.dev/gvisor/pkg/unet"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/credential/judge"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/hide"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
)

// TestMain runs the tests with the server's identity: one mapped user, with
// capabilities in a user namespace only. CAP_SYS_ADMIN is for the tests' mounts.
func TestMain(m *testing.M) {
	const mark = "FILESERVER_TEST_JAILED"
	if os.Getenv(mark) != "" {
		unix.Umask(0)
		log.SetTarget(&log.Writer{Next: io.Discard})
		_ = flag.Set("rapid.seed", "1")
		_ = flag.Set("rapid.checks", "60")
		_ = flag.Set("rapid.nofailfile", "true")
		os.Exit(m.Run())
	}
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), mark+"=1"), os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: 1000, HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: 1000, HostID: os.Getgid(), Size: 1}},
		AmbientCaps: []uintptr{unix.CAP_DAC_OVERRIDE, unix.CAP_DAC_READ_SEARCH, unix.CAP_FOWNER, unix.CAP_SYS_ADMIN},
	}
	if err := cmd.Run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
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

func refuses(t tester, want unix.Errno, err error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

func equal[T comparable](t tester, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func failure[T any](_ T, err error) error { return err }

// site is a source folder and a layer.
type site struct{ source, upper, work string }

// newSite makes files from "path=content" and folders from "path/".
func newSite(t tester, entries ...string) site {
	dir, err := os.MkdirTemp("", "fileserver")
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	s := site{dir + "/source", dir + "/upper", dir + "/work"}
	for _, d := range []string{s.source, s.upper, s.work} {
		must(t, os.Mkdir(d, 0o755))
	}
	populate(t, s.source, entries...)
	return s
}

func populate(t tester, dir string, entries ...string) {
	for _, e := range entries {
		name, content, isFile := strings.Cut(e, "=")
		must(t, os.MkdirAll(filepath.Dir(dir+"/"+name), 0o755))
		if isFile {
			must(t, os.WriteFile(dir+"/"+name, []byte(content), 0o644))
		}
	}
}

var ctx = context.Background()

// kernel is the real lisafs client. It keeps handles until forget, as gVisor's
// cache does.
type kernel struct {
	t      tester
	client *lisafs.Client
	root   lisafs.ClientFD
	share  *share
	held   []lisafs.FDID
	stop   func()

	mu       sync.Mutex
	refusals []string
}

func openPath(t tester, name string) int {
	fd, err := unix.Open(name, unix.O_PATH|unix.O_CLOEXEC, 0)
	must(t, err)
	t.Cleanup(func() { unix.Close(fd) })
	return fd
}

func newServer(t tester, limit int64, full func(string)) *Server {
	return New(Config{ProcSelfFD: openPath(t, "/proc/self/fd"), ProcSelfPath: "/proc/self/fd/", MaxWatches: 100, Quotas: map[string]int64{"disk": limit}, Full: full})
}

func (s site) folders(t tester) Folders {
	base, err := os.OpenFile(s.upper+"/../"+layer.BaseFile, os.O_RDWR|os.O_CREATE, 0o600)
	must(t, err)
	t.Cleanup(func() { base.Close() })
	return Folders{Source: openPath(t, s.source), Upper: openPath(t, s.upper), Work: openPath(t, s.work), Base: base}
}

// judged gives the server a judge of the site, if the settings are those of hiding.
func (s site) judged(t tester, server *Server, settings Share) Share {
	if settings.Judged == "" {
		return settings
	}
	rules := hide.Rules{
		Workspace: path.Join(s.source, settings.Judged),
		Hide:      []string{".env", "*.pem", "config/secret", "vault", "source/inner"}, Show: []string{"public.pem", "state/**"},
	}
	var err error
	server.judge, err = judge.Open(rules, judge.Root{Path: s.source})
	must(t, err)
	t.Cleanup(server.judge.Close)
	server.judge.Class(s.source, unix.S_IFDIR) // waits for its search, whose descriptors a test would count
	settings.Judged = s.source
	return settings
}

func (s site) serve(t tester, settings Share) *kernel {
	return s.serveOn(t, newServer(t, 1<<30, nil), settings)
}

func (s site) serveOn(t tester, server *Server, settings Share) *kernel {
	k := &kernel{t: t}
	settings.Quota, settings.UID, settings.GID = "disk", 1000, 1000
	impl, opts, err := server.Lisafs(s.judged(t, server, settings), s.folders(t), func(why Reason, path string) {
		k.mu.Lock()
		defer k.mu.Unlock()
		k.refusals = append(k.refusals, map[Reason]string{Hidden: "hidden ", Protected: "protected "}[why]+path)
	})
	must(t, err)
	ours, theirs, err := unet.SocketPair(false)
	must(t, err)
	protocol := lisafs.NewServer()
	conn, err := protocol.CreateConnection(theirs, "/", opts, impl)
	must(t, err)
	protocol.StartConnection(conn)
	client, root, _, err := lisafs.NewClient(ours)
	must(t, err)
	must(t, client.StartChannels())
	k.client, k.root, k.share = client, client.NewFD(root.ControlFD), impl.(*share)
	k.stop = sync.OnceFunc(func() {
		client.Close()
		protocol.Wait()
	})
	t.Cleanup(k.stop)
	return k
}

func (k *kernel) refused() string {
	k.mu.Lock()
	defer k.mu.Unlock()
	return strings.Join(k.refusals, ", ")
}

func (k *kernel) keep(id lisafs.FDID) *lisafs.ClientFD {
	k.held = append(k.held, id)
	return new(k.client.NewFD(id))
}

func (k *kernel) forget() {
	for _, id := range k.held {
		k.client.CloseFD(ctx, id, false)
	}
	k.held = nil
	must(k.t, k.client.FlushCloses(ctx))
}

func (k *kernel) walk(name string) (*lisafs.ClientFD, error) {
	at := &k.root
	for part := range strings.SplitSeq(name, "/") {
		if part == "" || part == "." {
			continue
		}
		inode, err := at.Walk(ctx, part)
		if err != nil {
			return nil, err
		}
		at = k.keep(inode.ControlFD)
	}
	return at, nil
}

func (k *kernel) at(name string) *lisafs.ClientFD {
	k.t.Helper()
	fd, err := k.walk(name)
	must(k.t, err)
	return fd
}

// in calls do with the folder of name and its last part.
func (k *kernel) in(name string, do func(dir *lisafs.ClientFD, base string) error) error {
	dir, err := k.walk(path.Dir(name))
	if err != nil {
		return err
	}
	return do(dir, path.Base(name))
}

func (k *kernel) made(inode lisafs.Inode, err error) error {
	if err == nil {
		k.keep(inode.ControlFD)
	}
	return err
}

func (k *kernel) stat(name string) (st lisafs.Statx) {
	k.t.Helper()
	must(k.t, k.at(name).StatTo(ctx, &st))
	return st
}

func (k *kernel) open(name string, flags uint32) (*lisafs.ClientFD, error) {
	fd, err := k.walk(name)
	if err != nil {
		return nil, err
	}
	id, donated, err := fd.OpenAt(ctx, flags)
	if err != nil {
		return nil, err
	} else if donated >= 0 {
		k.t.Fatalf("opening %s gave the kernel a host descriptor", name)
	}
	return k.keep(id), nil
}

func (k *kernel) create(name string, mode linux.FileMode) (file *lisafs.ClientFD, err error) {
	err = k.in(name, func(dir *lisafs.ClientFD, base string) error {
		inode, id, donated, err := dir.OpenCreateAt(ctx, base, unix.O_RDWR, mode, 1000, 1000)
		if k.made(inode, err) == nil {
			equal(k.t, donated, -1)
			file = k.keep(id)
		}
		return err
	})
	return file, err
}

// write is a shell's ">".
func (k *kernel) write(name, content string) error {
	file, err := k.open(name, unix.O_WRONLY|unix.O_TRUNC)
	if errors.Is(err, unix.ENOENT) {
		file, err = k.create(name, 0o644)
	}
	if err != nil {
		return err
	}
	return failure(file.Write(ctx, []byte(content), 0))
}

func (k *kernel) content(file *lisafs.ClientFD) string {
	k.t.Helper()
	buf := make([]byte, 32<<10)
	n, err := file.Read(ctx, buf, 0)
	if err != nil && !errors.Is(err, io.EOF) {
		k.t.Fatalf("read: %v", err)
	}
	return string(buf[:n])
}

func (k *kernel) read(name string) string {
	k.t.Helper()
	file, err := k.open(name, unix.O_RDONLY)
	must(k.t, err)
	return k.content(file)
}

func (k *kernel) entries(name string) []lisafs.Dirent64 {
	k.t.Helper()
	dir, err := k.open(name, unix.O_RDONLY)
	must(k.t, err)
	var all []lisafs.Dirent64
	for count := int32(-4096); ; count = 4096 {
		some, err := dir.Getdents64(ctx, count)
		must(k.t, err)
		if len(some) == 0 {
			slices.SortFunc(all, func(a, b lisafs.Dirent64) int { return strings.Compare(string(a.Name), string(b.Name)) })
			return all
		}
		all = append(all, some...)
	}
}

func (k *kernel) list(name string) string {
	k.t.Helper()
	var names []string
	for _, e := range k.entries(name) {
		names = append(names, string(e.Name))
	}
	return strings.Join(names, " ")
}

func (k *kernel) mkdir(name string) error {
	return k.in(name, func(dir *lisafs.ClientFD, base string) error {
		return k.made(dir.MkdirAt(ctx, base, 0o755, 1000, 1000))
	})
}

func (k *kernel) symlink(target, name string) error {
	return k.in(name, func(dir *lisafs.ClientFD, base string) error {
		return k.made(dir.SymlinkAt(ctx, base, target, 1000, 1000))
	})
}

func (k *kernel) link(existing, name string) error {
	file, err := k.walk(existing)
	if err != nil {
		return err
	}
	return k.in(name, func(dir *lisafs.ClientFD, base string) error { return k.made(dir.LinkAt(ctx, file.ID(), base)) })
}

func (k *kernel) remove(name string, flags uint32) error {
	return k.in(name, func(dir *lisafs.ClientFD, base string) error { return dir.UnlinkAt(ctx, base, flags) })
}

func (k *kernel) rename(from, to string, flags uint32) error {
	return k.in(from, func(dir *lisafs.ClientFD, base string) error {
		return k.in(to, func(newDir *lisafs.ClientFD, newBase string) error {
			return dir.RenameAt(ctx, base, newDir.ID(), newBase, flags)
		})
	})
}

func (k *kernel) set(name string, change linux.Statx) error {
	fd, err := k.walk(name)
	if err != nil {
		return err
	}
	_, failed, err := fd.SetStat(ctx, &change)
	return errors.Join(err, failed)
}

func (k *kernel) chmod(name string, mode uint16) error {
	return k.set(name, linux.Statx{Mask: unix.STATX_MODE, Mode: mode})
}

func (k *kernel) truncate(name string, size uint64) error {
	return k.set(name, linux.Statx{Mask: unix.STATX_SIZE, Size: size})
}

func (k *kernel) touch(name string, seconds int64) error {
	return k.set(name, linux.Statx{Mask: unix.STATX_MTIME, Mtime: linux.StatxTimestamp{Sec: seconds}})
}

// dump describes a tree in the same words as dumpHost.
func (k *kernel) dump(dir string) string {
	var out string
	for _, e := range k.entries(dir) {
		name := subpath.Join(dir, string(e.Name))
		st := k.stat(name)
		equal(k.t, uint64(e.Ino), st.Ino)
		equal(k.t, uint16(e.Type), st.Mode>>direntKindShift)
		out += fmt.Sprintf("%s %o ", name, st.Mode)
		switch st.Mode & unix.S_IFMT {
		case unix.S_IFDIR:
			out += "\n" + k.dump(name)
		case unix.S_IFLNK:
			target, err := k.at(name).ReadLinkAt(ctx)
			must(k.t, err)
			out += target + "\n"
		default:
			out += fmt.Sprintf("%d %q\n", st.Nlink, k.read(name))
		}
	}
	return out
}

func dumpHost(t tester, root, dir string) string {
	entries, err := os.ReadDir(root + "/" + dir)
	must(t, err)
	var out string
	for _, e := range entries {
		name := subpath.Join(dir, e.Name())
		var st unix.Stat_t
		must(t, unix.Lstat(root+"/"+name, &st))
		out += fmt.Sprintf("%s %o ", name, st.Mode)
		switch st.Mode & unix.S_IFMT {
		case unix.S_IFDIR:
			out += "\n" + dumpHost(t, root, name)
		case unix.S_IFLNK:
			target, err := os.Readlink(root + "/" + name)
			must(t, err)
			out += target + "\n"
		case unix.S_IFREG:
			content, err := os.ReadFile(root + "/" + name)
			must(t, err)
			out += fmt.Sprintf("%d %q\n", st.Nlink, content)
		}
	}
	return out
}

func eachMode(t *testing.T, test func(t *testing.T, mode Mode), modes ...Mode) {
	for _, mode := range modes {
		t.Run(string(mode), func(t *testing.T) { test(t, mode) })
	}
}
