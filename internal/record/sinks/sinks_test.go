package sinks

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/record/recorder"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/policy"
)

const patience = 30 * time.Second

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func configFor(t *testing.T, sinks ...Sink) Config {
	return Config{Spool: filepath.Join(t.TempDir(), "spool"), Sinks: sinks, Hostname: "box"}
}

// testRun is a real record on its way to sinks.
type testRun struct {
	*recorder.Recorder
	forwarder *Forwarder
	path      string
	key       *recorder.Key
}

func startRun(t *testing.T, config Config, id string) *testRun {
	st, err := store.Open(filepath.Dir(config.Spool))
	check(t, err)
	r := &testRun{path: st.Path(id)}
	r.key, err = recorder.LoadKey(st)
	check(t, err)
	r.Recorder, err = recorder.Open(recorder.Options{Path: r.path, Run: id, Key: r.key, Wrote: func() { r.forwarder.Wake() }})
	check(t, err)
	r.forwarder, err = Start(config, id, r.path, r.Contents())
	check(t, err)
	return r
}

func (r *testRun) finish(grace time.Duration) error {
	defer func() { _ = r.Release() }()
	_ = r.End(audit.Event{})
	return r.forwarder.Close(grace)
}

var denial = audit.Event{Kind: audit.NetConnect, Verdict: audit.Blocked, Target: "no.test:443", Rule: "default"}

// collector is an HTTP sink that answers with status while that is set.
type collector struct {
	*httptest.Server
	status  atomic.Int32
	answers chan int
	mu      sync.Mutex
	bodies  [][]byte
	last    *http.Request
}

func newCollector(t *testing.T) *collector {
	c := &collector{answers: make(chan int, 1000)}
	c.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		status := int(c.status.Load())
		if status == 0 || status == http.StatusRequestEntityTooLarge && len(body) < 20<<10 {
			c.mu.Lock()
			c.bodies, c.last, status = append(c.bodies, body), r, http.StatusOK
			c.mu.Unlock()
		}
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(status)
		c.answers <- status
	}))
	t.Cleanup(c.Close)
	return c
}

func (c *collector) await(t *testing.T, want int) {
	for timeout := time.After(patience); ; {
		select {
		case status := <-c.answers:
			if status == want {
				return
			}
		case <-timeout:
			t.Fatalf("never answered %d", want)
		}
	}
}

func (c *collector) all() []byte { return bytes.Join(c.bodies, nil) }

func TestWebhookGetsAVerifiableCopyThroughAnOutage(t *testing.T) {
	c := newCollector(t)
	config := configFor(t, Sink{Type: policy.SinkWebhook, URL: c.URL, Token: "t0ken"})
	r := startRun(t, config, "aaaaaa")
	c.status.Store(http.StatusServiceUnavailable)
	for i := range 2 * maxBatch {
		r.Record(audit.Event{Kind: audit.FileWrite, Target: fmt.Sprint("/", i)})
	}
	c.await(t, http.StatusServiceUnavailable)
	c.status.Store(http.StatusRequestEntityTooLarge)
	c.await(t, http.StatusOK) // while the run goes on
	check(t, r.finish(patience))
	report, err := audit.Verify(bytes.NewReader(c.all()), r.key.Public())
	if err != nil || report.Integrity != audit.Complete || report.Signed != 2*maxBatch+1 {
		t.Errorf("%+v, %v", report, err)
	}
	if got := c.last.Header.Get("Authorization"); got != "Bearer t0ken" || Waiting(config.Spool) != 0 {
		t.Errorf("authorization %q, %d waiting", got, Waiting(config.Spool))
	}
}

func TestALaterRunDeliversWhatWasLeft(t *testing.T) {
	c := newCollector(t)
	config := configFor(t, Sink{Type: policy.SinkWebhook, URL: c.URL + "/hooks/password"})
	first := startRun(t, config, "aaaaaa")
	first.Record(audit.Event{Kind: audit.RunStart})
	c.await(t, http.StatusOK)
	c.status.Store(http.StatusTemporaryRedirect)
	first.Record(audit.Event{Kind: audit.ProcessExec, Argv: []string{strings.Repeat("\x01", 100<<10)}})
	err := first.finish(patience)
	if err == nil || !strings.Contains(err.Error(), "307") || strings.Contains(err.Error(), "password") || Waiting(config.Spool) != 1 {
		t.Fatalf("%v, %d waiting", err, Waiting(config.Spool))
	}
	check(t, os.Remove(first.path))
	c.status.Store(0)
	check(t, startRun(t, config, "bbbbbb").finish(patience))
	if a, b := bytes.Count(c.all(), []byte(`"aaaaaa"`)), bytes.Count(c.all(), []byte(`"bbbbbb"`)); a != 3 || b != 1 || Waiting(config.Spool) != 0 {
		t.Errorf("%d and %d events, %d waiting", a, b, Waiting(config.Spool))
	}
}

func TestASilentSinkDoesNotHoldUpTheEnd(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer listener.Close()
	config := configFor(t, Sink{Type: policy.SinkOTLP, URL: "http://" + listener.Addr().String()})
	live := startRun(t, config, "bbbbbb")
	defer func() { _ = live.finish(0) }()
	if err := startRun(t, config, "aaaaaa").finish(10 * time.Millisecond); err == nil || !strings.Contains(err.Error(), "it is slow") {
		t.Errorf("got %v", err)
	}
	if check(t, Drop(config.Spool)); Waiting(config.Spool) != 1 {
		t.Errorf("%d waiting; want only the live run", Waiting(config.Spool))
	}
}

func TestAlertsGoOutOnceEach(t *testing.T) {
	c := newCollector(t)
	r := startRun(t, configFor(t, Sink{Type: Alerts, URL: c.URL}), "aaaaaa")
	r.Record(audit.Event{Kind: audit.FileRead, Target: `"kind":"alert"`})
	r.Record(audit.Event{Kind: audit.Alert, Op: "breach", Target: "`<!channel>"})
	r.Record(audit.Event{Kind: audit.Alert, Op: "screen", Repeat: true})
	r.Record(audit.Event{Kind: audit.Alert, Op: "budget"})
	check(t, r.finish(patience))
	var got struct{ Text, Op, Run, Host string }
	check(t, json.Unmarshal(c.bodies[0], &got))
	if len(c.bodies) != 2 || got.Op != "breach" || got.Text != "Glassroom alert in run aaaaaa on box: `breach '&lt;!channel&gt;`" {
		t.Errorf("%s", c.all())
	}
}

func TestOTLP(t *testing.T) {
	c := newCollector(t)
	r := startRun(t, configFor(t, Sink{Type: policy.SinkOTLP, URL: c.URL}), "aaaaaa")
	event := denial
	event.Time = time.Unix(1_800_000_000, 5)
	r.Record(event)
	check(t, r.finish(patience))
	for _, want := range []string{
		`{"resourceLogs":[{"resource":{"attributes":[{"key":"service.name","value":{"stringValue":"glassroom"}}`,
		`"logRecords":[{"timeUnixNano":"1800000000000000005","severityNumber":13,"severityText":"WARN","body":{"stringValue":"{\"v\":1,`,
		`{"key":"glassroom.seq","value":{"intValue":"1"}}`,
	} {
		if !bytes.Contains(c.all(), []byte(want)) {
			t.Errorf("no %s in %s", want, c.all())
		}
	}
	if c.last.URL.Path != "/v1/logs" || c.last.Header.Get("Content-Type") != "application/json" {
		t.Errorf("%s, %v", c.last.URL, c.last.Header)
	}
}

func readFrames(listener net.Listener, messages chan<- string) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		for in, size := bufio.NewReader(conn), 0; ; {
			if _, err := fmt.Fscanf(in, "%d ", &size); err != nil {
				break
			}
			frame, _ := io.ReadAll(io.LimitReader(in, int64(size)))
			messages <- string(frame)
		}
		conn.Close()
	}
}

func readDatagrams(conn net.PacketConn, messages chan<- string) {
	for buf := make([]byte, 64<<10); ; {
		n, _, err := conn.ReadFrom(buf)
		if err != nil {
			return
		}
		messages <- string(buf[:n])
	}
}

func TestSyslog(t *testing.T) {
	certified := httptest.NewTLSServer(nil)
	certified.Close()
	roots := x509.NewCertPool()
	roots.AddCert(certified.Certificate())
	for _, scheme := range []string{"tcp", "tls", "udp", "unix"} {
		t.Run(scheme, func(t *testing.T) {
			messages, address := make(chan string, 10), ""
			header := `^<12>1 \S+\.\d{6}Z box glassroom aaaaaa net.connect - \{`
			if network, isDatagram := map[string]string{"udp": "udp", "unix": "unixgram"}[scheme]; isDatagram {
				if address = "127.0.0.1:0"; scheme == "unix" {
					address, header = filepath.Join(t.TempDir(), "log"), `^<12>\w{3} [ \d]\d \d\d:\d\d:\d\d glassroom: \{`
				}
				conn, err := net.ListenPacket(network, address)
				check(t, err)
				defer conn.Close()
				address = conn.LocalAddr().String()
				go readDatagrams(conn, messages)
			} else {
				listener, err := net.Listen("tcp", "127.0.0.1:0")
				check(t, err)
				defer listener.Close()
				if address = listener.Addr().String(); scheme == "tls" {
					listener = tls.NewListener(listener, &tls.Config{Certificates: certified.TLS.Certificates})
				}
				go readFrames(listener, messages)
			}
			config := configFor(t, Sink{Type: policy.SinkSyslog, URL: scheme + "://" + address})
			if config.Roots = x509.NewCertPool; scheme != "tls" {
				config.Roots = nil
			}
			r := startRun(t, config, "aaaaaa")
			r.Record(denial)
			r.Record(audit.Event{Kind: audit.ProcessExec, Target: "/bin/ld", Argv: []string{strings.Repeat("x", 100<<10)}})
			err := r.finish(patience)
			if scheme == "tls" {
				if err == nil || !strings.Contains(err.Error(), "certificate") || len(messages) > 0 {
					t.Fatalf("an unknown server was trusted: %v", err)
				}
				config.Roots = func() *x509.CertPool { return roots }
				err = Drain(context.Background(), config)
			}
			check(t, err)
			if first := <-messages; !regexp.MustCompile(header).MatchString(first) {
				t.Errorf("got %s", first)
			}
			long := <-messages
			if body := long[strings.Index(long, "{"):]; !json.Valid([]byte(body)) || !strings.Contains(body, `"truncated":true`) || len(long) > 8000 {
				t.Errorf("got %.300s", long)
			}
		})
	}
}

func TestAClosedUDPPortIsAnOutage(t *testing.T) {
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	check(t, err)
	conn.Close()
	config := configFor(t, Sink{Type: policy.SinkSyslog, URL: "udp://" + conn.LocalAddr().String()})
	if err := startRun(t, config, "aaaaaa").finish(patience); err == nil || Waiting(config.Spool) != 1 {
		t.Errorf("%v, %d waiting", err, Waiting(config.Spool))
	}
}

// keeper is a transport that keeps what it is sent.
type keeper struct{ got []entry }

func (c *keeper) send(_ context.Context, batch []entry) error {
	c.got = append(c.got, batch...)
	return nil
}

func (*keeper) close() {}

func TestASpoolOfFormat1IsSent(t *testing.T) {
	spool, sent := t.TempDir(), &keeper{}
	check(t, os.CopyFS(spool, os.DirFS("../../../testdata/v1/state/spool")))
	c := Config{Spool: spool}.sender(Sink{Type: policy.SinkWebhook, URL: "http://127.0.0.1:18473/events"})
	c.via = sent
	check(t, c.drain(t.Context()))
	if n := len(sent.got); n == 0 || sent.got[0].Kind != audit.RunStart || sent.got[n-1].Kind != audit.RunEnd || sent.got[n-1].Seq != uint64(n) {
		t.Errorf("sent %+v", sent.got)
	}
}
