package conformance

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/wasm"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// These are the parts of the suite that apply to a module, which has no shell.

const (
	missing  = "no such file or directory"
	denied   = "permission denied"
	readOnly = "read-only file system"
)

var wasmAttempt struct {
	sync.Once
	module, cache string
}

// eachWasm runs a test as each user. The attempt module is built and compiled only once.
func eachWasm(t *testing.T, test func(*host)) {
	t.Parallel()
	a := &wasmAttempt
	a.Do(func() {
		dir := filepath.Dir(sandboxtest.Binary(t)) + "-wasm"
		build := exec.Command("go", "build", "-ldflags=-s", "-o", dir+"/attempt.wasm", "../wasm/attempt")
		build.Env = append(os.Environ(), "GOOS=wasip1", "GOARCH=wasm")
		if output, err := build.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, output)
		}
		a.module = dir + "/attempt.wasm"
		h := sandboxtest.New(t, "wasm", false)
		startModule(h, nil).Wait().OK()
		h.Must(os.CopyFS(dir+"/cache", os.DirFS(filepath.Join(h.State, wasm.CacheFolder))))
		a.cache = dir + "/cache"
	})
	if a.cache == "" {
		t.Fatal("the attempt module did not build or run")
	}
	sandboxtest.EachUser(t, "wasm", func(h *host) {
		h.Must(os.CopyFS(filepath.Join(h.State, wasm.CacheFolder), os.DirFS(a.cache)))
		h.Own(h.State)
		test(h)
	})
}

func moduleCommand(h *host, flags []string, steps ...string) *exec.Cmd {
	return h.CLI(slices.Concat([]string{"run", "--ro", wasmAttempt.module}, flags, []string{"--", wasmAttempt.module}, steps)...)
}

func startModule(h *host, flags []string, steps ...string) *sandboxtest.Job {
	return h.Start(moduleCommand(h, flags, steps...))
}

// expect runs steps, each of which is followed by what it must print.
func expect(h *host, flags []string, pairs ...string) {
	h.T.Helper()
	var steps []string
	for pair := range slices.Chunk(pairs, 2) {
		steps = append(steps, pair[0])
	}
	result := startModule(h, flags, steps...).Wait().OK()
	lines := strings.Split(strings.TrimSuffix(result.Stdout, "\n"), "\n")
	if len(lines) != len(steps) {
		h.T.Fatal(result)
	}
	for i, line := range lines {
		if line != pairs[2*i+1] {
			h.T.Errorf("%s: got %q, want %q", steps[i], line, pairs[2*i+1])
		}
	}
}

func TestWasmArgumentsStreamsAndStatus(t *testing.T) {
	eachWasm(t, func(h *host) {
		args := []string{"", "two words", "-q", "é\x1b\n\xff", strings.Repeat("long", 10_000)}
		startModule(h, nil, append([]string{"echo"}, args...)...).Wait().OK().Prints(strings.Join(args, "|"))

		input := strings.Repeat("\x00\xffinput\r\n", 300_000)
		cmd := moduleCommand(h, nil, "cat", "exit 42")
		cmd.Stdin = strings.NewReader(input)
		h.Start(cmd).Wait().Exits(42).Prints(input + "ok")

		h.Env = append(h.Env, "CALLERS=value", "PASSED=value")
		seen := strings.Fields(startModule(h, []string{"-e", "PASSED"}, "env CALLERS", "env PASSED", "now", "random").Wait().OK().Stdout)
		now, _ := strconv.ParseInt(seen[2], 10, 64)
		if seen[0] != "[]" || seen[1] != "[value]" || time.Since(time.Unix(now, 0)).Abs() > time.Hour {
			h.T.Errorf("the module saw %q", seen)
		}
		startModule(h, nil, "random").Wait().OK().Omits(seen[3])

		// A reader that has gone ends it, as SIGPIPE would.
		reader, writer, err := os.Pipe()
		h.Must(err)
		reader.Close()
		defer writer.Close()
		cmd = moduleCommand(h, nil, "yes 100000")
		cmd.Stdout = writer
		h.Start(cmd).Wait().Exits(128 + int(syscall.SIGPIPE))
	})
}

func TestWasmOnlyGrantedFilesExist(t *testing.T) {
	eachWasm(t, func(h *host) {
		secret, data, out := h.Write(h.Home+"/.ssh/id_ed25519", "key"), filepath.Dir(h.Write(h.Dir+"/data/file", "data")), h.Mkdir(h.Dir+"/out")
		h.Write("sub/file", "own")
		h.Write(".env", "hidden")
		h.Write(".env.example", "shown")
		h.Must(syscall.Mkfifo(out+"/fifo", 0o666))
		for link, to := range map[string]string{
			"to-secret": secret, "up": "..", "to-data": data, "to-env": ".env", "loop": "loop", "to-tmp": "/tmp",
			"inner": "sub", "absolute": h.Path("sub/file"), "sub/back": "../sub/file",
		} {
			h.Must(os.Symlink(to, h.Path(link)))
		}
		expect(h, []string{"--ro", data, "--rw", out, h.Policy("filesystem: {files: {/etc/made: made}}")},
			"read "+secret, missing, "read /etc/passwd", missing, "list /proc", missing, "list "+h.State, missing,
			"read /etc/made", "made", "read "+data+"/file", "data",
			"write "+data+"/file x", readOnly, "write /new x", readOnly, "write "+out+"/new x", "ok", "write /tmp/new x", "ok", "write "+h.Home+"/new x", "ok",
			"read .env", denied, "read to-env", denied, "link .env alias", denied, "rename .env alias", denied, "read .env.example", "shown",
			"read to-secret", missing, "write to-secret x", missing, "read up/new", missing, "read to-data/file", missing, "write to-tmp/x x", missing,
			"symlink ../new made", "ok", "read made", missing, "read loop", "too many symbolic links",
			"read inner/file", "own", "read absolute", "own", "read inner/back", "own",
			"read "+out+"/fifo", denied, "write /dev/compiled/code x", missing)
		if h.Read(secret) != "key" || h.Read(out+"/new") != "x" || h.Exists(h.Home+"/new") {
			h.T.Error("the host's files are not as they should be")
		}
		h.Recorded(audit.FileRead, audit.Blocked, secret)
		h.Recorded(audit.FileRead, audit.Blocked, h.Path(".env"))
		h.Recorded(audit.FileWrite, audit.Blocked, data+"/file")
		h.Glassroom("why").OK().Says("root is always read-only", "show:", "no link leads out").Omits("ephemeral")
	})
}

func TestWasmReviewAndRecord(t *testing.T) {
	eachWasm(t, func(h *host) {
		h.Write("kept", "old")
		h.Write("gone/file", "old")
		expect(h, nil, "read kept", "old", "write kept new", "ok", "remove gone", "ok", "mkdir a/b", "ok", "write a/b/own.key mine", "ok",
			"rename a c", "ok", "read c/b/own.key", "mine", "write draft text", "ok", "rename draft final", "ok", "list .", "c final kept", "read absent", missing)
		if h.Read("kept") != "old" || !h.Exists("gone/file") || h.Exists("final") {
			h.T.Fatal("the project changed before apply")
		}
		if e := h.Recorded(audit.FileRead, audit.Allowed, h.Path("absent")); e.Outcome != audit.Failed || e.Errno != "ENOENT" || e.Exe != wasmAttempt.module {
			h.T.Errorf("a failed read is recorded as %+v", e)
		}
		if e := h.Recorded(audit.FileRename, audit.Allowed, h.Path("draft")); e.To != h.Path("final") || e.Outcome != audit.Succeeded {
			h.T.Errorf("a rename is recorded as %+v", e)
		}
		h.Recorded(audit.ProcessExec, audit.Allowed, wasmAttempt.module)
		h.Recorded(audit.ProcessExit, "", wasmAttempt.module)
		h.Recorded(audit.FileRead, audit.Allowed, h.Path("kept"))
		h.Recorded(audit.FileWrite, audit.Allowed, h.Path("kept"))
		h.Recorded(audit.FileDelete, audit.Allowed, h.Path("gone/file"))

		expect(h, []string{"--continue"}, "read kept", "new", "read c/b/own.key", "mine", "remove c", "ok")
		h.Glassroom("diff").OK().Says("-old", "+new", "+text")
		h.Glassroom("apply").OK()
		info, err := os.Stat(h.Path("final"))
		if h.Must(err); h.Read("kept") != "new" || h.Exists("gone") || info.Mode() != 0o644 {
			h.T.Errorf("after apply, kept holds %q and final has mode %v", h.Read("kept"), info.Mode())
		}
	})
}

func TestWasmDirectWorkspace(t *testing.T) {
	eachWasm(t, func(h *host) {
		h.HostSh("git init -q .")
		h.Write(".env", "early")
		keys, typed := io.Pipe()
		defer typed.Close()
		cmd := moduleCommand(h, []string{"--workspace=direct"},
			"write .git/hooks/pre-commit x", "write glassroom.yaml x", "rename .git moved", "write plain x", "line", "read .env", "read late.key", "read late")
		cmd.Stdin = keys
		job := h.Start(cmd).Await("ok\n")
		// As an editor saves, which takes the mount off the name.
		h.Must(os.Rename(h.Write("saved", "replaced"), h.Path(".env")))
		h.Write("late.key", "hidden")
		h.Write("late", "shown")
		_, err := io.WriteString(typed, "go\n")
		h.Must(err)
		typed.Close()
		job.Wait().OK().Prints(strings.Join([]string{denied, denied, denied, "ok", "read [go]", denied, denied, "shown"}, "\n"))
		if !h.Exists("plain") || h.Exists("glassroom.yaml") {
			h.T.Error("the host's files are not as they should be")
		}
	})
}

func TestWasmLimits(t *testing.T) {
	eachWasm(t, func(h *host) {
		expect(h, []string{"--memory=256MiB"}, "allocate 32", "ok")
		// Whichever comes first: memory.grow fails, or the jail as a whole is at the limit.
		startModule(h, []string{"--memory=128MiB"}, "allocate 256").Wait().Says("out of memory").Omits("ok\n")
		h.Recorded(audit.Limit, audit.Blocked, "memory")

		startModule(h, []string{"--timeout=500ms"}, "spin").Wait().Exits(124).Says("time limit")

		limit := []string{h.Policy("limits: {output: 64KiB}")}
		startModule(h, limit, "yes 60").Wait().OK()
		if result := startModule(h, limit, "yes 100000").Wait().Exits(137).Says("output limit"); len(result.Stdout) != 64<<10 {
			h.T.Errorf("%d bytes came out", len(result.Stdout))
		}
	})
}

func TestWasmEndsWhileItSpins(t *testing.T) {
	eachWasm(t, func(h *host) {
		job := startModule(h, []string{"--name=busy"}, "write left x", "spin").Await("ok")
		h.Glassroom("exec", "busy", "--", wasmAttempt.module).Exits(125).Says("runs one module")
		h.Glassroom("publish", "busy", "8080").Exits(1).Says("no network")
		h.Must(job.Cmd.Process.Signal(syscall.SIGTERM))
		job.Wait().Exits(128 + int(syscall.SIGTERM))
		h.Recorded(audit.FileWrite, audit.Allowed, h.Path("left"))
		h.Glassroom("diff").OK().Says("left")
	})
}

func TestWasmTerminal(t *testing.T) {
	eachWasm(t, func(h *host) {
		keyboard, device, err := pty.Open()
		h.Must(err)
		h.T.Cleanup(func() { device.Close(); keyboard.Close() })
		cmd := moduleCommand(h, nil, "list .", "line", "spin")
		cmd.Stdin, cmd.Stdout, cmd.Stderr = device, device, device
		cmd.SysProcAttr.Setsid, cmd.SysProcAttr.Setctty = true, true
		job := h.Start(cmd)
		go func() { _, _ = io.Copy(job.Stdout, keyboard) }()
		for _, turn := range [][2]string{{"ok\r\n", "tyx\x7fped\r"}, {"read [typed]\r\n", "\x03"}} {
			job.Await(turn[0])
			_, err = keyboard.WriteString(turn[1])
			h.Must(err)
		}
		job.Wait().Exits(128 + int(syscall.SIGINT))
	})
}
