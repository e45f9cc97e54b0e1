package interpreter

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/guest/interpreter/contexts"
)

const (
	keepaliveInterval = 5 * time.Second
	// writeTime is how long a client may leave a line unread before it counts as gone.
	writeTime = time.Minute
)

type executeRequest struct {
	Code      string            `json:"code"`
	ContextID string            `json:"context_id"`
	Language  string            `json:"language"`
	Env       map[string]string `json:"env_vars"`
}

// line is one of the JSON lines that answer an execution.
type line struct {
	Type      string  `json:"type"`
	Text      *string `json:"text,omitempty"`
	Timestamp int64   `json:"timestamp,omitempty"` // in nanoseconds
	Count     int     `json:"execution_count,omitempty"`
	*contexts.Result
	*contexts.Failure
}

func (s *Server) execute(w http.ResponseWriter, r *http.Request) error {
	select {
	case s.executions <- struct{}{}:
		defer func() { <-s.executions }()
	default:
		return errBusy
	}
	body, err := decode[executeRequest](w, r)
	if err != nil {
		return err
	}
	c, err := s.contextOf(body)
	if err != nil {
		return err
	}
	request := contexts.Request{Code: body.Code, Env: body.Env}
	if err := c.Check(request); err != nil {
		return err
	}

	// A client's short timeout runs until the headers arrive, so they go before any wait.
	ctx, cancel := context.WithCancel(r.Context())
	out := &lines{w: w, broken: cancel}
	w.Header().Set("Content-Type", "application/json")
	_ = http.NewResponseController(w).Flush() // the first line notices a failure
	var keeping sync.WaitGroup
	keeping.Go(func() { out.keepAlive(ctx) })
	outcome, err := c.Execute(ctx, request, func(output contexts.Output) { out.write(lineOf(output)) })
	cancel()
	keeping.Wait()

	if err != nil {
		outcome.Failure = &contexts.Failure{Name: "ContextUnavailable", Value: err.Error()}
	} else {
		out.write(line{Type: "number_of_executions", Count: outcome.Count})
	}
	if outcome.Failure != nil {
		out.write(line{Type: "error", Failure: outcome.Failure})
	}
	out.write(line{Type: "end_of_execution"})
	return nil
}

func (s *Server) contextOf(body executeRequest) (*contexts.Context, error) {
	if body.ContextID != "" {
		if body.Language != "" {
			return nil, fmt.Errorf("%w: give context_id or language, not both", contexts.ErrInvalid)
		}
		return s.contexts.Get(body.ContextID)
	}
	language, err := contexts.ParseLanguage(body.Language)
	if err != nil {
		return nil, err
	}
	return s.contexts.Default(language)
}

func lineOf(output contexts.Output) line {
	switch {
	case output.Result != nil && output.Result.Text == "":
		return line{Type: "result", Result: output.Result}
	case output.Result != nil:
		return line{Type: "result", Text: new(unquoted(output.Result.Text)), Result: output.Result}
	case output.Stderr != "":
		return line{Type: "stderr", Text: &output.Stderr, Timestamp: time.Now().UnixNano()}
	}
	return line{Type: "stdout", Text: &output.Stdout, Timestamp: time.Now().UnixNano()}
}

// unquoted gives a string's text without its quotes, as E2B's clients expect it.
func unquoted(text string) string {
	if last := len(text) - 1; last > 0 && text[0] == text[last] && (text[0] == '\'' || text[0] == '"') {
		return text[1:last]
	}
	return text
}

// lines writes an execution's answer, and calls broken if the client does not take it.
type lines struct {
	mu     sync.Mutex
	w      http.ResponseWriter
	broken func()
}

func (l *lines) write(next line) {
	l.mu.Lock()
	defer l.mu.Unlock()
	control := http.NewResponseController(l.w)
	_ = control.SetWriteDeadline(time.Now().Add(writeTime)) // not every connection has deadlines
	encoder := json.NewEncoder(l.w)
	encoder.SetEscapeHTML(false)
	if encoder.Encode(next) != nil || control.Flush() != nil {
		l.broken()
	}
	_ = control.SetWriteDeadline(time.Time{})
}

func (l *lines) keepAlive(ctx context.Context) {
	for tick := time.Tick(keepaliveInterval); ; {
		select {
		case <-tick:
			l.write(line{Type: "keepalive"})
		case <-ctx.Done():
			return
		}
	}
}
