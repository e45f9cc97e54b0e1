//go:build integration

package snapshot_test

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/store/snapshot"
	"github.com/glassroom-sandbox/glassroom/internal/supervisor"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/gatewaytest"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
	"github.com/glassroom-sandbox/glassroom/policy"
)

func TestProcessesLiveOnThroughGenerations(t *testing.T) {
	shared := t.TempDir()
	must(t, errors.Join(os.Chmod(shared, 0o755), os.WriteFile(shared+"/note", []byte("one two"), 0o644)))
	port := gatewaytest.ServeTCP(t, func(conn *net.TCPConn) { _, _ = io.WriteString(conn, "host") })
	h := newHost(t, fmt.Sprintf("filesystem: {read: [%s]}\nnetwork: {forward: [%d]}", shared, port))
	b := h.startKeeper()
	b.py(`count = 0
note = open("`+shared+`/note", "rb", 0); note.read(4)
gone = open("/home/user/gone", "w+"); os.unlink(gone.name)
child = subprocess.Popen(["cat"], stdin=-1, stdout=-1, bufsize=0)
server = socket.create_server(("127.0.0.1", 0)); near = socket.create_connection(server.getsockname()); far = server.accept()[0]`, "")
	for generation := 1; generation <= 3; generation++ {
		b.sh("echo x | tee -a /home/user/log /etc/log /tmp/log", "x")
		b.py(`count += 1; gone.write("g"); gone.flush(); near.send(b"n")`, "")
		b.checkDaemon()
		dir := b.save()
		b.py("count += 100; print(count)", strconv.Itoa(100+generation)) // the original runs on
		b.finish().find(t, audit.Snapshot, "", b.ID())

		if b = h.start(dir); !b.Resumed() {
			t.Fatal("only the files came back:", h.notices)
		}
		b.checkDaemon()
		b.py("print(count)", strconv.Itoa(generation))
		b.py(`gone.seek(0); child.stdin.write(b"c"); print(gone.read(), far.recv(9), child.stdout.read(1), note.read(1))`,
			fmt.Sprintf("%s b'n' b'c' b'%c'", strings.Repeat("g", generation), "two"[generation-1]))
		b.py(fmt.Sprintf(`print(socket.create_connection(("127.0.0.1", %d)).recv(9))`, port), "b'host'")
		b.sh("cat /home/user/log /etc/log /tmp/log | wc -l", strconv.Itoa(3*generation))
	}
	if len(h.notices) > 0 {
		t.Errorf("said %q", h.notices)
	}
}

func TestMemoryLoadsInTheBackground(t *testing.T) {
	h := newHost(t, "")
	b := h.startKeeper()
	const sums = `print(zlib.crc32(held), zlib.crc32(open("/big", "rb").read()))`
	want := b.eval(`import zlib; held = os.urandom(1 << 20) * 96; open("/big", "wb").write(held[7:32 << 20]); ` + sums)
	if len(strings.Fields(want)) != 2 {
		t.Fatal(want)
	}
	for range 2 { // the second snapshot is taken, and the first removed, while pages still load
		dir := b.save()
		b.Kill("saved")
		b = h.start(dir)
		must(t, os.RemoveAll(dir))
	}
	b.py(sums, want)
}

func TestAsAnOrdinaryUser(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("the other tests run as one")
	}
	dir, err := os.MkdirTemp("", "snapshot")
	must(t, err)
	defer os.RemoveAll(dir)
	self, err := os.ReadFile("/proc/self/exe")
	must(t, errors.Join(err, os.Chmod(dir, 0o777), os.WriteFile(dir+"/test", self, 0o755)))
	tests := []string{
		"ProcessesLiveOnThroughGenerations", "MemoryLoadsInTheBackground", "VolumesAreSharedLiveUnderOneQuota",
		"EncryptedSnapshotsShowNothingAndNoticeChanges",
	}
	cmd := exec.Command(dir+"/test", "-test.v", "-test.run=^Test("+strings.Join(tests, "|")+")$")
	cmd.Dir, cmd.Env = dir, []string{"TMPDIR=" + dir}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 54321, Gid: 54321}}
	if out, err := cmd.CombinedOutput(); err != nil || bytes.Count(out, []byte("--- PASS")) != len(tests) {
		t.Fatalf("%v: %s", err, out)
	}
}

func TestABusySandboxIsSavedAtAnyMoment(t *testing.T) {
	h := newHost(t, "network: {allow: [api.test]}")
	b := h.startKeeper()
	b.py(busy, "")
	b.py("settle()", "[] []")
	for range 4 {
		dir := b.save()
		b.py("settle()", "[] []")
		b.Kill("saved")
		b = h.start(dir)
		b.py("settle()", "[] []")
	}
}

func TestAWaitForAFIFOOutlastsASaveButNotASignal(t *testing.T) {
	h := newHost(t, "")
	b := h.startKeeper()
	// Python's own open would try again.
	b.py(`import ctypes, signal
libc, opened = ctypes.CDLL(None), []; os.mkfifo("/tmp/fifo")
signal.signal(signal.SIGALRM, lambda *_: None); signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
print(libc.open(b"/tmp/fifo", os.O_RDONLY)); signal.setitimer(signal.ITIMER_REAL, 0)
waiter = threading.Thread(target=lambda: opened.append(libc.open(b"/tmp/fifo", os.O_RDONLY))); waiter.start(); time.sleep(0.1)`, "-1")
	for _, b := range []*box{h.start(b.save()), b} {
		b.py("both = os.open('/tmp/fifo', os.O_RDWR); waiter.join(); print(opened[0] >= 0)", "True")
	}
}

func TestForksDiverge(t *testing.T) {
	h := newHost(t, "")
	parent := h.startKeeper()
	parent.py(`seen = ["parent"]; urandom = open("/dev/urandom", "rb", 0); urandom.read(1); os.urandom(1)`, "")
	dir := parent.save()
	all := []*box{parent, h.start(dir), h.start(dir)}
	distinct := map[string]bool{}
	for i, b := range all {
		b.py(fmt.Sprintf(`seen.append(%d); open("/home/user/%[1]d", "w").close()`, i), "")
		for value := range strings.FieldsSeq(b.ID() + " " + b.eval("print(os.urandom(16).hex(), urandom.read(16).hex())")) {
			distinct[value] = true
		}
	}
	if len(distinct) != 3*len(all) {
		t.Errorf("ids and random bytes repeat: %v", distinct)
	}
	for i, b := range all {
		b.py("print(seen)", fmt.Sprintf("['parent', %d]", i))
		b.sh("ls /home/user", strconv.Itoa(i))
	}
}

func TestSavedTrustAddressesAndPlaceholdersStillWork(t *testing.T) {
	const first, second = "first-real-value-5d41402abc", "second-real-value-7c211433f0"
	h := newHost(t, "guard: {decoys: true}\nnetwork: {allow: [other.test, api.test]}\nsecrets: {TOKEN: {from: 'env:TOKEN', hosts: [api.test]}}")
	h.config.Environ = append(h.config.Environ, "TOKEN="+first)
	b := h.startKeeper()
	b.py(`trust = ssl.create_default_context()
socket.gethostbyname("other.test"); address = socket.gethostbyname("api.test")
def connect(): return trust.wrap_socket(socket.create_connection((address, 443), 30), server_hostname="api.test")
def get(variable, tls=None):
    tls = tls or connect()
    tls.sendall(f"GET / HTTP/1.1\r\nHost: api.test\r\nKey: {os.environ[variable]}\r\n\r\n".encode())
    print(tls.recv(9999).split()[1].decode())
def wait():
    try: idle.recv(1)
    except OSError: pass
held, idle = connect(), connect(); waiter = threading.Thread(target=wait); waiter.start()
get("TOKEN")`, "200")
	placeholder := b.run("printenv", "TOKEN")
	dir := b.save()
	b.py(`get("TOKEN", held)`, "200") // the original keeps its connections
	b.finish()

	key := keyOf(h)
	saved, err := snapshot.Open(dir, key)
	must(t, err)
	for _, name := range []string{snapshot.ManifestName, snapshot.FilesName, "state", "pages.index", "pages"} {
		data, err := os.ReadFile(filepath.Join(dir, name))
		must(t, err)
		for _, secret := range [][]byte{[]byte(first), key, key.Authority(saved.Lineage)} {
			if bytes.Contains(data, secret) || bytes.Contains(data, []byte(base64.RawStdEncoding.EncodeToString(secret))) {
				t.Errorf("%s holds a secret or a key", name)
			}
		}
		if name == "pages" && !bytes.Contains(data, []byte(placeholder)) {
			t.Error("the search is blind: it misses the placeholder")
		}
	}

	h.config.Environ = append(h.config.Environ, "TOKEN="+second)
	b = h.start(dir)
	b.py("waiter.join(20); print(waiter.is_alive())", "False") // a connection of the old gateway fails, and does not hang
	b.py(`get("TOKEN"); get("PROD_DEPLOY_TOKEN")`, "200\n403")
	b.sh(`python3 -c "import os, urllib.request as r; print(r.urlopen(r.Request('https://api.test', headers={'Key': os.environ['TOKEN']})).status)"`, "200")
	var keys []string
	for _, request := range h.origin.Seen() {
		keys = append(keys, request.Header.Get("Key"))
	}
	if !slices.Equal(keys, []string{first, first, second, second}) {
		t.Errorf("the origin got %q", keys)
	}
	b.finish().find(t, audit.SecretUse, audit.Allowed, "api.test")

	// A saved address is worth nothing once the policy drops its name.
	h.config.Policy.Network.Allow, h.config.Policy.Secrets = h.config.Policy.Network.Allow[:1], nil
	b = h.start(dir)
	if got := b.eval(`get("TOKEN")`); got == "200" || len(h.origin.Seen()) != len(keys) {
		t.Errorf("the request got %s, and the origin has seen %d", got, len(h.origin.Seen()))
	}

	if other := h.start("").run("cat", "/etc/glassroom/ca.pem"); other == b.run("cat", "/etc/glassroom/ca.pem") {
		t.Error("an unrelated sandbox has the same CA")
	}
}

func keyOf(h *host) snapshot.Key {
	st, err := store.Open(h.config.StateDir)
	must(h.t, err)
	key, err := snapshot.LoadKey(st)
	must(h.t, err)
	return key
}

func TestRestoredTasksAreWatchedFromTheirFirstCall(t *testing.T) {
	h := newHost(t, "commands: {deny: [/usr/bin/id]}")
	parent := h.startKeeper()
	// The thread is busy when it is saved, and numbers the folders that it makes.
	parent.py(`os.mkdir("/tmp/made"); made, going = 0, True
def make():
    global made
    while going:
        os.mkdir(f"/tmp/made/{made}"); made += 1; time.sleep(0.002)
maker = threading.Thread(target=make); maker.start()
child = subprocess.Popen(["sleep", "999"]); print(os.getpriority(0, 0) < 99)`, "True")
	dir := parent.save()
	parent.py("going = False; maker.join()", "")
	parentRecord := parent.finish()

	h.config.Policy.Syscalls.Deny = []string{"getpriority"}
	b := h.start(dir)
	made, err := strconv.Atoi(b.eval("more = made + 20\nwhile made < more: time.sleep(0.01)\ngoing = False; maker.join(); print(made)"))
	must(t, err)
	b.py("os.getpriority(0, 0)", "PermissionError [Errno 1] Operation not permitted")
	b.py(`subprocess.run("/usr/bin/id")`, "PermissionError [Errno 13] Permission denied: '/usr/bin/id'")
	b.py(`child.kill(); print(child.wait(), subprocess.run("true").returncode)`, "-9 0")
	events := b.finish()
	if e := events.find(t, audit.Snapshot, "", parent.ID()); e.Op != "restore" {
		t.Errorf("the restore is recorded as %+v", e)
	}
	events.find(t, audit.Syscall, audit.Blocked, "getpriority")
	events.find(t, audit.ProcessExec, audit.Blocked, "/usr/bin/id")
	events.find(t, audit.ProcessExec, audit.Allowed, "/true")
	events.find(t, audit.ProcessExit, "", "/sleep")

	// Each folder is in the new record, from the first that the old one has after its snapshot.
	numbers := func(r record) (found []int) {
		for _, e := range r {
			if name, ok := strings.CutPrefix(e.Target, "/tmp/made/"); ok {
				n, _ := strconv.Atoi(name)
				found = append(found, n)
			}
		}
		return found
	}
	before := numbers(parentRecord[:slices.IndexFunc(parentRecord, func(e audit.Event) bool { return e.Kind == audit.Snapshot })])
	after := numbers(events)
	if len(after) == 0 || after[0] > len(before) || after[0]+len(after) != made {
		t.Errorf("of %d folders, %d were recorded before the snapshot, and after it %v", made, len(before), after)
	}
}

func TestFilesOutliveMemory(t *testing.T) {
	h := newHost(t, "filesystem: {files: {~/.rc: given}}")
	b := h.startKeeper()
	b.sh("cd /home/user; echo mine > .rc; echo kept > a; ln a b; ln -s a c; chown user a; chmod 640 a; rm /usr/bin/yes", "")
	dir := b.save()

	archive, err := os.Open(filepath.Join(dir, snapshot.FilesName))
	must(t, err)
	defer archive.Close()
	for entries := tar.NewReader(archive); ; {
		header, err := entries.Next()
		must(t, err)
		if header.Name == "./home/user/.rc" {
			if text, _ := io.ReadAll(entries); string(text) != "mine\n" {
				t.Fatalf("the archive has %q", text)
			}
			break
		}
	}

	check := func(from, why string) {
		t.Helper()
		b := h.start(from)
		if conn, err := b.Dial(t.Context(), 8000); b.Resumed() || err == nil {
			t.Fatal("the processes came back", conn)
		}
		b.checkDaemon()
		b.sh("cd /home/user; cat .rc c; stat -c '%U %a %h' a; test ! -e /usr/bin/yes", "mine\nkept\nuser 640 2")
		if e := b.finish().find(t, audit.Snapshot, "", ""); e.Op != "restore-files" || !strings.Contains(e.Reason, why) ||
			!slices.ContainsFunc(h.notices, func(text string) bool { return strings.Contains(text, why) }) {
			t.Errorf("recorded %+v, and said %q", e, h.notices)
		}
	}
	check(rewrite(h, dir, func(m *snapshot.Manifest, _ []byte) { m.Program = "sha256:older" }), "another build")
	h.config.FilesOnly = true
	check(dir, "only its files")
	h.config.FilesOnly, h.config.Policy.Filesystem.NoExec = false, true
	check(dir, "have changed")
}

func TestMemoryIsNotRestoredOverAChangedLibrary(t *testing.T) {
	shared := t.TempDir()
	write := func(name, text string) { must(t, os.WriteFile(shared+"/"+name, []byte(text), 0o644)) }
	must(t, os.Chmod(shared, 0o755))
	write("library", "old")
	write("other", "old")
	h := newHost(t, fmt.Sprintf("filesystem: {read: [%s]}", shared))
	b := h.startKeeper()
	b.sh("echo own | tee /tmp/own /etc/own", "own")
	b.py(`import mmap; maps = [mmap.mmap(os.open(name, 0), 3, prot=1) for name in ("`+shared+`/library", "/tmp/own", "/etc/own")]`, "")
	dir := b.save()
	saved, err := snapshot.Open(dir, keyOf(h))
	must(t, err)
	if !slices.ContainsFunc(saved.Mapped, func(m wall.Mapped) bool { return strings.Contains(m.Path, "libc.so") }) {
		t.Errorf("the root's libraries are not among %v", saved.Mapped)
	}
	write("other", "newer")
	h.start(dir).py("print(*(m[:] for m in maps))", "b'old' b'own' b'own'")
	write("library", "new")
	if h.start(dir).Resumed() || !strings.Contains(fmt.Sprint(h.notices), "/library, which one of them uses, has changed") {
		t.Errorf("resumed, or said %q", h.notices)
	}
}

// rewrite copies a snapshot with a change, under the host's own key.
func rewrite(h *host, dir string, change func(m *snapshot.Manifest, memory []byte)) string {
	t, to := h.t, h.t.TempDir()
	saved, err := snapshot.Open(dir, keyOf(h))
	must(t, err)
	draft, err := snapshot.Create(to, snapshot.MaxPart, snapshot.MaxPart)
	must(t, err)
	defer draft.Close()
	parts := map[string]io.Writer{snapshot.FilesName: draft.Files}
	for i, name := range snapshot.MemoryNames() {
		parts[name] = draft.Memory[i]
	}
	for name, part := range parts {
		data, err := os.ReadFile(filepath.Join(dir, name))
		must(t, err)
		if name == "state" {
			change(&saved.Manifest, data)
		}
		_, err = part.Write(data)
		must(t, err)
	}
	must(t, draft.Commit(&saved.Manifest, keyOf(h)))
	return to
}

func TestDamagedMemoryFailsTheStart(t *testing.T) {
	h := newHost(t, "")
	dir := h.start("").save()
	for _, from := range []int{0, 20_000} {
		_, err := h.try(rewrite(h, dir,
			func(_ *snapshot.Manifest, memory []byte) { copy(memory[from:], bytes.Repeat([]byte{0x7f}, 50_000)) }))
		if refused(t, err, "restoring the snapshot"); !errors.Is(err, snapshot.ErrMemory) {
			t.Errorf("%v does not say that the files may still serve", err)
		}
	}
	h.start(rewrite(h, dir, func(*snapshot.Manifest, []byte) {})).checkDaemon()
}

// writesIn reports whether this process has written to a file in a folder and has it open. A draft's files have no names.
func writesIn(folder string) bool {
	descriptors, _ := filepath.Glob("/proc/self/fd/*")
	return slices.ContainsFunc(descriptors, func(link string) bool {
		target, _ := os.Readlink(link)
		info, err := os.Stat(link)
		return strings.HasPrefix(target, folder+"/") && err == nil && info.Mode().IsRegular() && info.Size() > 0
	})
}

// snapshotCutShort lets a snapshot's deadline pass once it has written something. One that finishes all the same is taken again.
func snapshotCutShort(t *testing.T, b *box, parent string) (err error) {
	for tries := 0; err == nil && tries < 20; tries++ {
		must(t, os.RemoveAll(parent+"/cut"))
		ctx, cancel := context.WithCancelCause(t.Context())
		go func() {
			for ; ctx.Err() == nil; time.Sleep(time.Millisecond) {
				if writesIn(parent) {
					cancel(context.DeadlineExceeded)
				}
			}
		}()
		err = b.Snapshot(ctx, parent+"/cut")
		cancel(nil)
	}
	return err
}

func TestAFailedSnapshotLeavesNothingAndTheSandboxRunsOn(t *testing.T) {
	h := newHost(t, "limits: {disk: 8MiB}")
	b := h.startKeeper()
	b.py("count = 7", "")
	parent := t.TempDir()
	b.sh("truncate -s 400M /sparse", "")
	refused(t, b.Snapshot(t.Context(), parent+"/big"), "files.tar would be over")
	b.sh("rm /sparse", "")
	late, cancel := context.WithTimeout(t.Context(), 0)
	defer cancel()
	refused(t, b.Snapshot(late, parent+"/late"), "deadline exceeded")
	refused(t, snapshotCutShort(t, b, parent), "deadline exceeded")
	if left, err := os.ReadDir(parent); len(left) > 0 || err != nil {
		t.Errorf("left %v, %v", left, err)
	}
	b.py("print(count)", "7")
	dir := b.save()
	refused(t, b.Snapshot(t.Context(), dir), "in use")
	h.start(dir).py("print(count)", "7")
	b.finish()
	refused(t, b.Snapshot(t.Context(), parent+"/ended"), "has ended")
}

func TestAnAttachedCommandIsHungUpOnInTheRestoreAlone(t *testing.T) {
	h := newHost(t, "")
	b := h.start("")
	out, in := io.Pipe()
	cmd := supervisor.Command{Command: control.Command{Args: []string{"sh", "-c", "echo $$ > /pid; exec yes"}},
		Streams: control.Streams{Stdout: in}}
	cmd.Connect(false, true, nil)
	_, err := b.Exec(t.Context(), cmd)
	must(t, err)
	defer out.Close()
	read := func() {
		_, err := io.CopyN(io.Discard, out, 2<<20)
		must(t, err)
	}
	read()
	restored := h.start(b.save())
	read()
	restored.sh("timeout 30 sh -c 'while kill -0 $(cat /pid) 2>/dev/null; do sleep 0.02; done'", "")
}

func TestOtherSandboxesAreRefusedWithTheCause(t *testing.T) {
	h := newHost(t, "")
	dir, plain := h.start("").save(), h.config
	for why, change := range map[string]func(*supervisor.Config){
		"root: ephemeral": func(c *supervisor.Config) { c.Policy.Filesystem.Root = policy.Default(policy.Standard).Filesystem.Root },
		"workspace.mode": func(c *supervisor.Config) {
			c.Policy.Workspace.Mode, c.Policy.Workspace.Path = policy.WorkspaceReview, t.TempDir()
		},
		"writable folder": func(c *supervisor.Config) { c.Policy.Filesystem.Write = []string{t.TempDir()} },
		"server's":        func(c *supervisor.Config) { c.Daemon = false },
		"isolation: gvisor": func(c *supervisor.Config) {
			c.Daemon, c.Policy = false, policy.Default(policy.Standard)
			c.Policy.Isolation = policy.Container
		},
	} {
		h.config = plain
		h.config.Policy = plain.Policy.Clone()
		change(&h.config)
		_, restoring := h.try(dir)
		for _, err := range []error{restoring, h.start("").Snapshot(t.Context(), t.TempDir())} {
			if refused(t, err, why); !errors.Is(err, errors.ErrUnsupported) {
				t.Errorf("%v is not ErrUnsupported", err)
			}
		}
	}
}
