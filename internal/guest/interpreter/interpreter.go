// Package interpreter serves contexts to E2B's code interpreter clients. It runs
// inside the wall, in the daemon. The host has checked who may call it.
package interpreter

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"

	"github.com/glassroom-sandbox/glassroom/internal/guest/interpreter/contexts"
)

const (
	// maxBody leaves room for JSON's escapes in code of the largest size.
	maxBody = 2 * contexts.MaxCode
	// maxExecutions bounds those that run or wait for their turn.
	maxExecutions = 64
)

// Config says how a context's process starts.
type Config = contexts.Config

// Server answers the requests of one sandbox.
type Server struct {
	mux        *http.ServeMux
	first      sync.Once
	contexts   *contexts.Set
	executions chan struct{} // has a token for each
}

// New starts no process until a request needs one.
func New(config Config) *Server {
	mux := http.NewServeMux()
	s := &Server{mux: mux, contexts: contexts.New(config), executions: make(chan struct{}, maxExecutions)}
	mux.HandleFunc("GET /health", func(w http.ResponseWriter, _ *http.Request) { reply(w, "OK") })
	mux.Handle("POST /execute", route(s.execute))
	mux.Handle("POST /contexts", route(s.create))
	mux.Handle("GET /contexts", route(s.list))
	mux.Handle("DELETE /contexts/{id}", route(s.remove))
	mux.Handle("POST /contexts/{id}/restart", route(s.restart))
	return s
}

// ServeHTTP first adds the two contexts that E2B's interpreter begins with. By now the host has said in which folder.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.first.Do(func() {
		_, _ = s.contexts.Default(contexts.Python) // it fails only for an unknown language
		_, _ = s.contexts.Default(contexts.JavaScript)
	})
	s.mux.ServeHTTP(w, r)
}

// SetDir changes the folder of later contexts that name none.
func (s *Server) SetDir(dir string) { s.contexts.SetDir(dir) }

var errBusy = fmt.Errorf("%d executions are running or waiting already; wait for one to end", maxExecutions)

// route is a handler whose error, returned before anything is written, becomes the reply.
type route func(http.ResponseWriter, *http.Request) error

func (handle route) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	err := handle(w, r)
	if err == nil {
		return
	}
	status := http.StatusInternalServerError
	switch _, tooLarge := errors.AsType[*http.MaxBytesError](err); {
	case tooLarge:
		status = http.StatusRequestEntityTooLarge
	case errors.Is(err, contexts.ErrInvalid):
		status = http.StatusBadRequest
	case errors.Is(err, contexts.ErrNotFound):
		status = http.StatusNotFound
	case errors.Is(err, contexts.ErrTooMany), errors.Is(err, errBusy):
		status = http.StatusTooManyRequests
	}
	http.Error(w, err.Error(), status)
}

func reply[T contextInfo | []contextInfo | string](w http.ResponseWriter, body T) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(body) // the client has left
}

// decode reads the body to its end, which lets the server notice a disconnect.
func decode[T executeRequest | contextInfo](w http.ResponseWriter, r *http.Request) (body T, err error) {
	data, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
	if err != nil {
		return body, fmt.Errorf("reading a request of at most %d MiB: %w", maxBody>>20, err)
	}
	if err := json.Unmarshal(data, &body); err != nil {
		return body, fmt.Errorf("%w: %w", contexts.ErrInvalid, err)
	}
	return body, nil
}

type contextInfo struct {
	ID       string `json:"id"`
	Language string `json:"language"`
	Dir      string `json:"cwd"`
}

func infoOf(c *contexts.Context) contextInfo { return contextInfo{c.ID, string(c.Language), c.Dir} }

func (s *Server) create(w http.ResponseWriter, r *http.Request) error {
	body, err := decode[contextInfo](w, r)
	if err != nil {
		return err
	}
	language, err := contexts.ParseLanguage(body.Language)
	if err != nil {
		return err
	}
	c, err := s.contexts.Create(r.Context(), language, body.Dir)
	if err == nil {
		reply(w, infoOf(c))
	}
	return err
}

func (s *Server) list(w http.ResponseWriter, _ *http.Request) error {
	infos := []contextInfo{}
	for _, c := range s.contexts.List() {
		infos = append(infos, infoOf(c))
	}
	reply(w, infos)
	return nil
}

func (s *Server) remove(_ http.ResponseWriter, r *http.Request) error {
	return s.contexts.Remove(r.PathValue("id"))
}

func (s *Server) restart(_ http.ResponseWriter, r *http.Request) error {
	c, err := s.contexts.Get(r.PathValue("id"))
	if err != nil {
		return err
	}
	return c.Restart(r.Context())
}
