package budget

import (
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/audittest"
)

// A line of a conversation is the client's if it starts with ">".
const (
	create    = `>{"type":"response.create","model":"gpt-5","max_output_tokens":90}`
	interrupt = `>{"type":"response.interrupt"}`
	steer     = `>{"type":"response.steer"}`
	notice    = `{"type":"codex.rate_limits"}`
	created   = `{"type":"response.created","response":{"model":"gpt-5"}}`
	completed = `{"type":"response.completed","response":{"usage":{"input_tokens":10,"output_tokens":90}}}`
	refused   = `{"type":"error","status":400}`
)

func dial(b *Budget) (*Socket, error) {
	req := post("/v1/responses", "")
	req.Method, req.Header = http.MethodGet, http.Header{"Upgrade": {"websocket"}}
	c, err := b.Admit(req, model)
	return c.Socket(), err
}

func converse(ctx context.Context, s *Socket, lines ...string) error {
	for _, line := range lines {
		text, fromClient := strings.CutPrefix(line, ">")
		message := s.Receive(strings.NewReader(text))
		if fromClient {
			var err error
			if message, err = s.Send(ctx, strings.NewReader(text)); err != nil {
				return err
			}
		}
		if passed, _ := io.ReadAll(message); string(passed) != text {
			return errors.New("the message changed")
		}
	}
	return nil
}

func inLane(line string) string { return strings.Replace(line, "{", `{"stream_id":"b",`, 1) }

func TestSocketCalls(t *testing.T) {
	exact, guess := audit.Tokens{Input: 10, Output: 90}, audit.Tokens{Input: int64(len(create)-1)/bytesPerToken + 1, Estimated: true}
	next := `>{"type":"response.create","previous_response_id":"r"}`
	for name, c := range map[string]struct {
		lines []string
		want  []audit.Tokens // an estimate's output depends on the time
	}{
		"two turns":          {[]string{create, notice, created, completed, create, created, completed}, []audit.Tokens{exact, exact}},
		"two lanes":          {[]string{create, inLane(create), inLane(created), created, inLane(completed)}, []audit.Tokens{exact, guess}},
		"refused":            {[]string{create, refused}, nil},
		"an error for which": {[]string{create, interrupt, refused}, []audit.Tokens{guess}},
		"steered":            {[]string{create, created, steer, completed, created, completed}, []audit.Tokens{exact, exact}},
		"left in a later turn": {
			[]string{create, created, completed, next, created},
			[]audit.Tokens{exact, {Input: int64(len(next)-1)/bytesPerToken + 1, CacheRead: 100, Estimated: true}},
		},
	} {
		var sink audittest.Sink
		s, err := dial(open(t, Config{Limit: Spend{USD: 100}, Sink: &sink}))
		if err == nil {
			err = converse(t.Context(), s, c.lines...)
		}
		s.Close()
		var got []audit.Tokens
		for _, e := range sink.Of(audit.Usage) {
			if e.Tokens.Estimated && e.Tokens.Output < maxOutput/10 {
				e.Tokens.Output = 0
			}
			got = append(got, e.Tokens)
		}
		if err != nil || !slices.Equal(got, c.want) {
			t.Errorf("%s: charged %+v, want %+v: %v", name, got, c.want, err)
		}
	}
}

func TestASocketStopsAtTheLimit(t *testing.T) {
	b := open(t, Config{Limit: Spend{Tokens: 150}})
	s, _ := dial(b)
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if err := converse(ctx, s, create, created, interrupt); err != nil {
		t.Fatalf("stopping a call that holds the rest: %v", err)
	}
	if err := converse(ctx, s, inLane(create)); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("beside a call that holds the rest: %v", err)
	}
	if err := converse(t.Context(), s, completed, create, created, completed); err != nil {
		t.Fatal(err)
	}
	for _, line := range []string{create, steer, `>{"type":"x","type":"response.create"}`} {
		if err := converse(t.Context(), s, line); status(err) != http.StatusTooManyRequests {
			t.Errorf("%s at the limit: %v", line, err)
		}
	}
	if _, err := dial(b); status(err) != http.StatusTooManyRequests || spent(b).Tokens != 200 {
		t.Errorf("a new socket after %+v: %v", spent(b), err)
	}
}

func FuzzSocket(f *testing.F) {
	f.Add(strings.Join([]string{create, inLane(create), created, interrupt, refused, created, inLane(completed)}, "\n"))
	f.Fuzz(func(t *testing.T, conversation string) {
		b := open(t, Config{Limit: Spend{Tokens: ceiling / 2}})
		s, _ := dial(b)
		if err := converse(t.Context(), s, strings.Split(conversation, "\n")...); err != nil && status(err) == 0 {
			t.Fatal(err)
		}
		if s.Close(); len(b.slots) != 0 || len(b.own.Reservations) != 0 || spent(b).Tokens < 0 {
			t.Errorf("left %d slots and %d holds, and spent %+v", len(b.slots), len(b.own.Reservations), spent(b))
		}
	})
}
