package budget

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// Socket meters the responses API over a WebSocket. Each "response.create"
// that the client sends is a call, reserved and charged as one over HTTP is. The
// server answers the calls of one lane ("stream_id") in order.
type Socket struct {
	budget *Budget
	target Target
	// steered says that the client has sent a message that is not a call.
	steered atomic.Bool

	mu   sync.Mutex
	open []*Call      // oldest first
	last modelRequest // of the latest call to end, with all its tokens as the earlier part
}

// Socket charges the call that opened a WebSocket, and returns the meter for
// its messages. That is nil if they cannot be counted.
func (c *Call) Socket() *Socket {
	if c == nil {
		return nil
	}
	c.Meter(&http.Response{StatusCode: http.StatusSwitchingProtocols, Body: http.NoBody})
	c.Done()
	if c.class != socket {
		return nil
	}
	return &Socket{budget: c.budget, target: Target{Host: c.target.Host, API: c.target.API}}
}

// Send admits a client's message, and may wait for other calls to end first.
// It returns an equal message. The error is as Admit's.
func (s *Socket) Send(ctx context.Context, message io.Reader) (io.Reader, error) {
	head, err := io.ReadAll(io.LimitReader(message, maxHead))
	if err != nil {
		return nil, err
	}
	c := &Call{budget: s.budget, target: s.target, class: generation, request: modelRequest{size: int64(len(head))}}
	c.body = &sentBody{rest: io.MultiReader(bytes.NewReader(head), message)}
	c.request.parse(head)
	c.request.model, c.request.streamed = c.request.model[:min(len(c.request.model), maxName)], true
	if c.request.kind != "" && c.request.kind != "response.create" {
		// It steers or stops a call under way.
		s.steered.Store(true)
		if c.class = socket; s.budget.limited() {
			err = s.budget.reserve(ctx, c)
		}
		return c.body, err
	}

	s.mu.Lock()
	full := len(s.open) >= maxCalls
	if c.request.continues {
		c.request.earlier = s.last.earlier
	}
	s.mu.Unlock()
	if full {
		return nil, &Refusal{
			Status: http.StatusTooManyRequests, Reason: fmt.Sprintf("the WebSocket has %d calls under way already", maxCalls),
		}
	}
	if err := c.takeSlot(ctx); err != nil {
		return nil, err
	}
	if s.budget.limited() {
		c.most = c.worstCost()
		if err := s.budget.reserve(ctx, c); err != nil {
			c.freeSlot()
			return nil, err
		}
	}
	c.started = time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open = append(s.open, c)
	return c.body, nil
}

// Receive counts a server's message as it is read.
func (s *Socket) Receive(message io.Reader) io.Reader {
	return &eventMeter{message: message, socket: s}
}

type eventMeter struct {
	message io.Reader
	socket  *Socket
	event   reply
	counted bool
}

func (m *eventMeter) Read(p []byte) (int, error) {
	n, err := m.message.Read(p)
	m.event.feed(p[:n])
	if err == io.EOF && !m.counted {
		m.counted = true
		m.socket.count(&m.event)
	}
	return n, err
}

func (s *Socket) count(event *reply) {
	s.mu.Lock()
	defer s.mu.Unlock()
	begins := event.kind == "response.created"
	ends := event.final || slices.Contains([]string{"response.completed", "response.incomplete", "response.failed"}, event.kind)
	if event.kind == "error" {
		s.countError(event.lane)
		return
	}
	if !begins && !ends && event.searches == 0 && !strings.HasSuffix(event.kind, ".delta") {
		return
	}
	c := s.oldest(event.lane)
	if c != nil && begins && c.status != 0 {
		s.end(c) // its end never came
		c = s.oldest(event.lane)
	}
	if c == nil {
		// The server starts a response of its own after one that was steered.
		c = &Call{budget: s.budget, target: s.target, class: generation, request: s.last, started: time.Now()}
		c.request.lane, c.request.size, c.request.answers, c.request.streamed = event.lane, 0, 1, true
		s.open = append(s.open, c)
	}
	c.status = http.StatusOK
	c.reply.model, c.reply.tier = cmp.Or(event.model, c.reply.model), cmp.Or(event.tier, c.reply.tier)
	c.reply.textBytes += event.textBytes
	c.reply.searches += event.searches
	if ends {
		c.reply.report, c.reply.final, c.complete = event.report, event.final, true
		s.end(c)
	}
}

// countError ends a call. An error does not say which message it is about, so
// the call is free only if no other can be meant.
func (s *Socket) countError(lane string) {
	c := s.oldest(lane)
	if c == nil {
		return
	}
	if c.status == 0 && len(s.open) == 1 && !s.steered.Load() {
		c.status = http.StatusBadRequest
	}
	s.end(c)
}

func (s *Socket) oldest(lane string) *Call {
	if i := slices.IndexFunc(s.open, func(c *Call) bool { return c.request.lane == lane }); i >= 0 {
		return s.open[i]
	}
	return nil
}

func (s *Socket) end(c *Call) {
	s.open = slices.DeleteFunc(s.open, func(other *Call) bool { return other == c })
	if c.Done(); c.cost.Tokens > 0 {
		s.last = c.request
		s.last.earlier = min(c.cost.Tokens, maxPrompt)
	}
}

// Close charges the calls that were cut short. No message may be under way.
func (s *Socket) Close() {
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.open) > 0 {
		s.end(s.open[0])
	}
}
