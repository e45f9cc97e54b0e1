package daemon_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/supervisor"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// box is a real sandbox and a client of its daemon.
type box struct {
	*supervisor.Sandbox
	t      *testing.T
	state  string
	client *http.Client
}

func withUsers(p *policy.Policy) { p.User, p.Filesystem.Root = policy.UserRoot, policy.RootEphemeral }

func configOf(t *testing.T, changes ...func(*policy.Policy)) supervisor.Config {
	p := policy.Default(policy.Standard)
	for _, change := range changes {
		change(p)
	}
	return supervisor.Config{Policy: p, StateDir: t.TempDir(), Environ: os.Environ(), Daemon: true}
}

func start(t *testing.T, changes ...func(*policy.Policy)) *box {
	t.Helper()
	return startWith(t, configOf(t, changes...))
}

func startWith(t *testing.T, config supervisor.Config) *box {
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
