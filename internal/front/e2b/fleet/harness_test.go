package fleet_test

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/fleet"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/keys"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/local"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/runner"
	"github.com/glassroom-sandbox/glassroom/internal/front/kube/cluster"
	"github.com/glassroom-sandbox/glassroom/internal/front/kube/front"
	"github.com/glassroom-sandbox/glassroom/internal/front/kube/wire"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/store/snapshot"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/gatewaytest"
	"github.com/glassroom-sandbox/glassroom/policy"
	"github.com/google/go-containerregistry/pkg/registry"
)

const testPolicy = `
version: 1
user: root
filesystem: {root: ephemeral}
workspace: {mode: none}
limits: {time: 1h}
network:
  allow: [ok.test, "api.test:%d", {host: "api.test:%d", inspect: true}]
  hosts: {api.test: 127.0.0.1}
  ca: [%q]
`

// policyFor lets sandboxes reach an origin as api.test.
func policyFor(origin *gatewaytest.Origin) string {
	return fmt.Sprintf(testPolicy, origin.TLS, origin.Plain, origin.RootFile)
}

// newOrigin answers with the header X-Token that it got.
func newOrigin(t *testing.T) *gatewaytest.Origin {
	return gatewaytest.NewOrigin(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, "got ", r.Header.Get("X-Token")) })
}

const plenty = 16 << 30

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Error(err)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newRunnerConfig(t *testing.T, text []byte) runner.Config {
	p, err := policy.Parse(text, policy.ParseOptions{Name: "policy.yaml", Dir: "/"})
	check(t, err)
	st, err := store.Open(filepath.Join(t.TempDir(), "state"))
	check(t, err)
	return runner.Config{Store: st, Policy: p, Environ: []string{"PATH=/usr/bin:/bin", "HOME=" + t.TempDir()}, Notice: notices(t)}
}

// notices logs until the test ends.
func notices(t *testing.T) func(string) {
	return func(text string) {
		if t.Context().Err() == nil {
			t.Log(text)
		}
	}
}

// site is where a backend keeps its state, which outlives a server.
type site struct {
	open func() fleet.Backend
	keys keys.Store
	// saved is the folder under which saved states lie.
	saved string
	// accounts is the folder of the keys' own, and registry the address of one that builds may use.
	accounts, registry string
	origin             *gatewaytest.Origin
	// free is the memory that a local backend finds.
	free *atomic.Int64
}

func newRegistry(t *testing.T) string {
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func localSite(t *testing.T) site {
	s := site{origin: newOrigin(t), registry: newRegistry(t), free: new(atomic.Int64)}
	config := local.Config{Config: newRunnerConfig(t, []byte(policyFor(s.origin))), MaxSandboxes: 10, Warm: 1, Registries: []string{s.registry}}
	s.free.Store(plenty)
	config.Memory = func() local.Memory { return local.Memory{Free: s.free.Load(), Total: plenty} }
	s.keys, s.saved, s.accounts = keys.Open(config.Store), config.Store.Path("server"), config.Store.Path("server", "accounts")
	s.open = func() fleet.Backend {
		backend, err := local.Open(config)
		must(t, err)
		must(t, backend.Begin(t.Context()))
		return backend
	}
	return s
}

func clusterSite(t *testing.T) site {
	fake, client := newFakeCluster(t)
	s := site{keys: cluster.Keys{ConfigMaps: client.ConfigMaps}, saved: fake.volume + "/saved", accounts: fake.volume + "/accounts"}
	s.origin, s.registry = newOrigin(t), newRegistry(t)
	settings := fmt.Sprintf("{version: 1, templates: {base: {warm: 1}}, builds: {repository: '%s/built', registries: ['%[1]s']}}", s.registry)
	_, err := client.ConfigMaps.Create(t.Context(), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "glassroom"},
		Data:       map[string]string{wire.PolicyFile: policyFor(s.origin), "settings.yaml": settings},
	})
	must(t, err)
	_, err = client.PodTemplates.Create(t.Context(), &corev1.PodTemplate{
		ObjectMeta: metav1.ObjectMeta{Name: cluster.TemplateName},
		Template: corev1.PodTemplateSpec{Spec: corev1.PodSpec{
			Containers: []corev1.Container{{Name: "glassroom", Image: "glassroom"}}, Volumes: []corev1.Volume{{Name: "shared"}},
		}},
	})
	must(t, err)
	s.open = func() fleet.Backend {
		backend, err := front.Open(front.Options{Client: client, Secret: make([]byte, 32), Volume: fake.volume, Notice: notices(t)})
		must(t, err)
		return backend
	}
	return s
}

// world is a server over one backend, and a client with one key.
type world struct {
	*testing.T
	site
	*server
	key, keyID string
}

type server struct {
	url  string
	stop func()
}

// onEachBackend runs a test of the contract, with a key that has a quota.
func onEachBackend(t *testing.T, running, stored int, test func(w *world)) {
	t.Parallel()
	for name, newSite := range map[string]func(*testing.T) site{"local": localSite, "kubernetes": clusterSite} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := &world{T: t, site: newSite(t), server: &server{}}
			w.start()
			defer func() { w.stop() }()
			test(w.withKey(running, stored))
		})
	}
}

func (w *world) start() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(w.T, err)
	s := e2b.New(w.open(), e2b.Config{Notice: notices(w.T), Domain: "localhost", OpenMetrics: true})
	ctx, cancel := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() { check(w.T, s.Serve(ctx, listener)) })
	w.url, w.stop = "http://"+listener.Addr().String(), func() { cancel(); serving.Wait() }
}

func (w *world) withKey(running, stored int) *world {
	quota := keys.DefaultQuota()
	quota.Sandboxes, quota.Stored, quota.Rate = running, stored, 1000
	return w.withQuota(quota)
}

func (w *world) withQuota(quota keys.Quota) *world {
	secret, key, err := keys.Create(w.Context(), w.keys, "", quota)
	must(w.T, err)
	other := *w
	other.key, other.keyID = secret, key.ID
	return &other
}

var client = &http.Client{Transport: &http.Transport{}, Timeout: 2 * time.Minute}

// try makes a request such as "GET /sandboxes". Headers are pairs of name and value.
func (w *world) try(request, body string, headers ...string) (status int, answer string) {
	method, path, _ := strings.Cut(request, " ")
	req, err := http.NewRequest(method, w.url+path, strings.NewReader(body))
	if err != nil {
		return 0, err.Error()
	}
	req.Header.Set("X-Api-Key", w.key)
	for pair := range slices.Chunk(headers, 2) {
		req.Header.Set(pair[0], pair[1])
	}
	resp, err := client.Do(req)
	if err != nil {
		return 0, err.Error()
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	check(w.T, err)
	return resp.StatusCode, string(data)
}

// expect is try, and demands a status and a text in the answer.
func (w *world) expect(status int, text, request, body string, headers ...string) string {
	w.Helper()
	got, answer := w.try(request, body, headers...)
	if got != status || !strings.Contains(answer, text) {
		w.Fatalf("%s %s: got %d %.1000q, want %d with %q", request, body, got, answer, status, text)
	}
	return answer
}

// await repeats a request until it has a status and a text.
func (w *world) await(status int, text, request string, headers ...string) {
	w.Helper()
	for late := time.Now().Add(time.Minute); time.Now().Before(late); time.Sleep(50 * time.Millisecond) {
		if got, answer := w.try(request, "", headers...); got == status && strings.Contains(answer, text) {
			return
		}
	}
	w.expect(status, text, request, "", headers...)
}

func decode[T any](w *world, answer string) (value T) {
	w.Helper()
	must(w.T, json.Unmarshal([]byte(answer), &value))
	return value
}

type sandbox struct {
	ID    string    `json:"sandboxID"`
	Token string    `json:"envdAccessToken"`
	End   time.Time `json:"endAt"`
}

func (w *world) create(options string, headers ...string) sandbox {
	w.Helper()
	return decode[sandbox](w, w.expect(201, "", "POST /sandboxes", "{"+options+"}", headers...))
}

// route turns "POST /pause" into that request for the sandbox.
func (s sandbox) route(request string) string {
	method, below, _ := strings.Cut(request, " ")
	return method + " /sandboxes/" + s.ID + below
}

// daemon is the headers that lead a request to the sandbox's daemon.
func (s sandbox) daemon(headers ...string) []string {
	return append(headers, "E2b-Sandbox-Id", s.ID, "X-Access-Token", s.Token)
}

// sh runs a script in a sandbox, and demands that it succeeds.
func (w *world) sh(s sandbox, script string) {
	w.Helper()
	message := fmt.Sprintf(`{"process":{"cmd":"/bin/sh","args":["-c",%q]}}`, script)
	framed := string(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message)))) + message
	w.expect(200, "exit status 0", "POST /process.Process/Start", framed, s.daemon("Content-Type", "application/connect+json")...)
}

// savedMemory is how many bytes of sandboxes' memory the backend stores, in how many saved states.
func (w *world) savedMemory() (bytes int64, states int) {
	memory := snapshot.MemoryNames()
	// A state may be deleted meanwhile.
	_ = filepath.Walk(w.saved, func(_ string, info fs.FileInfo, err error) error {
		switch {
		case err != nil:
		case info.Name() == "scratch":
			return fs.SkipDir
		case info.Name() == snapshot.ManifestName:
			states++
		case slices.Contains(memory[:], info.Name()) && !info.IsDir():
			bytes += info.Size()
		}
		return nil
	})
	return bytes, states
}
