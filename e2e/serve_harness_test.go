package e2e

import (
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// server is a `glassroom serve` on a free port of loopback. It ends with the test.
type server struct {
	*sandboxtest.Host
	Job      *sandboxtest.Job
	URL, Key string
	Client   *http.Client
}

// serve starts a server with flags, and makes a key for it.
func serve(h *sandboxtest.Host, flags ...string) *server {
	h.T.Helper()
	s := &server{Host: h, Key: newKey(h), Client: newClient()}
	s.start(flags...)
	return s
}

func newClient() *http.Client {
	return &http.Client{Transport: &http.Transport{}, Timeout: 2 * time.Minute}
}

func newKey(h *sandboxtest.Host, flags ...string) string {
	h.T.Helper()
	return strings.TrimSpace(h.Glassroom(append([]string{"key", "create"}, flags...)...).OK().Stdout)
}

func (s *server) start(flags ...string) {
	s.T.Helper()
	job := s.Start(s.CLI(append([]string{"serve", "--listen=127.0.0.1:0"}, flags...)...))
	s.T.Cleanup(func() {
		s.Client.CloseIdleConnections()
		_ = job.Cmd.Process.Signal(syscall.SIGTERM) // it may have been stopped already
		if result := job.Wait(); s.T.Failed() {
			s.T.Log("the server:", result)
		}
	})
	s.Job = job.Await("E2B_API_KEY")
	_, rest, _ := strings.Cut(job.Stdout.String(), "E2B_API_URL=")
	s.URL, _, _ = strings.Cut(rest, "\n")
}

// As is the same server, called with another key.
func (s *server) As(key string) *server {
	other := *s
	other.Key = key
	return &other
}

// answer is a server's reply.
type answer struct {
	Status int
	Header http.Header
	Body   string
	asked  string
	host   *sandboxtest.Host
}

// Ask makes a request with the key. Headers are pairs of name and value, Host among them.
func (s *server) Ask(method, path, body string, headers ...string) answer {
	s.T.Helper()
	req, err := http.NewRequest(method, s.URL+path, strings.NewReader(body))
	s.Must(err)
	req.Header.Set("X-API-KEY", s.Key)
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	req.Host = req.Header.Get("Host")
	resp, err := s.Client.Do(req)
	s.Must(err)
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	s.Must(err)
	return answer{resp.StatusCode, resp.Header, string(data), method + " " + path, s.Host}
}

// Is demands a status, and each text in the body.
func (a answer) Is(status int, texts ...string) answer {
	a.host.T.Helper()
	for _, text := range append(texts, "") {
		if a.Status != status || !strings.Contains(a.Body, text) {
			a.host.T.Fatalf("%s: wanted %d with %q, got %d %.2000q", a.asked, status, text, a.Status, a.Body)
		}
	}
	return a
}

// served is a sandbox of a server.
type served struct {
	server  *server
	ID      string `json:"sandboxID"`
	Domain  string `json:"domain"`
	Access  string `json:"envdAccessToken"`
	Traffic string `json:"trafficAccessToken"`
}

// Create makes a sandbox, with the members of a JSON object as its options.
func (s *server) Create(options string) *served {
	s.T.Helper()
	sandbox := &served{server: s}
	s.Must(json.Unmarshal([]byte(s.Ask("POST", "/sandboxes", "{"+options+"}").Is(201).Body), sandbox))
	return sandbox
}

// Path is the sandbox's place in the control plane, with a route beneath it.
func (b *served) Path(route string) string { return "/sandboxes/" + b.ID + route }

// Daemon makes a request of the sandbox's daemon, with its access token.
func (b *served) Daemon(method, path, body string, headers ...string) answer {
	b.server.T.Helper()
	return b.server.Ask(method, path, body, append([]string{"E2b-Sandbox-Id", b.ID, "X-Access-Token", b.Access}, headers...)...)
}

// Sh runs a script in the sandbox to its end, and returns all its output.
func (b *served) Sh(script string) string {
	b.server.T.Helper()
	quoted, err := json.Marshal(script)
	b.server.Must(err)
	message := `{"process":{"cmd":"/bin/sh","args":["-c",` + string(quoted) + `]}}`
	framed := string([]byte{0, 0, 0, byte(len(message) >> 8), byte(len(message))}) + message
	stream := b.Daemon("POST", "/process.Process/Start", framed, "Content-Type", "application/connect+json").Is(200, `"end"`).Body
	var output []byte
	for len(stream) > 0 {
		end := 5 + (int(stream[2])<<16 | int(stream[3])<<8 | int(stream[4]))
		var m struct {
			Event struct {
				Data struct{ Stdout, Stderr []byte }
			}
		}
		b.server.Must(json.Unmarshal([]byte(stream[5:end]), &m))
		output, stream = append(append(output, m.Event.Data.Stdout...), m.Event.Data.Stderr...), stream[end:]
	}
	return strings.TrimSpace(string(output))
}

// Metric reads one series of /metrics.
func (s *server) Metric(series string) int {
	s.T.Helper()
	_, rest, _ := strings.Cut(s.Ask("GET", "/metrics", "").Is(200, "\n"+series+" ").Body, "\n"+series+" ")
	text, _, _ := strings.Cut(rest, "\n")
	n, err := strconv.Atoi(text)
	s.Must(err)
	return n
}
