package daemon_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/glassroom-sandbox/glassroom/policy"
)

// What the JavaScript SDKs never send. e2e has the rest.

func TestBadRequests(t *testing.T) {
	b := start(t)
	b.expect(400, "POST", "/init", `{"envVars":{"A=":"b"}}`)
	b.expect(200, "POST", "/process.Process/List", "", "Content-Type", "application/proto", "Connect-Timeout-Ms", "0")
	b.expect(400, "POST", "/process.Process/Update", "\x0a\x7f", "Content-Type", "application/proto")
	b.expect(415, "POST", "/process.Process/List", "", "Content-Type", "application/xml")
	b.expect(501, "POST", "/process.Process/List", "{}", "Content-Type", "application/json", "Content-Encoding", "gzip")
	b.call(400, "process.Process/List", "{}"+strings.Repeat(" ", 32<<20))
	b.call(501, "process.Process/Other", "{}")
	b.call(400, "filesystem.Filesystem/Stat", "{")
	b.call(400, "filesystem.Filesystem/Remove", "{}")
	b.call(400, "process.Process/SendSignal", "{}")
	for body, code := range map[string]string{
		"": "unimplemented", "\x00\xff\xff\xff\xff{}": "resource_exhausted", "\x01\x00\x00\x00\x02{}": "internal",
		envelope("{"): "invalid_argument", envelope("{}"): "invalid_argument",
	} {
		if r := b.stream("Start", body); r.code != code {
			t.Errorf("%q: got %+v, want %s", body, r, code)
		}
	}
	if r := b.stream("StreamInput", envelope(`{"data":{"input":{"stdin":"YQ=="}}}`)); r.code != "invalid_argument" {
		t.Errorf("input before a start: %+v", r)
	}
	b.prints("mkfifo pipe; printf 0123456789 >digits", "")
	b.expect(400, "GET", "/files?path=pipe", "")
	b.expect(400, "GET", "/files?path=/dev/zero", "")
	b.expect(400, "POST", "/files?path=pipe", "x", "Content-Type", "application/octet-stream")
	b.expect(400, "POST", "/files?path=a", "not gzip", "Content-Type", "application/octet-stream", "Content-Encoding", "gzip")
	b.expect(400, "POST", "/files?path=a", "--b\r\nContent-Disposition: form-data; name=file\r\n\r\ncut", "Content-Type", "multipart/form-data; boundary=b")
	b.expect(403, "POST", "/files?path=/etc/a", "x", "Content-Type", "application/octet-stream")
	if got := b.expect(206, "GET", "/files?path=digits", "", "Range", "bytes=2-4"); got != "234" {
		t.Errorf("the range is %q", got)
	}
}

func TestNamesThatAreNotUTF8AreListed(t *testing.T) {
	b := start(t)
	b.prints(`mkdir -p odd/$'a\xff'; touch odd/$'a\xff'/below; ln -s $'\xfe' odd/link`, "")
	list := b.call(200, "filesystem.Filesystem/ListDir", `{"path":"odd","depth":2}`)
	if !strings.Contains(list, "odd/a\uFFFD/below") || !strings.Contains(list, `"symlinkTarget":"`+"\uFFFD") {
		t.Errorf("the listing is %s", list)
	}
}

func TestAnInputErrorArrivesWhileTheClientIsSending(t *testing.T) {
	b := start(t)
	for want, first := range map[string]string{
		"not_found":         envelope(`{"start":{"process":{"pid":9999}}}`),
		"deadline_exceeded": envelope(`{"keepalive":{}}`),
	} {
		endless, sender := io.Pipe()
		defer sender.Close()
		request, err := http.NewRequest("POST", "http://sandbox/process.Process/StreamInput", io.MultiReader(strings.NewReader(first), endless))
		if err != nil {
			t.Fatal(err)
		}
		request.Header = http.Header{"Content-Type": {"application/connect+json"}, "Connect-Timeout-Ms": {"2000"}}
		response, err := b.client.Do(request)
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		if r := resultOf(response.Body); r.code != want {
			t.Errorf("got %+v, want %s", r, want)
		}
	}
}

func TestCommandsIgnoreNoSignal(t *testing.T) {
	b := start(t)
	b.prints("for s in HUP INT QUIT TERM ABRT PIPE; do kill -$s 1 $PPID; done; kill -SEGV 1; echo alive", "alive")
	for _, signal := range []syscall.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGTERM, syscall.SIGPIPE, syscall.SIGSEGV} {
		b.prints(fmt.Sprintf("{ sh -c 'kill -%d $$'; } 2>/dev/null; echo $?", signal), fmt.Sprint(128+int(signal)))
	}
}

func TestAFullDiskIsReported(t *testing.T) {
	b := start(t, func(p *policy.Policy) { p.Limits.Scratch = 1 << 20 })
	b.expect(200, "POST", "/files?path=a", "small", "Content-Type", "application/octet-stream")
	b.expect(507, "POST", "/files?path=a", strings.Repeat("x", 3<<20), "Content-Type", "application/octet-stream")
}

func TestKeepalives(t *testing.T) {
	b := start(t)
	// It gives up long before the first keepalive of the usual interval.
	silent := startMessage("timeout 45 sh -c 'until [ -e /tmp/heard ]; do sleep 0.1; done'")
	stream := b.send("POST", "/process.Process/Start", silent, "Content-Type", "application/connect+json", "Keepalive-Ping-Interval", "1").Body
	var heard bytes.Buffer
	for !strings.Contains(heard.String(), "keepalive") {
		if _, err := io.CopyN(&heard, stream, 1); err != nil {
			t.Fatalf("no keepalive in %q: %v", &heard, err)
		}
	}
	b.prints("touch /tmp/heard", "")
	if r := resultOf(io.MultiReader(&heard, stream)); r.keepalives == 0 || r.status != 0 {
		t.Errorf("got %+v", r)
	}
}

func TestPolledWatcher(t *testing.T) {
	b := start(t, withUsers)
	b.call(404, "filesystem.Filesystem/CreateWatcher", `{"path":"none"}`)
	id := b.call(200, "filesystem.Filesystem/CreateWatcher", `{"path":"~","recursive":true}`)
	var seen string
	await := func(script, want string) {
		t.Helper()
		b.prints(script, "")
		seen = ""
		eventually(t, func() bool {
			var reply struct{ Events []struct{ Name, Type string } }
			if err := json.Unmarshal([]byte(b.call(200, "filesystem.Filesystem/GetWatcherEvents", id)), &reply); err != nil {
				t.Fatal(err)
			}
			for _, e := range reply.Events {
				seen += strings.TrimPrefix(e.Type, "EVENT_TYPE_") + " " + e.Name + ";"
			}
			return strings.Contains(seen, want)
		})
	}
	await("mkdir -p a/b; : >a/b/c", "CREATE a/b/c;")
	await("mv a z", "RENAME a;CREATE z;")
	await("echo >>z/b/c", "WRITE z/b/c;")
	await("chmod 600 z/b/c", "CHMOD z/b/c;")
	await("rm -r z", "REMOVE z/b/c;REMOVE z/b;REMOVE z;")
	b.call(200, "filesystem.Filesystem/RemoveWatcher", id)
	b.call(404, "filesystem.Filesystem/GetWatcherEvents", id)
}

func BenchmarkCommand(b *testing.B) {
	box := start(b, withUsers)
	for b.Loop() {
		box.prints("true", "")
	}
}

func BenchmarkStart(b *testing.B) {
	for name, daemon := range map[string]bool{"with": true, "without": false} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				config := configOf(b, withUsers)
				config.Daemon = daemon
				box := startWith(b, config)
				b.StopTimer()
				box.record()
				b.StartTimer()
			}
		})
	}
}

func TestCallsLeaveNoDescriptors(t *testing.T) {
	b := start(t, withUsers)
	open := func() int {
		b.client.CloseIdleConnections()
		return strings.Count(b.call(200, "filesystem.Filesystem/ListDir", `{"path":"/proc/self/fd"}`), `"name"`)
	}
	before := open()
	for range 5 {
		b.prints("echo a", "a")
		b.stream("Start", envelope(`{"process":{"cmd":"tty"},"pty":{}}`))
		b.stream("Start", envelope(`{"process":{"cmd":"true","args":["\u0000"]}}`))
		// Clients that stop reading and go, with their command and their watch still busy.
		for procedure, message := range map[string]string{
			"process.Process/Start":          startMessage("head -c 3000000 /dev/zero"),
			"filesystem.Filesystem/WatchDir": envelope(`{"path":"/tmp"}`),
		} {
			b.send("POST", "/"+procedure, message, "Content-Type", "application/connect+json").Body.Close()
		}
	}
	eventually(t, func() bool { return before > 3 && open() <= before })
}

func BenchmarkTransfer(b *testing.B) {
	box, data := start(b, withUsers), strings.Repeat("x", 32<<20)
	box.expect(200, "POST", "/files?path=big", data, "Content-Type", "application/octet-stream")
	for _, way := range [][2]string{{"POST", data}, {"GET", ""}} {
		b.Run(way[0], func(b *testing.B) {
			b.SetBytes(int64(len(data)))
			for b.Loop() {
				box.expect(200, way[0], "/files?path=big", way[1], "Content-Type", "application/octet-stream")
			}
		})
	}
}
