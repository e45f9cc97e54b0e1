//go:build integration

package kube

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/kubetest"
)

const (
	storedValue  = "value-of-a-kubernetes-secret"
	vaultedValue = "value-that-vault-holds"
	vaultToken   = "token-of-the-test-vault"
	// The sink refuses every batch that has this word.
	unsendable = "unsendable"
)

// world is the cluster as one test sees it.
type world struct {
	*kubetest.Cluster
	*testing.T
	*shared
}

type shared struct {
	service string // the fronts' URL

	mu    sync.Mutex
	heard map[string]string // all that each path of the test's server has been sent
}

func newWorld(t *testing.T) *world {
	w := &world{T: t, shared: &shared{heard: map[string]string{}}}
	listener, err := net.Listen("tcp", kubetest.Host+":80")
	w.must(err)
	go func() { _ = http.Serve(listener, w.shared) }() // it ends with the test
	vault := exec.Command("vault", "server", "-dev", "-dev-no-store-token", "-dev-root-token-id="+vaultToken,
		"-dev-listen-address="+kubetest.Host+":8200")
	w.must(vault.Start())
	w.Cluster, err = kubetest.Start()
	w.must(err)
	w.await(func() error {
		_, err := kubetest.Client{URL: "http://" + kubetest.Host + ":8200"}.Call("POST", "/v1/secret/data/app",
			`{"data":{"token":"`+vaultedValue+`"}}`, "X-Vault-Token", vaultToken)
		return err
	})
	if w.service, err = w.Deploy(policy, settings, objects); err != nil {
		w.report()
		t.Fatal(err)
	}
	w.startRegistry()
	return w
}

func (s *shared) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	if strings.Contains(string(body), unsendable) {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.heard[r.URL.Path] += r.Header.Get("Authorization") + string(body)
	fmt.Fprint(w, "heard")
}

func (s *shared) heardAt(path string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.heard[path]
}

func (w *world) under(t *testing.T) *world { return &world{w.Cluster, t, w.shared} }

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

// ok takes the results of a call that must succeed.
func (w *world) ok(out string, err error) string {
	w.Helper()
	w.must(err)
	return out
}

func (w *world) equal(what, got, want string) {
	w.Helper()
	if got != want {
		w.Errorf("%s: got %q, want %q", what, got, want)
	}
}

func (w *world) await(check func() error) {
	w.Helper()
	start := time.Now()
	w.must(kubetest.Await(check))
	if waited := time.Since(start); waited > 2*time.Second {
		w.Log("waited", waited.Round(time.Second))
	}
}

func (w *world) kubectl(args ...string) string {
	w.Helper()
	return w.ok(w.Kubectl("", args...))
}

// awaitOutput waits until kubectl prints what is wanted.
func (w *world) awaitOutput(want string, args ...string) {
	w.Helper()
	w.await(func() error {
		got, err := w.Kubectl("", args...)
		if err == nil && got != want {
			err = fmt.Errorf("kubectl %s: got %q, want %q", args, got, want)
		}
		return err
	})
}

func refusedAs(err error, status int, words string) error {
	if refusal, ok := errors.AsType[*kubetest.Refusal](err); !ok || refusal.Status != status || !strings.Contains(refusal.Body, words) {
		return fmt.Errorf("want status %d and %q, got %v", status, words, fmt.Sprint(err))
	}
	return nil
}

func (w *world) refused(err error, status int, words string) {
	w.Helper()
	w.must(refusedAs(err, status, words))
}

// client has a key of its own, whose sandboxes are killed when the test ends.
func (w *world) client(flags ...string) kubetest.Client {
	w.Helper()
	c := kubetest.Client{URL: w.service, Key: w.ok(w.NewKey(w.Name(), flags...))}
	w.Cleanup(func() { w.revoke(c) })
	return c
}

func (w *world) revoke(c kubetest.Client) {
	_ = exec.Command(w.Program("glassroom-kube"), "key", "revoke", c.Key).Run() // testNothingLeft sees a failure
}

func (w *world) create(c kubetest.Client, template string) kubetest.Sandbox {
	w.Helper()
	s, err := c.Create(`{"timeout":1800,"templateID":"` + template + `"}`)
	w.must(err)
	return s
}

// front is one replica.
type front struct {
	kubetest.Client
	pod, node string
}

// fronts waits for both, and returns them in the order of their nodes.
func (w *world) fronts(c kubetest.Client) (both [2]front) {
	w.Helper()
	w.await(func() error {
		lines := strings.Fields(w.kubectl("get", "pods", "-l", "glassroom/kind=front", "--sort-by", ".spec.nodeName", "-o",
			"jsonpath={range .items[*]}{.metadata.name},{.spec.nodeName},{.status.podIP} {end}"))
		if len(lines) != 2 {
			return fmt.Errorf("the fronts are %q", lines)
		}
		for i, line := range lines {
			field := strings.Split(line, ",")
			if field[2] == "" {
				return fmt.Errorf("%s has no address", field[0])
			}
			both[i] = front{kubetest.Client{URL: "http://" + field[2] + ":8790", Key: c.Key}, field[0], field[1]}
			if _, err := both[i].Call("GET", "/health", ""); err != nil {
				return err
			}
		}
		return nil
	})
	return both
}

// awaitWarm waits until a front counts n warm pods.
func (w *world) awaitWarm(c kubetest.Client, n int) {
	w.Helper()
	w.await(func() error {
		metrics, err := c.Call("GET", "/metrics", "")
		if err == nil && !strings.Contains(metrics, `{state="warm"} `+strconv.Itoa(n)+"\n") {
			err = fmt.Errorf("want %d warm pods in %.300s", n, metrics)
		}
		return err
	})
}

// changeSettings replaces the operator's settings while the fronts run.
func (w *world) changeSettings(text string) {
	w.Helper()
	w.kubectl("patch", "configmap/glassroom", "-p", `{"data":{"settings.yaml":`+strconv.Quote(text)+`}}`)
}
