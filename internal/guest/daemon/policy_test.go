package daemon_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/supervisor"
	"github.com/glassroom-sandbox/glassroom/policy"
)

func TestPoliciesThatCannotBeEnforcedAreRefused(t *testing.T) {
	for _, change := range []func(*policy.Policy){
		func(p *policy.Policy) { p.Guard.ScrubOutput = true },
		func(p *policy.Policy) { p.Isolation = policy.Container },
	} {
		if _, err := supervisor.Start(t.Context(), configOf(t, change)); !errors.Is(err, errors.ErrUnsupported) {
			t.Errorf("got %v, want unsupported", err)
		}
	}
}

func TestItsStartIsNoCommandAndLeavesLittleRecord(t *testing.T) {
	b := start(t, withUsers, func(p *policy.Policy) { p.Commands.Allow = []string{"true"} })
	b.expect(204, "GET", "/health", "")
	// How many usage events there are depends on how long the start takes.
	events := slices.DeleteFunc(b.record(), func(e audit.Event) bool { return e.Kind == audit.Usage })
	odd := func(e audit.Event) bool {
		return e.Verdict == audit.Blocked || e.Verdict == audit.Breach || e.Kind == audit.ProcessExec || e.Kind == audit.Alert
	}
	if len(events) > 14 || slices.ContainsFunc(events, odd) {
		t.Errorf("the record is %+v", events)
	}
}

func TestCommandRulesAreEnforced(t *testing.T) {
	b := start(t, withUsers, func(p *policy.Policy) { p.Commands.Allow = []string{"bash", "id", "sudo"} })
	b.prints("id -un; sudo id -un", "user\nroot")
	b.fails("ls", "Permission denied")
	b.fails("sudo ls", "permission denied")
	for _, user := range []string{"user", "root"} {
		if r := b.stream("Start", envelope(`{"process":{"cmd":"ls"}}`), as(user)...); r.code != "permission_denied" {
			t.Errorf("ls as %s: %+v", user, r)
		}
	}
	// What the guest init may execute, the daemon may not.
	if r := b.stream("Start", envelope(`{"process":{"cmd":"/proc/self/exe"}}`), as("root")...); r.code != "permission_denied" {
		t.Errorf("the daemon's own executable: %+v", r)
	}
	if !slices.ContainsFunc(b.record(), func(e audit.Event) bool { return e.Verdict == audit.Blocked && strings.HasSuffix(e.Target, "/ls") }) {
		t.Error("the refusal is not in the record")
	}
}

func TestCommandTimeIsEnforced(t *testing.T) {
	b := start(t, func(p *policy.Policy) { p.Limits.CommandTime = policy.Duration(time.Second) })
	if r := b.run("sleep 600 & sleep 600"); r.status != 124 {
		t.Errorf("got %+v", r)
	}
	var count result
	eventually(t, func() bool { // on a busy machine, this too can reach the limit
		count = b.run("grep -lx sleep /proc/[0-9]*/comm | wc -l")
		return count.status != 124
	})
	if count.status != 0 || count.output != "0\n" {
		t.Errorf("counting what is left gave %+v", count)
	}
}

func TestOutputLimitIsEnforcedButSparesFiles(t *testing.T) {
	b := start(t, func(p *policy.Policy) { p.Limits.Output = 100_000 })
	b.prints("head -c 500000 /dev/zero >big; echo made", "made")
	if got := len(b.expect(200, "GET", "/files?path=big", "")); got != 500_000 {
		t.Errorf("got %d bytes", got)
	}
	// Zeros would compress to nothing, and the end of the request looks like a download.
	message := startMessage("cat big # GET /files")
	cut := strings.LastIndex(message, "GET /files")
	conn, err := b.Dial(t.Context(), supervisor.DaemonPort)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	fmt.Fprintf(conn, "POST /process.Process/Start HTTP/1.0\r\nContent-Type: application/connect+json\r\n"+
		"Connect-Accept-Encoding: gzip\r\nContent-Length: %d\r\n\r\n%s", len(message), message[:cut])
	fmt.Fprint(conn, message[cut:])
	if n, err := io.Copy(io.Discard, conn); err == nil || n > 100_000 {
		t.Fatalf("got %d bytes and %v", n, err)
	}
	if result, _ := b.Wait(); !strings.Contains(result.Reason, "output limit") {
		t.Errorf("the run ended with %+v", result)
	}
}

func TestItSurvivesTheProcessLimit(t *testing.T) {
	b := start(t, withUsers, func(p *policy.Policy) { p.Limits.Processes = 40 })
	message := envelope(`{"process":{"cmd":"sleep","args":["600"]},"tag":"filler"}`)
	var last result
	for range 40 {
		response := b.send("POST", "/process.Process/Start", message, "Content-Type", "application/connect+json")
		// A stream that opens with its end is a refusal.
		if flags, err := bufio.NewReader(response.Body).ReadByte(); err != nil || flags != 0 {
			last = b.run("true")
			break
		}
	}
	if !strings.Contains(last.message, "limits.processes") {
		t.Fatalf("got %+v", last)
	}
	b.expect(200, "POST", "/files?path=a", "text", "Content-Type", "application/octet-stream")
	b.call(200, "process.Process/SendSignal", `{"process":{"tag":"filler"},"signal":"SIGNAL_SIGTERM"}`)
	eventually(t, func() bool { return b.run("true").status == 0 })
}

func TestFilesOfThePolicyAndTheWorkspaceAreTheUsers(t *testing.T) {
	for _, users := range []func(*policy.Policy){withUsers, func(*policy.Policy) {}} {
		project := t.TempDir()
		for name, text := range map[string]string{"shown": "here", ".env": "hidden"} {
			if err := os.WriteFile(filepath.Join(project, name), []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		b := start(t, users, func(p *policy.Policy) {
			p.Workspace.Path, p.Filesystem.Files = project, map[string]string{"~/.config/tool": "set"}
		})
		b.prints("stat -c %U ~/.config ~/.config/tool; cat ~/.config/tool", "user\nuser\nset")
		b.prints("cd "+project+" && echo ' too' >>shown && cat shown", "here too")
		b.expect(200, "POST", "/files?path="+project+"/new/file", "text", "Content-Type", "application/octet-stream")
		b.expect(200, "GET", "/files?path="+project+"/shown", "")
		if response := b.send("GET", "/files?path="+project+"/.env", ""); response.StatusCode/100 != 4 {
			t.Errorf("a hidden file got %d", response.StatusCode)
		}
		if !slices.ContainsFunc(b.record(), func(e audit.Event) bool { return e.Kind == audit.FileWrite && e.Target == project+"/new/file" }) {
			t.Error("the upload is not in the record")
		}
	}
}

func TestNothingInsideReachesIt(t *testing.T) {
	b := start(t, withUsers)
	b.fails("exec 3<>/dev/tcp/127.0.0.1/49983", "refused")
	b.prints("ls /proc/self/fd | xargs; sudo ls /proc/self/fd | xargs", "0 1 2 3\n0 1 2 3")
	b.fails("sudo readlink -v /proc/$PPID/fd/3", "Permission denied")
	b.prints("sudo readlink -v /proc/self/fd/0", "/dev/null")
}

func TestTheRunEndsWithTheDaemon(t *testing.T) {
	b := start(t)
	b.prints("kill $PPID; echo caught", "caught")
	if response, err := b.client.Post("http://sandbox/process.Process/Start", "application/connect+json", strings.NewReader(startMessage("kill -9 $PPID"))); err == nil {
		response.Body.Close()
	}
	eventually(t, func() bool {
		conn, err := b.Dial(t.Context(), supervisor.DaemonPort)
		return err != nil || conn.Close() != nil
	})
	if result, _ := b.Wait(); !strings.Contains(result.Reason, "daemon has ended") {
		t.Errorf("the run ended with %+v", result)
	}
}

func eventually(t *testing.T, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("it never happened")
		}
	}
}
