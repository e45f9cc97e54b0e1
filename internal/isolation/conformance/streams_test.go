package conformance

import (
	"bytes"
	"crypto/sha256"
	"io"
	"math/rand/v2"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

func TestArgumentsArriveByteForByte(t *testing.T) {
	sandboxtest.Each(t, func(h *host) {
		h.Glassroom("run", "-q", "--", "printf", "[%s]", "a!b", "c d", "", "$HOME", "\xff\n", "--help").OK().
			Prints("[a!b][c d][][$HOME][\xff\n][--help]")
	})
}

func TestExitStatus(t *testing.T) {
	sandboxtest.Each(t, func(h *host) {
		h.Write("data", "not a program")
		h.Write("lost", "#!/no/such/interpreter\n")
		h.Must(os.Chmod(h.Write("bare", "exit 9\n"), 0o755))
		h.Sh("exit 7").Exits(7).Says("exited 7", "("+h.Kind)
		h.Sh("kill -TERM $$").Exits(143)
		h.Glassroom("run", "--", "no-such-command").Exits(127).Says("no-such-command: command not found")
		h.Glassroom("run", "--", "./data").Exits(126).Says("./data: cannot be executed")
		h.Glassroom("run", "--", "./lost").Exits(127).Says("interpreter")
		h.Glassroom("run", "--", "./bare").Exits(9)
	})
}

func TestRefusalsStartNothing(t *testing.T) {
	sandboxtest.EachKind(t, func(h *host) {
		for cause, flag := range map[string]string{
			"missing.yaml":   "--policy=missing.yaml",
			`"network"`:      h.Policy("netwrok: {}"),
			"firecracker":    "--isolation=firecracker",
			`"ptrace"`:       h.Policy("syscalls: {deny: [ptrase]}"),
			"start without":  h.Policy("syscalls: {deny: [execve]}"),
			"does not exist": "--ro=/no/such/folder",
			"state folder":   "--rw=" + h.Dir,
			"AppArmor":       h.Policy("jail: {apparmor: glassroom-no-such-profile}"),
			"unknown flag":   "--no-such-flag",
		} {
			h.Sh("echo $((6*7))x", flag).Exits(125).Says(strings.Trim(cause, `"`)).Omits("42x")
		}
		h.Sh("echo $((6*7))x").OK().Says("42x")
	})
}

func TestLargeStreams(t *testing.T) {
	random := func() io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{1}), 100<<20) }
	sent := sha256.New()
	if _, err := io.Copy(sent, random()); err != nil {
		t.Fatal(err)
	}
	sandboxtest.EachKind(t, func(h *host) {
		cmd := h.CLI("run", "-q", "--", "tee", "/dev/stderr")
		stdout, stderr := sha256.New(), sha256.New()
		cmd.Stdin, cmd.Stdout, cmd.Stderr = random(), stdout, stderr
		h.Start(cmd).Wait().OK()
		if !bytes.Equal(stdout.Sum(nil), sent.Sum(nil)) || !bytes.Equal(stderr.Sum(nil), sent.Sum(nil)) {
			h.T.Fatal("the bytes that came out are not those that went in")
		}
	})
}

func TestPipesBehaveAsOutside(t *testing.T) {
	sandboxtest.EachKind(t, func(h *host) {
		run := sandboxtest.Binary(h.T) + " run -q " + strings.Join(h.KindFlags(), " ") + " -- "
		got := h.HostSh(run + `sh -c 'for i in 1 2 3; do echo out$i; echo err$i >&2; done' 2>&1 | tr -d '\n'
			{ ` + run + `yes || echo " $?" > status; } | head -n 1 > /dev/null; cat status
			` + run + `sh -c 'test -c /dev/stdin && echo null' < /dev/null
			` + run + `sh -c 'sleep 600 & echo left behind'`)
		if want := "out1err1out2err2out3err3 141\nnull\nleft behind\n"; got != want {
			h.T.Fatalf("got %q, want %q", got, want)
		}
	})
}

func TestSignalsReachTheCommand(t *testing.T) {
	sandboxtest.EachKind(t, func(h *host) {
		// Input that nobody reads must not hold the signal up.
		cmd := h.CLI("run", "-q", "--", "sh", "-c", `trap 'echo usr1' USR1; trap 'exit 3' TERM; echo ready; while :; do sleep 0.1; done`)
		cmd.Stdin = bytes.NewReader(make([]byte, 8<<20))
		job := h.Start(cmd).Await("ready")
		h.Must(cmd.Process.Signal(syscall.SIGUSR1))
		job.Await("usr1")
		h.Must(cmd.Process.Signal(syscall.SIGTERM))
		job.Wait().Exits(3)
	})
}

func TestOutputLimit(t *testing.T) {
	sandboxtest.EachKind(t, func(h *host) {
		limit := h.Policy("limits: {output: 1MiB}")
		h.Sh("head -c 1048576 /dev/zero", limit).OK()
		if result := h.Sh("yes", limit).Exits(137).Says("output limit"); len(result.Stdout) != 1<<20 {
			h.T.Fatalf("%d bytes came out", len(result.Stdout))
		}
		h.Recorded(audit.Limit, audit.Blocked, "output")
	})
}
