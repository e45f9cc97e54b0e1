package secrets

import (
	"encoding/base64"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/audittest"
	"github.com/glassroom-sandbox/glassroom/policy"
)

const realValue = "real/value+with&marks"

// configFor binds each secret to api.test. The sources are NAME=FROM.
func configFor(t testing.TB, env Environ, change func(*policy.Secret), sources ...string) Config {
	t.Helper()
	p := policy.Default(policy.Standard)
	p.Workspace.Path = env.get("WORKSPACE")
	p.Network.Allow = []policy.HostRule{{Host: "api.test"}, {Host: "ok.test"}}
	p.Secrets = map[string]policy.Secret{}
	for _, source := range sources {
		name, from, _ := strings.Cut(source, "=")
		s := policy.Secret{From: from, Hosts: []string{"api.test"}}
		if change != nil {
			change(&s)
		}
		p.Secrets[name] = s
	}
	rules, err := p.Compile()
	if err != nil {
		t.Fatal(err)
	}
	return Config{Secrets: p.Secrets, Rules: rules, Environ: append(env, "REAL="+realValue), LeaseDir: t.TempDir()}
}

func start(t testing.TB, config Config) (*Broker, error) {
	b, err := Open(t.Context(), config)
	if err != nil {
		return nil, err
	}
	t.Cleanup(func() { b.Close(t.Context()) })
	return b, b.Start(new(audittest.Sink), nil)
}

func mustOpen(t testing.TB, config Config) *Broker {
	t.Helper()
	b, err := start(t, config)
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func (b *Broker) events(kind audit.Kind) []audit.Event {
	return b.sink.(*audittest.Sink).Of(kind)
}

func (b *Broker) inside(name string) string { return Environ(b.Env()).get(name) }

func bearing(text string) *http.Request {
	req := httptest.NewRequest(http.MethodGet, "https://api.test/", nil)
	req.Header.Set("X-Key", text)
	return req
}

// sent returns what api.test gets for a secret's placeholder.
func (b *Broker) sent(name string) (string, error) {
	req := bearing(b.inside(name))
	err := b.Swap(req, "api.test", 443, true)
	return req.Header.Get("X-Key"), err
}

func (b *Broker) expect(t *testing.T, name, want string) {
	t.Helper()
	if got, err := b.sent(name); got != want || err != nil {
		t.Errorf("%s was sent as %q, %v; want %q", name, got, err, want)
	}
	if b.Scrubber().String(want) == want {
		t.Errorf("the value of %s is not masked", name)
	}
}

func writeFile(t *testing.T, path, text string) string {
	t.Helper()
	_ = os.MkdirAll(filepath.Dir(path), 0o700)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestSwapInHeadersBasicAndQuery(t *testing.T) {
	b := mustOpen(t, configFor(t, nil, nil, "T=env:REAL"))
	p := b.inside("T")
	req := httptest.NewRequest(http.MethodPost, "https://api.test/"+p+"?b=%2f&key="+p, strings.NewReader(p))
	req.SetBasicAuth("x", p)
	req.Header["X-Key"] = []string{"Bearer " + p, "Basic " + p, "basic  eDp5"}
	if err := b.Swap(req, "api.test", 443, true); err != nil {
		t.Fatal(err)
	}
	_, password, _ := req.BasicAuth()
	body, _ := io.ReadAll(req.Body)
	got := strings.Join(append(req.Header["X-Key"], password, req.URL.RawQuery, req.URL.Path, string(body)), "|")
	want := strings.ReplaceAll("Bearer R|Basic R|basic  eDp5|R|b=%2f&key=real%2Fvalue%2Bwith%26marks|", "R|", realValue+"|") + "/" + p + "|" + p
	if got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	if uses := b.events(audit.SecretUse); len(uses) != 1 || uses[0].Verdict != audit.Allowed || uses[0].Secret != "T" {
		t.Errorf("recorded %+v", uses)
	}
}

func TestWhereAValueDoesNotGo(t *testing.T) {
	for name, c := range map[string]struct {
		host, method string
		plain        bool
		times        int
		ttl          policy.Duration
		revoke       bool
		refusal      string
	}{
		"another host": {host: "ok.test"},
		"a subdomain":  {host: "x.api.test"},
		"plain HTTP":   {host: "api.test", plain: true, refusal: "only over TLS"},
		"TRACE":        {host: "api.test", method: "TRACE", refusal: "TRACE"},
		"expired":      {host: "api.test", ttl: 1, refusal: "has expired"},
		"revoked":      {host: "api.test", revoke: true, refusal: "revoked"},
		"repeated":     {host: "api.test", times: maxSwaps, refusal: "more than 16 times"},
	} {
		b := mustOpen(t, configFor(t, nil, func(s *policy.Secret) { s.TTL = c.ttl }, "T=env:REAL"))
		if c.revoke {
			b.RevokeAll()
		}
		text := strings.Repeat(b.inside("T"), c.times+1)
		req := bearing(text)
		req.Method = c.method
		err := b.Swap(req, c.host, 443, !c.plain)
		if req.Header.Get("X-Key") != text || (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%s: sent %q, %v", name, req.Header.Get("X-Key"), err)
		}
		if uses := b.events(audit.SecretUse); len(uses) != 1 || uses[0].Verdict != audit.Blocked {
			t.Errorf("%s: recorded %+v", name, uses)
		}
	}
	b := mustOpen(t, configFor(t, nil, func(s *policy.Secret) { s.PlainHTTP, s.TTL = true, policy.Duration(time.Hour) }, "T=env:REAL"))
	if req := bearing(b.inside("T")); b.Swap(req, "api.test", 80, false) != nil || req.Header.Get("X-Key") != realValue {
		t.Error("plain_http within its ttl was not swapped")
	}
}

func TestPlaceholdersArePerRun(t *testing.T) {
	config := configFor(t, Environ{"KEY=sk-ant-api03-abcdefgh"}, nil, "T=env:KEY")
	first, second := mustOpen(t, config), mustOpen(t, config)
	req := bearing(first.inside("T"))
	if err := second.Swap(req, "api.test", 443, true); err != nil || req.Header.Get("X-Key") != first.inside("T") || !strings.HasPrefix(first.inside("T"), "sk-ant-api03-") {
		t.Errorf("sent %q, %v", req.Header.Get("X-Key"), err)
	}
}

func TestSources(t *testing.T) {
	project := t.TempDir()
	hidden := writeFile(t, filepath.Join(project, ".env"), "from-file\r\n")
	env := Environ{"WORKSPACE=" + project, "PATH=" + os.Getenv("PATH"), "TINY=abc"}
	b := mustOpen(t, configFor(t, env, func(s *policy.Secret) { s.Optional, s.Value = true, "handed-over" },
		"F=file:"+hidden, `C=command:echo "$REAL"; sleep 1 &`, "V=value", "ABSENT=env:NOPE", "LINES=command:printf 'two\\nlines'"))
	b.expect(t, "F", "from-file")
	b.expect(t, "C", realValue)
	b.expect(t, "V", "handed-over")
	if got := b.Expand("${secrets.F},${secrets.ABSENT}"); got != b.inside("F")+"," || len(b.Env()) != 4 {
		t.Errorf("expanded to %q with %q", got, b.Env())
	}
	if _, err := b.sent("LINES"); err == nil || !strings.Contains(err.Error(), "line break") {
		t.Errorf("two lines in a header: %v", err)
	}

	for from, want := range map[string]string{
		"env:NOPE":                      "the variable NOPE is not set",
		"env:TINY":                      "the value has 3 bytes",
		"file:/no/such":                 "does not exist",
		"file:/dev/zero":                "over 64 KiB",
		"command:yes":                   "over 64 KiB",
		"command:false":                 "its command failed (exit status 1)",
		"command:true":                  "printed nothing",
		"command:echo $REAL >&2; false": "exit status 1): *****",
		"vault:a#b":                     "VAULT_ADDR is not set",
		"login:codex":                   "run `codex login` on the host",
		"file:" + writeFile(t, filepath.Join(project, "value.txt"), "visible"): "the sandbox can read",
	} {
		_, err := start(t, configFor(t, append(env, "HOME="+t.TempDir()), nil, "A=env:REAL", "T="+from))
		if err == nil || !strings.HasPrefix(err.Error(), "secret T: ") || !strings.Contains(err.Error(), want) ||
			strings.HasSuffix(err.Error(), ": ") {
			t.Errorf("%s: %v", from, err)
		}
	}
}

func TestDecoys(t *testing.T) {
	config := configFor(t, nil, nil)
	config.Decoys = true
	b := mustOpen(t, config)
	token, file := b.inside(decoyVariable), b.Files()[decoyFile]
	post := func(body string) error {
		req := httptest.NewRequest(http.MethodPost, "/", iotest.OneByteReader(strings.NewReader(body)))
		err := b.Decoys(req, "ok.test")
		if err == nil {
			_, err = io.ReadAll(req.Body)
		}
		return err
	}
	if err := post("nothing to see"); err != nil || len(b.events(audit.Alert)) != 0 {
		t.Errorf("a clean request: %v", err)
	}
	for i, err := range []error{post(file), post(base64.StdEncoding.EncodeToString([]byte(file))), b.Decoys(bearing(token), "ok.test")} {
		if err == nil {
			t.Errorf("request %d passed", i)
		}
	}
	if !b.DecoysIn(strings.ToLower(token)+".no.test", "no.test") || len(b.events(audit.Alert)) != 4 {
		t.Errorf("alerts: %+v", b.events(audit.Alert))
	}
}

func FuzzSwap(f *testing.F) {
	f.Add("Basic @", "a=@&%zz")
	f.Add("bAsIc  eDp5==", "glassroom")
	b := mustOpen(f, configFor(f, nil, nil, "T=env:REAL"))
	f.Fuzz(func(t *testing.T, header, query string) {
		for host, with := range map[string]string{"ok.test": b.inside("T"), "api.test": "0" + Mark} {
			header, query := strings.ReplaceAll(header, "@", with), strings.ReplaceAll(query, "@", with)
			req := bearing(header)
			req.URL.RawQuery = query
			if _ = b.Swap(req, host, 443, true); req.Header.Get("X-Key") != header || req.URL.RawQuery != query {
				t.Errorf("for %s, %q and %q became %q and %q", host, header, query, req.Header.Get("X-Key"), req.URL.RawQuery)
			}
		}
	})
}

func TestLeasesOfFormat1Open(t *testing.T) {
	j := &journal{dir: t.TempDir()}
	if err := errors.Join(os.CopyFS(j.dir, os.DirFS("../../../testdata/v1/state/leases")), j.take("EXAMPLE")); err != nil {
		t.Fatal(err)
	}
	defer j.close()
	// With no Vault set up, they are read and kept.
	err := j.sweep(t.Context(), nil)
	if got := j.file; err != nil || got.Address != "https://vault.test:8200" || got.Namespace != "team" || len(got.Leases) != 1 || got.Leases[0].ID != "database/creds/app/7" {
		t.Errorf("got %+v: %v", got, err)
	}
}
