package daemon_test

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/supervisor"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// box is a real sandbox and a client of its daemon.
type box struct {
	*supervisor.Sandbox
	t      testing.TB
	state  string
	client *http.Client
}

func withUsers(p *policy.Policy) { p.User, p.Filesystem.Root = policy.UserRoot, policy.RootEphemeral }

func configOf(t testing.TB, changes ...func(*policy.Policy)) supervisor.Config {
	p := policy.Default(policy.Standard)
	for _, change := range changes {
		change(p)
	}
	return supervisor.Config{Policy: p, StateDir: t.TempDir(), Environ: os.Environ(), Daemon: true}
}

func start(t testing.TB, changes ...func(*policy.Policy)) *box {
	t.Helper()
	return startWith(t, configOf(t, changes...))
}

func startWith(t testing.TB, config supervisor.Config) *box {
	t.Helper()
	s, err := supervisor.Start(context.Background(), config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		s.Kill("the test is over")
		if _, err := s.Wait(); err != nil {
			t.Error(err)
		}
	})
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) { return s.Dial(ctx, supervisor.DaemonPort) }
	return &box{s, t, config.StateDir, &http.Client{Timeout: time.Minute, Transport: &http.Transport{DialContext: dial, DisableCompression: true}}}
}

// send makes a request. Headers come as name, value, name, value.
func (b *box) send(method, target, body string, headers ...string) *http.Response {
	b.t.Helper()
	request, err := http.NewRequest(method, "http://sandbox"+target, strings.NewReader(body))
	if err != nil {
		b.t.Fatal(err)
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := b.client.Do(request)
	if err != nil {
		b.t.Fatal(err)
	}
	b.t.Cleanup(func() { response.Body.Close() })
	return response
}

// expect makes a request, checks the status, and returns the body.
func (b *box) expect(status int, method, target, body string, headers ...string) string {
	b.t.Helper()
	response := b.send(method, target, body, headers...)
	text, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != status {
		b.t.Fatalf("%s %s: got %d %s (%v), want %d", method, target, response.StatusCode, text, err, status)
	}
	return string(text)
}

// result is what a stream of process events adds up to.
type result struct {
	pid, status, keepalives int
	output                  string // stdout, stderr and the terminal
	code, message           string // of the call's error
}

func envelope(message string) string {
	return string(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message)))) + message
}

func startMessage(script string) string {
	quoted, _ := json.Marshal(script)
	return envelope(`{"process":{"cmd":"/bin/bash","args":["-l","-c",` + string(quoted) + `]},"stdin":false}`)
}

// stream makes a call of process.Process, and reads it to its end or until it breaks.
func (b *box) stream(method, body string, headers ...string) result {
	b.t.Helper()
	response := b.send("POST", "/process.Process/"+method, body, append(headers, "Content-Type", "application/connect+json")...)
	return resultOf(response.Body)
}

func resultOf(stream io.Reader) (r result) {
	all, _ := io.ReadAll(stream)
	for r.status = -2; len(all) > 5; {
		end := min(5+int(binary.BigEndian.Uint32(all[1:])), len(all))
		var m struct {
			Error struct{ Code, Message string }
			Event struct {
				Start     *struct{ PID int }
				Data      struct{ Stdout, Stderr, PTY []byte }
				End       *struct{ ExitCode int }
				Keepalive *struct{}
			}
		}
		if json.Unmarshal(all[5:end], &m) != nil {
			break
		}
		all, r.code, r.message = all[end:], m.Error.Code, m.Error.Message
		switch e := m.Event; {
		case e.Start != nil:
			r.pid = e.Start.PID
		case e.End != nil:
			r.status = e.End.ExitCode
		case e.Keepalive != nil:
			r.keepalives++
		default:
			r.output += string(e.Data.Stdout) + string(e.Data.Stderr) + string(e.Data.PTY)
		}
	}
	return r
}

func as(user string) []string {
	return []string{"Authorization", "Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"))}
}

func (b *box) run(script string, headers ...string) result {
	b.t.Helper()
	return b.stream("Start", startMessage(script), headers...)
}

// prints checks that a script succeeds with exactly some output.
func (b *box) prints(script, want string, headers ...string) {
	b.t.Helper()
	if r := b.run(script, headers...); r.status != 0 || strings.TrimSpace(r.output) != want {
		b.t.Errorf("%s: got %+v, want %q", script, r, want)
	}
}

// fails checks that a script fails, and says something.
func (b *box) fails(script, want string, headers ...string) {
	b.t.Helper()
	if r := b.run(script, headers...); r.status <= 0 || !strings.Contains(r.output, want) {
		b.t.Errorf("%s: got %+v, want a failure with %q", script, r, want)
	}
}

// call makes a unary call, checks the status, and returns the reply.
func (b *box) call(status int, procedure, message string) string {
	b.t.Helper()
	return b.expect(status, "POST", "/"+procedure, message, "Content-Type", "application/json")
}

// record ends the run and returns its events.
func (b *box) record() (events []audit.Event) {
	b.t.Helper()
	b.Kill("its record is wanted")
	_, _ = b.Wait() // the clean-up checks it
	text, err := os.ReadFile(filepath.Join(b.state, "runs", b.ID(), "audit.jsonl"))
	if err != nil {
		b.t.Fatal(err)
	}
	for line := range bytes.Lines(text) {
		var e audit.Event
		if err := json.Unmarshal(line, &e); err != nil {
			b.t.Fatal(err)
		}
		events = append(events, e)
	}
	return events
}
