package web

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/approval"
	"github.com/glassroom-sandbox/glassroom/internal/record/recorder"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/workspace"
)

// The callers. The last two are API keys.
const (
	person = "person"
	alice  = "alice"
	bob    = "bob"
)

// fixture is a handler over a state folder whose runs had no sandbox.
type fixture struct {
	*testing.T
	st      *store.Store
	project string
	handler http.Handler
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{T: t}
	var err error
	f.project, err = filepath.EvalSymlinks(t.TempDir())
	f.must(err)
	f.st, err = store.Open(t.TempDir())
	f.must(err)
	f.handler = New(Config{Store: f.st, Names: []string{"box.test"}, Authorize: func(token string) (Access, error) {
		if token != person && token != alice && token != bob {
			return Access{}, ErrUnknownToken
		}
		sees := func(info store.Info) bool { return token == person || info.Owner == token }
		return Access{Sees: sees, Decides: token == person}, nil
	}})
	return f
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

type testRun struct {
	*store.Run
	f     *fixture
	rec   *recorder.Recorder
	upper string
	url   string
}

func (f *fixture) begin(owner string) *testRun {
	run, err := f.st.Create(store.Info{Command: []string{"sh"}, Folder: f.project, Project: f.project, Workspace: "review", Owner: owner, Sandbox: "of-" + owner}, []byte("{}"))
	f.must(err)
	key, err := recorder.LoadKey(f.st)
	f.must(err)
	rec, err := recorder.Open(recorder.Options{Path: run.RecordPath(), Run: run.ID, Key: key})
	f.must(err)
	w, err := workspace.Create(run, workspace.Options{Roots: []string{f.project}})
	f.must(err)
	r := &testRun{run, f, rec, w.Roots()[0].Upper, "/runs/" + run.ID}
	f.Cleanup(func() {
		if run.Info().State.Live() {
			r.end()
		}
	})
	r.record(audit.Event{Kind: audit.RunStart, Argv: []string{"sh"}})
	return r
}

func (r *testRun) record(events ...audit.Event) {
	for _, e := range events {
		r.rec.Record(e)
	}
	r.rec.Flush()
}

func (r *testRun) write(name, content string) {
	path := filepath.Join(r.upper, name)
	r.f.must(os.MkdirAll(filepath.Dir(path), 0o755))
	r.f.must(os.WriteFile(path, []byte(content), 0o644))
}

func (r *testRun) end() {
	r.f.must(r.rec.Close(audit.Event{Exit: new(0)}))
	r.f.must(r.Finish(func(info *store.Info) { info.Exit = new(0) }))
}

// queue gives the run an approval queue, and returns a function that holds a request in it.
func (r *testRun) queue() func(body string) (url string, outcome <-chan error) {
	listener, err := r.Listen(approval.SocketName)
	r.f.must(err)
	queue := approval.NewQueue(r.ID, time.Minute, r.rec)
	go queue.Serve(listener)
	r.f.Cleanup(func() { queue.Close(); listener.Close() })
	return func(body string) (string, <-chan error) {
		outcome := make(chan error, 1)
		_, changed := queue.Watch()
		go func() {
			outcome <- queue.Ask(r.f.Context(), approval.Request{
				Method: "POST", Target: "https://api.test/send", Rule: "network.allow[0]", Scope: "send", Headers: []string{"X-To: all"}, Body: []byte(body),
			})
		}()
		select {
		case <-changed:
			held, _ := queue.Watch()
			return "/approvals/" + held[len(held)-1].ID, outcome
		case err := <-outcome:
			outcome <- err
			return "", outcome
		}
	}
}

type answer struct {
	*httptest.ResponseRecorder
	f    *fixture
	what string
}

// send makes a request such as "GET /runs". Headers come as name and value.
func (f *fixture) send(token, line, body string, headers ...string) answer {
	f.Helper()
	method, path, _ := strings.Cut(line, " ")
	if !strings.HasPrefix(path, Prefix) {
		path = apiPrefix + path
	}
	r := httptest.NewRequest(method, "http://127.0.0.1:7070"+path, strings.NewReader(body))
	if token != "" {
		r.Header.Set("Authorization", "Bearer "+token)
	}
	for ; len(headers) > 0; headers = headers[2:] {
		if r.Header.Set(headers[0], headers[1]); headers[0] == "Host" {
			r.Host = headers[1]
		}
	}
	a := answer{httptest.NewRecorder(), f, token + " " + line}
	f.handler.ServeHTTP(a, r)
	checkAgainstSpec(f.T, r, a.ResponseRecorder)
	return a
}

// is demands a status, and texts in the body.
func (a answer) is(status int, texts ...string) answer {
	a.f.Helper()
	if a.Code != status {
		a.f.Fatalf("%s: got %d %.500s, want %d", a.what, a.Code, a.Body, status)
	}
	for _, text := range texts {
		if !strings.Contains(a.Body.String(), text) {
			a.f.Fatalf("%s: no %q in %.2000s", a.what, text, a.Body)
		}
	}
	return a
}

func (a answer) omits(texts ...string) {
	a.f.Helper()
	for _, text := range texts {
		if strings.Contains(a.Body.String(), text) {
			a.f.Errorf("%s: %q is in %.2000s", a.what, text, a.Body)
		}
	}
}

func get[T any](f *fixture, path string) (value T) {
	f.Helper()
	f.must(json.Unmarshal(f.send(person, "GET "+path, "").is(200).Body.Bytes(), &value))
	return value
}

func (f *fixture) applied(name string) bool {
	_, err := os.Lstat(filepath.Join(f.project, name))
	return err == nil
}
