package e2b

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/account"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/fleet"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/keys"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
)

// call is a request to the control plane from a known key.
type call struct {
	*http.Request
	w       http.ResponseWriter
	key     keys.Key
	account account.Account
	// sandbox is the key's own that the path names, if it names one.
	sandbox fleet.Sandbox
}

func (s *Server) authenticate(r *http.Request) (keys.Key, error) {
	secret := r.Header.Get("X-Api-Key")
	if secret == "" {
		secret, _ = strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	}
	if !s.strangers.mayTry(r, secret) {
		return keys.Key{}, errStranger
	}
	key, err := s.fleet.Key(r.Context(), secret)
	s.strangers.setKnown(secret, err == nil)
	if errors.Is(err, keys.ErrUnknown) {
		err = refusal.New(http.StatusUnauthorized,
			"the API key is missing, unknown or revoked; set E2B_API_KEY to one from `glassroom key create`")
	}
	return key, err
}

// withKey checks the key and its rate, and finds the sandbox, before a route.
func (s *Server) withKey(serve func(*call) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		c := &call{Request: r, w: w}
		var err error
		if c.key, err = s.authenticate(r); err == nil {
			c.account, err = s.fleet.Account(c.key), s.rates.take(c.key)
		}
		if err == nil && s.draining.Load() {
			err = fleet.ErrShuttingDown
		}
		if id := r.PathValue("sandbox"); err == nil && id != "" {
			c.sandbox, err = s.fleet.Get(r.Context(), c.key, id)
		}
		if err == nil {
			err = serve(c)
		}
		s.fail(w, r, err)
	}
}

// withToken is for a route that checks a token of its own.
func (s *Server) withToken(serve func(http.ResponseWriter, *http.Request) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if s.draining.Load() {
			s.fail(w, r, fleet.ErrShuttingDown)
			return
		}
		s.fail(w, r, serve(w, r))
	}
}

// patientBody is a long body that fails once its client has been silent for a while.
func patientBody(w http.ResponseWriter, r *http.Request) io.ReadCloser {
	return deadlineBody{r.Body, http.NewResponseController(w)}
}

type deadlineBody struct {
	io.ReadCloser
	conn *http.ResponseController
}

func (b deadlineBody) Read(p []byte) (int, error) {
	_ = b.conn.SetReadDeadline(time.Now().Add(silenceTimeout)) // every connection of ours has deadlines
	n, err := b.ReadCloser.Read(p)
	if err == nil || errors.Is(err, io.EOF) {
		_ = b.conn.SetReadDeadline(time.Time{})
	}
	return n, err
}

func badRequest(format string, args ...any) error {
	return refusal.New(http.StatusBadRequest, format, args...)
}

// withBody gives a route its decoded body, which may be empty. Unknown fields are ignored, as newer clients send them.
func withBody[T any](serve func(*call, T) error) func(*call) error {
	return func(c *call) error {
		conn := http.NewResponseController(c.w)
		_ = conn.SetReadDeadline(time.Now().Add(headerTimeout)) // every connection of ours has deadlines
		data, err := io.ReadAll(http.MaxBytesReader(c.w, c.Body, maxControlBody))
		if _, over := errors.AsType[*http.MaxBytesError](err); over {
			return tooLarge(maxControlBody)
		} else if err != nil {
			return badRequest("the request's body broke off")
		}
		_ = conn.SetReadDeadline(time.Time{})
		var body T
		if len(bytes.TrimSpace(data)) > 0 {
			err = json.Unmarshal(data, &body)
		}
		if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrong.Field != "" {
			return badRequest("%.100s cannot be a JSON %.40s", wrong.Field, wrong.Value)
		} else if err != nil {
			return badRequest("the request's body is not a JSON object")
		}
		return serve(c, body)
	}
}

func reply[T any](w http.ResponseWriter, status int, body T) error {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // it fails only if the client has left
	return nil
}

func (c *call) done(err error) error {
	if err == nil {
		c.w.WriteHeader(http.StatusNoContent)
	}
	return err
}

// errUnproven marks a refusal other than 401 of a request that had no valid key or token.
var errUnproven = errors.New("the caller is not known")

// fail answers with an error, if there is one.
func (s *Server) fail(w http.ResponseWriter, r *http.Request, err error) {
	if err == nil {
		return
	}
	if (refusal.Is(err, http.StatusUnauthorized) || errors.Is(err, errUnproven)) && !s.strangers.count(r) {
		err = errStranger
	}
	refused := s.explain(r, err)
	if refused.Code == http.StatusTooManyRequests || refused.Code == http.StatusServiceUnavailable {
		w.Header().Set("Retry-After", "1")
	}
	if refused.Code == http.StatusBadGateway && isUnaryCall(r) {
		_ = reply(w, refused.Code, unavailable(refused)) // older SDKs drop the message of any other form
		return
	}
	_ = reply(w, refused.Code, refused)
}

// explain keeps an error that may have details of the host from the client.
func (s *Server) explain(r *http.Request, err error) *refusal.Error {
	if refused, ok := errors.AsType[*refusal.Error](err); ok && refused.Code == http.StatusNotImplemented {
		return &refusal.Error{Code: refused.Code, Message: refused.Message + s.config.UnsupportedHint}
	} else if ok {
		return refused
	}
	if r.Context().Err() != nil {
		return &refusal.Error{Code: http.StatusRequestTimeout, Message: "the request was given up"}
	}
	mark := rand.Text()[:8]
	s.config.Notice(fmt.Sprintf("%s: %.10s %.200q: %v", mark, r.Method, r.URL.Path, err))
	return &refusal.Error{Code: http.StatusInternalServerError, Message: "the server failed; its log has the cause under " + mark}
}
