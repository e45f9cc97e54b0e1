//go:build integration

package snapshot_test

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/upstream"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/standin"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/supervisor"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/gatewaytest"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
	"github.com/glassroom-sandbox/glassroom/policy"
)

//go:embed testdata/keeper.py
var keeper string

//go:embed testdata/busy.py
var busy string

// host starts sandboxes as the server does. All their connections go to origin.
type host struct {
	t       *testing.T
	config  supervisor.Config
	origin  *gatewaytest.Origin
	notices []string
}

func newHost(t *testing.T, yaml string) *host {
	p, err := policy.Parse([]byte("version: 1\nworkspace: {mode: none}\n"+yaml), policy.ParseOptions{})
	must(t, err)
	p.User, p.Filesystem.Root = policy.UserRoot, policy.RootEphemeral
	h := &host{t: t, origin: gatewaytest.NewOrigin(t, nil)}
	h.config = supervisor.Config{
		Policy: p, StateDir: t.TempDir(), Daemon: true, Notice: func(text string) { h.notices = append(h.notices, text) },
		Environ: []string{"PATH=/usr/bin:/bin", "HOME=" + t.TempDir(), "SSL_CERT_FILE=" + h.origin.RootFile},
	}
	return h
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func refused(t *testing.T, err error, why string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), why) {
		t.Fatalf("got %v, want an error with %q", err, why)
	}
}

// afar is a connection to the origin that gives the address which was asked for.
type afar struct {
	net.Conn
	address net.Addr
}

func (a afar) RemoteAddr() net.Addr { return a.address }

type box struct {
	*supervisor.Sandbox
	*host
}

// try starts a sandbox, from a snapshot unless that is empty.
func (h *host) try(from string) (*box, error) {
	config := h.config
	config.Restore = from
	s, err := supervisor.Start(standin.With(context.Background(), standin.Hooks{Network: upstream.Network{
		Resolve: func(context.Context, string) ([]netip.Addr, error) {
			return []netip.Addr{netip.MustParseAddr("93.184.216.34")}, nil // never dialled
		},
		Dial: func(_ context.Context, address string) (net.Conn, error) {
			conn, err := net.Dial("tcp", "127.0.0.1:"+strconv.Itoa(h.origin.TLS1))
			return afar{conn, net.TCPAddrFromAddrPort(netip.MustParseAddrPort(address))}, err
		},
	}}), config)
	if err != nil {
		return nil, err
	}
	b := &box{s, h}
	h.t.Cleanup(func() {
		s.Kill("the test is over")
		if _, err := s.Wait(); err != nil {
			h.t.Error(err)
		}
	})
	return b, nil
}

func (h *host) start(from string) *box {
	h.t.Helper()
	b, err := h.try(from)
	must(h.t, err)
	return b
}

// startKeeper starts a sandbox with a Python process in the background, for py.
func (h *host) startKeeper() *box {
	h.t.Helper()
	b := h.start("")
	b.run("python3", "-c", keeper)
	return b
}

func (b *box) run(args ...string) string {
	b.t.Helper()
	var out strings.Builder
	cmd := supervisor.Command{Command: control.Command{Args: args}, Streams: control.Streams{Stdout: &out}}
	cmd.Connect(false, true, nil)
	process, err := b.Exec(b.t.Context(), cmd)
	must(b.t, err)
	if status, err := process.Wait(); status != 0 || err != nil {
		b.t.Fatalf("%.80q ended with %d, %v: %s", args, status, err, &out)
	}
	return strings.TrimSpace(out.String())
}

func (b *box) sh(script, want string) {
	b.t.Helper()
	if got := b.run("sh", "-ec", script); got != want {
		b.t.Fatalf("%s printed %q, want %q", script, got, want)
	}
}

// eval runs code in the keeper, and returns what it printed.
func (b *box) eval(code string) string {
	b.t.Helper()
	conn, err := b.Dial(b.t.Context(), 8000)
	must(b.t, err)
	defer conn.Close()
	must(b.t, errors.Join(conn.SetDeadline(time.Now().Add(time.Minute)), json.NewEncoder(conn).Encode(code)))
	out, err := io.ReadAll(conn)
	must(b.t, err)
	return strings.TrimSpace(string(out))
}

func (b *box) py(code, want string) {
	b.t.Helper()
	if got := b.eval(code); got != want {
		b.t.Fatalf("%s printed %q, want %q", code, got, want)
	}
}

func (b *box) checkDaemon() {
	b.t.Helper()
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) { return b.Dial(ctx, supervisor.DaemonPort) }
	client := http.Client{Timeout: time.Minute, Transport: &http.Transport{DialContext: dial}}
	response, err := client.Get("http://sandbox/health") // the connection stays open, as the server's would
	must(b.t, err)
	response.Body.Close()
	if response.StatusCode != http.StatusNoContent {
		b.t.Fatalf("the daemon's health is %s", response.Status)
	}
}

func (b *box) save() string {
	b.t.Helper()
	dir := b.t.TempDir() + "/snapshot"
	must(b.t, b.Snapshot(b.t.Context(), dir))
	return dir
}

// finish closes the sandbox and returns its record.
func (b *box) finish() (events record) {
	b.t.Helper()
	b.Close()
	_, err := b.Wait()
	must(b.t, err)
	st, err := store.Open(b.config.StateDir)
	must(b.t, err)
	run, err := st.Resolve(b.ID(), "")
	must(b.t, err)
	f, err := os.Open(run.RecordPath())
	must(b.t, err)
	defer f.Close()
	for reader := audit.NewReader(f); ; {
		e, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return events
		}
		must(b.t, err)
		events = append(events, e)
	}
}

type record []audit.Event

func (r record) find(t *testing.T, kind audit.Kind, verdict audit.Verdict, target string) audit.Event {
	t.Helper()
	i := slices.IndexFunc(r, func(e audit.Event) bool {
		return e.Kind == kind && e.Verdict == verdict && strings.Contains(e.Target, target)
	})
	if i < 0 {
		t.Fatalf("none of the record's %d events is a %s %s of %s", len(r), verdict, kind, target)
	}
	return r[i]
}
