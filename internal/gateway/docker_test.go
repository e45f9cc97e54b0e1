package gateway_test

import (
	"bufio"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/gateway"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/registry"
	"github.com/glassroom-sandbox/glassroom/internal/wire/netplan"
	"github.com/glassroom-sandbox/glassroom/policy"
)

var dockerProxy = netip.AddrPortFrom(netplan.Gateway, netplan.RegistryPort).String()

func digestOf(text string) string { return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(text))) }

// shelf is a store in memory, whose images have one blob. It fetches that with one GET of the name. e2e has the real store.
type shelf struct {
	mu     sync.Mutex
	images map[string]string
}

func (s *shelf) Names() ([]string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.images)), nil
}

type openBlob struct{ *strings.Reader }

func (openBlob) Close() error { return nil }

func (s *shelf) Open(_ context.Context, name string) (*registry.Image, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	blob, ok := s.images[name]
	if !ok {
		return nil, fs.ErrNotExist
	}
	return &registry.Image{
		Manifest: registry.Document{Type: "application/vnd.oci.image.manifest.v1+json", Data: []byte("manifest of " + blob)},
		Blobs:    []string{digestOf(blob)}, Close: func() error { return nil },
		OpenBlob: func(string) (io.ReadSeekCloser, error) { return openBlob{strings.NewReader(blob)}, nil },
	}, nil
}

func (s *shelf) Fetch(ctx context.Context, name string, via http.RoundTripper, _ int64) error {
	req, _ := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+name, nil)
	resp, err := (&http.Client{Transport: via}).Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	blob, err := io.ReadAll(resp.Body)
	if err != nil || resp.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %w", blob, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.images[name] = string(blob)
	return nil
}

// newDockerWorld has an engine that may pull from registry.test/team. Its h1 goes through Docker's proxy, and its h2 does not.
func newDockerWorld(t *testing.T, handler http.HandlerFunc, allow []policy.HostRule, edits ...func(*world, *gateway.Config)) *world {
	w := newWorld(t, handler, allow, append([]func(*world, *gateway.Config){func(w *world, c *gateway.Config) {
		c.Policy.Docker = policy.Docker{Engine: true, Registries: []string{"registry.test/team", "localhost:5000"}}
		c.Images = &shelf{images: map[string]string{"docker.io/library/kept:1": "0123456789", "127.0.0.1:5001/local:1": "local"}}
		c.Upstream.RootFile = w.origin.RootFile
		now := time.Now()
		c.Now = func() time.Time { return now }
	}}, edits...)...)
	w.h1.Transport.(*http.Transport).Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: dockerProxy})
	return w
}

func (w *world) staysInside() {
	w.Helper()
	if got := w.outside(); len(got) > 0 {
		w.Errorf("the gateway reached for %q", got)
	}
}

func (w *world) pulls(want ...string) {
	w.Helper()
	var got []string
	for _, e := range w.all() {
		if e.Kind == audit.ImagePull {
			got = append(got, strings.Join(strings.Fields(fmt.Sprintln(e.Verdict, e.Op, e.Target, e.Rule, e.Outcome)), " "))
		}
	}
	if !slices.Equal(got, want) {
		w.Errorf("the pulls are %q, want %q", got, want)
	}
}

func (w *world) tunnel(target string) net.Conn {
	w.Helper()
	conn := w.connect(dockerProxy)
	fmt.Fprintf(conn, "CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n\r\n", target)
	answer := make([]byte, len("HTTP/1.1 200 OK\r\n\r\n"))
	_, err := io.ReadFull(conn, answer)
	w.check(err)
	return conn
}

func TestStoredImagesAreServedWithNoNetwork(t *testing.T) {
	w := newDockerWorld(t, nil, nil)
	const kept = "https://registry-1.docker.io/v2/library/kept"
	manifest, blob := digestOf("manifest of 0123456789"), digestOf("0123456789")
	w.get(kept+"/blobs/"+blob, 200, "0123456789") // before its manifest, as after a snapshot
	w.get("https://registry-1.docker.io/v2/", 200, "{}")
	head, _ := w.expect(w.h1, w.request("HEAD", kept+"/manifests/1", nil), 200, "")
	if h := head.Header; h.Get("Docker-Content-Digest") != manifest || head.ContentLength != 22 ||
		!strings.Contains(h.Get("Content-Type"), "oci") {
		t.Errorf("HEAD gave %v", h)
	}
	w.get(kept+"/manifests/"+manifest, 200, "manifest of")
	w.get("https://mirror.test/v2/library/kept/manifests/1?ns=docker.io", 200, "manifest of")
	if _, part := w.expect(w.h1, w.request("GET", kept+"/blobs/"+blob, nil, "Range", "bytes=7-"), 206, ""); part != "789" {
		t.Errorf("the range is %q", part)
	}
	w.get(kept+"/referrers/"+manifest, 200, `"manifests":[]`)
	w.pulls("allowed stored docker.io/library/kept:1 docker.engine ok")

	w.get("https://registry-1.docker.io/v2/library/other/blobs/"+blob, 404, "BLOB_UNKNOWN")
	w.get("https://other.test/v2/library/kept/manifests/"+manifest, 403, "not in docker.registries")
	w.get("https://registry-1.docker.io/v2/_catalog", 403, "lists no")
	w.get("https://registry.test/v2/team/../x/manifests/1", 400, "NAME_INVALID")
	w.staysInside()
}

func TestLoopbackRegistriesSpeakTLSOrNot(t *testing.T) {
	w := newDockerWorld(t, nil, nil, func(_ *world, c *gateway.Config) {
		c.Policy.Docker.Registries = append(c.Policy.Docker.Registries, "localhost:5002")
		c.Policy.Network.Forward = []uint16{5002}
	})
	if got := w.say(dockerProxy, "GET /loopback HTTP/1.0\r\n\r\n"); !strings.HasSuffix(got, "[5000,5001]\n") {
		t.Errorf("the ports are %q", got)
	}
	config := w.tls.Clone()
	config.ServerName = "127.0.0.1"
	for _, conn := range []net.Conn{w.tunnel("localhost:5001"), tls.Client(w.tunnel("localhost:5001"), config)} {
		in := bufio.NewReader(conn)
		for host, status := range map[string]int{"127.0.0.1:5001": 200, "localhost:5001": 403, "127.0.0.1:22": 403} {
			fmt.Fprintf(conn, "HEAD /v2/local/manifests/1 HTTP/1.1\r\nHost: %s\r\n\r\n", host)
			resp, err := http.ReadResponse(in, &http.Request{Method: "HEAD"})
			if w.check(err); resp.Body.Close() != nil || resp.StatusCode != status {
				t.Errorf("%s gave %d", host, resp.StatusCode)
			}
		}
	}
	w.staysInside()
}

func TestPullsKeepToThePolicy(t *testing.T) {
	w := newDockerWorld(t, nil, hosts("pushed.test"))
	w.get("https://registry.test/v2/team/app/manifests/1", 200, "manifest of hello")
	w.get("https://registry.test/v2/team/app/manifests/1", 200, "manifest of hello")
	w.get("https://registry.test/v2/teams/app/manifests/1", 403, "--use docker:registry.test/teams/app")
	// containerd shows a message only after it has been made to ask with GET.
	w.expect(w.h1, w.request("HEAD", "https://registry.test/v2/teams/app/manifests/1", nil, "User-Agent", "containerd-client/v2"), 405, "")
	for _, method := range []string{"POST", "PUT", "PATCH", "DELETE", "GET"} {
		w.expect(w.h1, w.request(method, "https://pushed.test/v2/app/blobs/uploads/", nil), 403, "cannot be pushed")
	}
	w.expect(w.h1, w.request("PUT", "https://registry.test/v2/team/app/manifests/1", strings.NewReader("{}")), 403, "cannot be pushed")
	w.originGot("GET /team/app:1")
	w.pulls("allowed fetch registry.test/team/app:1 docker.registries[0] ok", "blocked registry.test/teams/app:1 docker.registries",
		"blocked push pushed.test/app default", "blocked push registry.test/team/app default")

	// The docker command's lookup is answered, and opens nothing.
	w.refused("registry.test:443")
	w.event(audit.DNSQuery, audit.Allowed, "registry.test")
	w.event(audit.NetConnect, audit.Blocked, "registry.test:443")
}

func TestARegistryCannotSendAPullAnywhere(t *testing.T) {
	w := newDockerWorld(t, func(w http.ResponseWriter, r *http.Request) {
		if _, host, ok := strings.Cut(r.URL.Path, "/to:"); ok {
			http.Redirect(w, r, "https://"+host+"/layer", http.StatusFound)
		} else if strings.Contains(r.URL.Path, "locked") {
			http.Error(w, "wrong password hunter2", http.StatusUnauthorized)
		}
	}, nil, func(_ *world, c *gateway.Config) {
		c.Policy.Docker.Registries = []string{"registry.test", "private.test", "denied.test"}
		c.Policy.Network.Deny = []string{"denied.test"}
		c.Policy.Network.Hosts = map[string]string{"registry.test": "11.0.0.9"}
	})
	w.get("https://registry.test/v2/to/manifests/cdn.test", 200, "manifest")
	w.get("https://private.test/v2/to/manifests/private-cdn.test", 200, "manifest")
	w.get("https://denied.test/v2/app/manifests/1", 403, "in network.deny")
	for tag, rule := range map[string]string{"denied.test": "network.deny[0]", "private-cdn.test": "default", "10.0.0.8": "default"} {
		_, body := w.expect(w.h1, w.request("GET", "https://registry.test/v2/to/manifests/"+tag, nil), 403, "does not allow")
		if strings.Contains(body, "10.0.0.7") {
			t.Errorf("the sandbox was told an address: %s", body)
		}
		if e := w.event(audit.ImagePull, audit.Blocked, "registry.test/to:"+tag); e.Rule != rule {
			t.Errorf("%s was blocked by %s", tag, e.Rule)
		}
	}
	_, body := w.expect(w.h1, w.request("GET", "https://registry.test/v2/locked/manifests/1", nil), 403, "docker login registry.test")
	if all := fmt.Sprint(body, w.all(), w.outside()); strings.Contains(all, "hunter2") || strings.Contains(all, "11.0.0.9") {
		t.Errorf("the registry's words were passed on, or network.hosts was used: %s", all)
	}
}

func TestPullsTrustNoRootOfThePolicy(t *testing.T) {
	w := newDockerWorld(t, nil, nil, func(_ *world, c *gateway.Config) { c.Upstream.RootFile = "" })
	w.get("https://registry.test/v2/team/app/manifests/1", 403, "does not trust the certificate")
}

func TestPullsCountAgainstLimits(t *testing.T) {
	for rule, limit := range map[string]func(*policy.Policy){
		"limits.disk":   func(p *policy.Policy) { p.Limits.Disk = 8 },
		"limits.upload": func(p *policy.Policy) { p.Limits.Upload = 30 },
		"network.rate":  func(p *policy.Policy) { p.Network.Rate = policy.Rate{Count: 1, Per: time.Hour} },
	} {
		t.Run(rule, func(t *testing.T) {
			w := newDockerWorld(t, nil, nil, func(_ *world, c *gateway.Config) { limit(c.Policy) })
			w.get("https://registry.test/v2/team/app/manifests/1", 200, "hello")
			w.get("https://registry.test/v2/team/app/manifests/2", 403, "refused to pull")
			if e := w.event(audit.ImagePull, audit.Blocked, "registry.test/team/app:2"); e.Rule != rule {
				t.Errorf("blocked by %s", e.Rule)
			}
		})
	}
}

func TestASlowFetchKeepsItsClientAsking(t *testing.T) {
	arrived := make(chan struct{})
	w := newDockerWorld(t, func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-arrived:
		case <-r.Context().Done():
		}
	}, nil, func(_ *world, c *gateway.Config) { c.PullPatience = time.Millisecond })
	const address = "https://registry.test/v2/team/app/manifests/1"
	w.expect(w.h1, w.request("GET", address, nil, "User-Agent", "containerd-client/v2"), 429, "still downloading")
	w.h1.CheckRedirect = func(_ *http.Request, earlier []*http.Request) error {
		if len(earlier) == 8 {
			close(arrived) // Docker's older client now waits for as long as it takes
		}
		return nil
	}
	w.get(address, 200, "manifest")
	w.originGot("GET /team/app:1")
	w.pulls("allowed fetch registry.test/team/app:1 docker.registries[0] ok")
}

type narrowing struct{ open bool }

func (narrowing) Gate(string, netip.Addr) policy.Decision {
	return policy.Decision{Verdict: policy.Allow}
}
func (narrowing) Headers(string) http.Header { return nil }
func (n narrowing) IsOpen() bool             { return n.open }

func TestANarrowedOrCutNetworkFetchesNothing(t *testing.T) {
	w := newDockerWorld(t, nil, nil)
	w.h1.Transport.(*http.Transport).DisableKeepAlives = true
	w.gateway.Narrow(narrowing{})
	w.get("https://registry.test/v2/team/app/manifests/1", 403, "network options")
	w.get("https://registry-1.docker.io/v2/library/kept/manifests/1", 200, "manifest")
	w.staysInside()
	w.gateway.Narrow(narrowing{open: true})
	w.get("https://registry.test/v2/team/app/manifests/1", 200, "manifest")
	w.gateway.Cut()
	w.refused(dockerProxy)
}

func TestThereIsNoProxyWithoutAnEngine(t *testing.T) {
	w := newWorld(t, nil, hosts("*"), func(_ *world, c *gateway.Config) { c.Images = &shelf{} })
	w.refused(dockerProxy)
}

// Each request is made directly and through the proxy, and must leave the same record.
func TestOtherRequestsAreTreatedAsAnyProgramsAre(t *testing.T) {
	allow := append(hosts("open.test", "private.test", "open.test:8443"),
		policy.HostRule{Host: "api.test", Requests: []policy.RequestRule{{Path: "/v2/items"}}},
		policy.HostRule{Host: "unread.test", Inspect: new(false)})
	for address, status := range map[string]int{
		"https://open.test/file": 200, "http://open.test/file": 200, "https://api.test/v2/items": 200, "https://api.test/v2/users": 403,
		"https://private.test/": 403, "https://unlisted.test/": 403, "http://open.test:81/": 403, "https://11.0.0.7/": 403,
		"http://198.18.0.1:81/": 403, "https://open.test:8443/": 200, "https://unread.test/": 200, "https://registry.test/other": 403,
	} {
		t.Run(address, func(t *testing.T) {
			w := newDockerWorld(t, nil, allow)
			direct := w.h1.Transport.(*http.Transport).Clone()
			direct.Proxy = nil
			record := func(from int) (lines []string) {
				for _, e := range w.all()[from:] {
					line := fmt.Sprint(e.Kind, e.Verdict, e.Target, e.Protocol, e.Rule, e.Reason)
					if e.Op != "close" && !slices.Contains(lines, line) {
						lines = append(lines, line)
					}
				}
				return lines
			}
			// A request's event follows its answer.
			settle := func(from, lines int) []string {
				for deadline := time.Now().Add(patience); len(record(from)) < lines && time.Now().Before(deadline); {
					time.Sleep(time.Millisecond)
				}
				return record(from)
			}
			resp, err := direct.RoundTrip(w.request("GET", address, nil))
			if err == nil {
				_, _ = io.Copy(io.Discard, resp.Body)
				resp.Body.Close()
				if !strings.Contains(address, "8443") && !strings.Contains(address, "unread") {
					settle(0, 3)
				}
			}
			want, from := record(0), len(w.all())
			w.get(address, status, "")
			if got := settle(from, len(want)); !slices.Equal(got, want) {
				t.Errorf("through the proxy:\n%s\ndirectly:\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
			}
		})
	}
}

func TestTheProxyLeadsNowhereElse(t *testing.T) {
	w := newDockerWorld(t, nil, []policy.HostRule{{Host: "*", AnyPort: true}})
	for _, address := range []string{"http://localhost:5000/", "https://127.0.0.1:5001/x", "http://" + dockerProxy + "/loopback"} {
		w.get(address, 403, "Glassroom refused")
	}
	for _, text := range []string{"GET /x HTTP/1.0\r\n\r\n", "CONNECT a.test HTTP/1.0\r\n\r\n", "GET https://a.test/ HTTP/1.0\r\n\r\n"} {
		if got := w.say(dockerProxy, text); !strings.Contains(got, " 400 ") {
			t.Errorf("%q gave %q", text, got)
		}
	}
	conn := w.tunnel("a.test:80")
	fmt.Fprint(conn, "GET / HTTP/1.0\r\nHost: b.test\r\n\r\n")
	if got, _ := io.ReadAll(conn); !strings.Contains(string(got), "is not the host connected to") {
		t.Errorf("another Host gave %q", got)
	}
	w.staysInside()
}
