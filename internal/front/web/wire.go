package web

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/record/chain"
)

const (
	maxRequestBody = 1 << 20
	maxWords       = 100
	// timeout bounds the reading of a request's body and the writing of a reply.
	timeout = time.Minute
)

// writeError answers with err. Any but a refusal may name host paths, and is
// given in full only if candid.
func writeError(w http.ResponseWriter, err error, candid bool) {
	r, ok := errors.AsType[*refusal.Error](err)
	if !ok {
		r = &refusal.Error{Code: http.StatusInternalServerError,
			Message: "the server could not do this; the same request with the dashboard's token says why"}
		if candid {
			r.Message = err.Error()
		}
	}
	switch r.Code {
	case http.StatusUnauthorized:
		w.Header().Set("WWW-Authenticate", "Bearer")
	case http.StatusTooManyRequests:
		w.Header().Set("Retry-After", "1")
	}
	_ = reply(w, r.Code, r) // a refusal can always be encoded
}

// reply answers with JSON that is safe to print on a terminal.
func reply[T any](w http.ResponseWriter, status int, value T) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	begin(w, "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(append(chain.AppendInert(nil, text), '\n')) // if this fails, the caller has gone
	return nil
}

func begin(w http.ResponseWriter, contentType string) {
	w.Header().Set("Content-Type", contentType)
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(timeout)) // not every writer has one
}

// readBody decodes a request's JSON. No body means the zero T.
func readBody[T any](c *call) (value T, err error) {
	deadlines := http.NewResponseController(c.w)
	_ = deadlines.SetReadDeadline(time.Now().Add(timeout))
	in := json.NewDecoder(http.MaxBytesReader(c.w, c.Body, maxRequestBody))
	in.DisallowUnknownFields()
	if err = in.Decode(&value); err == nil {
		if _, err = in.Token(); err == nil {
			err = errors.New("more follows the first value")
		}
	}
	if _, large := errors.AsType[*http.MaxBytesError](err); large {
		return value, refusal.New(http.StatusRequestEntityTooLarge, "the body is over %d MiB", maxRequestBody>>20)
	}
	if !errors.Is(err, io.EOF) {
		return value, refusal.New(http.StatusBadRequest, "the body is not the JSON that this route takes: %.200s", err)
	}
	_ = deadlines.SetReadDeadline(time.Time{})
	return value, nil
}

// query reads a request's parameters, and keeps the first fault among them.
type query struct {
	c   *call
	err error
}

func (q *query) number(name string, usual, least, most int64) int64 {
	text := q.c.URL.Query().Get(name)
	if text == "" {
		return usual
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if (err != nil || n < least || n > most) && q.err == nil {
		q.err = refusal.New(http.StatusBadRequest, "%s takes a number from %d to %d, not %.40q", name, least, most, text)
	}
	return n
}

// words is a search, in lower case.
type words []string

func (q *query) words(name string) words {
	found := strings.Fields(strings.ToLower(q.c.URL.Query().Get(name)))
	if len(found) > maxWords && q.err == nil {
		q.err = refusal.New(http.StatusBadRequest, "a search takes up to %d words", maxWords)
	}
	return found
}

// in reports whether each word is in one of the texts.
func (w words) in(texts ...string) bool {
	if len(w) == 0 {
		return true
	}
	all := strings.ToLower(strings.Join(texts, "\n"))
	return !slices.ContainsFunc(w, func(word string) bool { return !strings.Contains(all, word) })
}

func (q *query) flag(name string) bool {
	text := q.c.URL.Query().Get(name)
	if text != "" && text != "true" && text != "false" && q.err == nil {
		q.err = refusal.New(http.StatusBadRequest, "%s takes true or false, not %.40q", name, text)
	}
	return text == "true"
}

// done answers a request that has nothing to return, unless err is set.
func (c *call) done(err error) error {
	if err == nil {
		c.w.WriteHeader(http.StatusNoContent)
	}
	return err
}
