package gateway_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/gateway"
	"github.com/glassroom-sandbox/glassroom/policy"
)

func only(requests ...policy.RequestRule) []policy.HostRule {
	return []policy.HostRule{{Host: "ok.test", Requests: requests}}
}

func writeFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestRequestRules(t *testing.T) {
	w := newWorld(t, nil, only(policy.RequestRule{Method: []string{"GET"}, Path: "/pub/**", ForbidHeaders: []string{"X-Admin"}}))
	for _, path := range []string{"/priv", "/pub/../priv", "/pub/%2e%2e/priv", "/pub/..%2fpriv", "/pub/..;/priv", `/pub/..\priv`, "/pub/%252e%252e/priv", "//pub/x"} {
		if reply := w.say("ok.test:80", "GET "+path+" HTTP/1.0\r\n\r\n"); !strings.HasPrefix(reply, "HTTP/1.0 403") {
			t.Errorf("%s: got %q", path, reply)
		}
	}
	w.expect(w.h2, w.request("GET", "https://ok.test/pub/a", nil, "X-Admin", "1"), 403, "X-Admin is forbidden")
	w.expect(w.h2, w.request("DELETE", "https://ok.test/pub/b", nil), 403, "Glassroom refused DELETE https://ok.test/pub/b: no request rule allows")
	if e := w.event(audit.HTTPRequest, audit.Blocked, "https://ok.test/pub/b"); e.Status != 403 || e.Rule != "network.allow[0]" {
		t.Errorf("got %+v", e)
	}
	if got := w.outside(); len(got) != 0 {
		t.Errorf("outside saw %v", got)
	}
	w.get("https://ok.test/pub/a", 200, "hello")
	w.originGot("GET /pub/a")
}

func TestAClientThatSendsFirstStillReadsTheRefusal(t *testing.T) {
	w := newWorld(t, nil, only(policy.RequestRule{Path: "/pub"}))
	const size = 4 << 20
	head := fmt.Sprintf("POST /priv HTTP/1.1\r\nHost: ok.test\r\nContent-Length: %d\r\n\r\n", size)
	if reply := w.say("ok.test:80", head+strings.Repeat("x", size)); !strings.Contains(reply, "Glassroom refused") {
		t.Errorf("got %q", reply)
	}
}

func TestBodySize(t *testing.T) {
	w := newWorld(t, nil, only(policy.RequestRule{MaxBody: 4}))
	for _, client := range []*http.Client{w.h1, w.h2} {
		w.expect(client, w.request("POST", "https://ok.test/big", strings.NewReader("12345")), 403, "the body is over")
		w.expect(client, w.request("POST", "https://ok.test/big", chunked("12345")), 403, "the body is over")
		w.expect(client, w.request("POST", "https://ok.test/small", chunked("1234")), 200, "hello")
	}
	w.originGot("POST /small", "POST /small")
}

const itemSchema = `{"type": "object", "required": ["to"], "additionalProperties": false,
	"properties": {"to": {"const": "me"}, "note": {"type": "string"}}}`

func TestBodySchema(t *testing.T) {
	w := newWorld(t, func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) },
		only(policy.RequestRule{BodySchema: writeFile(t, itemSchema)}))
	post := func(body string, status int, text string, headers ...string) {
		t.Helper()
		w.expect(w.h1, w.request("POST", "https://ok.test/", chunked(body), headers...), status, text)
	}
	for _, body := range []string{
		``, `{}`, `{"to": "you"}`, `{"to": "you", "to": "me"}`, `{"to": "me"} {"to": "you"}`, "{\"to\": \"me\", \"note\": \"\xff\"}",
		strings.Repeat("[", 1000), `{"to": "me", "note": "` + strings.Repeat("x", 5<<20) + `"}`,
	} {
		post(body, 403, "does not fit the rule's schema", "Content-Type", "application/json")
	}
	const alsoAForm = `{"to": "me", "note": "&to=you&"}`
	post(alsoAForm, 403, "application/json", "Content-Type", "application/x-www-form-urlencoded")
	post(alsoAForm, 403, "compressed", "Content-Type", "application/json", "Content-Encoding", "gzip")
	post(alsoAForm, 200, alsoAForm, "Content-Type", "application/json")
	w.originGot("POST /")
}

func TestResponseSchema(t *testing.T) {
	w := newWorld(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprintf(w, `{"to": %q}`, r.Header.Get("To")) },
		only(policy.RequestRule{ResponseSchema: writeFile(t, itemSchema)}))
	w.expect(w.h1, w.request("GET", "https://ok.test/", nil, "To", "me"), 200, `{"to": "me"}`)
	if _, body := w.expect(w.h1, w.request("GET", "https://ok.test/", nil, "To", "withheld"), 403, "response does not fit"); strings.Contains(body, "withheld") {
		t.Errorf("got %q", body)
	}
}

func TestUnusableFilesStopTheRun(t *testing.T) {
	for text, want := range map[string]string{
		`{`:                                 "is not a JSON Schema",
		`{"$ref": "https://no.test/x"}`:     "stands alone",
		`{"$schema": "https://no.test/v1"}`: "only drafts",
		`{}`:                                "contains no certificate",
	} {
		p, file := policy.Default(policy.Standard), writeFile(t, text)
		p.Network.Allow = only(policy.RequestRule{BodySchema: file})
		if text == "{}" {
			p.Network.CA = []string{file}
		}
		rules, err := p.Compile()
		if err != nil {
			t.Fatal(err)
		}
		if _, err := gateway.New(gateway.Config{Policy: p, Rules: rules}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", text, err)
		}
	}
}

func TestRates(t *testing.T) {
	var passed atomic.Int64
	start, rate := time.Now(), policy.Rate{Count: 2, Per: time.Minute}
	w := newWorld(t, nil, []policy.HostRule{{Host: "ok.test", Rate: rate}, {Host: "ok.test", Port: 7, Rate: rate}}, func(_ *world, c *gateway.Config) {
		c.Now = func() time.Time { return start.Add(time.Duration(passed.Load()) * time.Second) }
	})
	for _, step := range []struct {
		second, status int
		wait           string
	}{{0, 200, ""}, {40, 200, ""}, {45, 429, "15"}, {60, 200, ""}, {61, 429, "39"}} {
		passed.Store(int64(step.second))
		if resp, _ := w.expect(w.h1, w.request("GET", "https://ok.test/", nil), step.status, ""); resp.Header.Get("Retry-After") != step.wait {
			t.Errorf("%+v: Retry-After is %q", step, resp.Header.Get("Retry-After"))
		}
	}
	w.originGot("GET /", "GET /", "GET /")
	w.listen(7, echo)
	w.connect("ok.test:7")
	w.connect("ok.test:7")
	w.refused("ok.test:7")
}

func TestUploadLimit(t *testing.T) {
	const limit = 100_000
	var got atomic.Int64
	count := func(r io.Reader) { n, _ := io.Copy(io.Discard, r); got.Add(n) }
	w := newWorld(t, func(_ http.ResponseWriter, r *http.Request) { count(r.Body) }, hosts("ok.test", "ok.test:7"),
		func(_ *world, c *gateway.Config) { c.Policy.Limits.Upload = limit })
	ended := make(chan struct{})
	w.listen(7, func(conn *net.TCPConn) { count(conn); close(ended) })
	part := strings.Repeat("x", limit*6/10)
	w.expect(w.h1, w.request("POST", "https://ok.test/", strings.NewReader(part)), 200, "")
	w.expect(w.h1, w.request("POST", "https://ok.test/", strings.NewReader(part)), 403, "limits.upload")
	w.expect(w.h1, w.request("GET", "https://ok.test/", nil, "X-Data", part), 403, "limits.upload")
	w.expect(w.h2, w.request("POST", "https://ok.test/", chunked(part)), 403, "limits.upload")
	w.say("ok.test:7", part)
	<-ended
	w.event(audit.Limit, "", "upload")
	w.event(audit.NetConnect, audit.Blocked, "ok.test:7")
	if got.Load() < int64(len(part)) || got.Load() > limit {
		t.Errorf("%d bytes left", got.Load())
	}
}
