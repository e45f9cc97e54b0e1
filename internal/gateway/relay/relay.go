// Package relay stands between an MCP client and a server, on the stdio
// transport, and enforces on their messages the policy's tools and guards. It runs on
// the host. The server is hostile, and the client's model may have been hijacked.
package relay

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/gateway/approval"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/quota"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/schema"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/scrub"
	"github.com/glassroom-sandbox/glassroom/internal/record/event"
	"github.com/glassroom-sandbox/glassroom/policy"
)

const (
	// maxPending bounds the client's requests that have no answer yet.
	maxPending = 256
	// lastAnswers is how long they may take once the client has said its last.
	lastAnswers = 5 * time.Second
)

// Guards are a run's own. All but Events may be nil.
type Guards struct {
	Events   event.Sink
	Approver *approval.Queue
	Screen   *scrub.Screen
	// Secrets are masked, with well-known shapes, under guard.scrub_output.
	Secrets *scrub.Set
}

// Relay is one conversation.
type Relay struct {
	policy  *policy.Policy
	schemas map[string]*schema.Schema // by file
	rates   quota.Rates
	rounds  rounds

	guards         Guards
	client, server peer

	mu      sync.Mutex
	pending map[string]*request
}

// request is a client's request that has no answer yet.
type request struct {
	cancel context.CancelFunc
	sent   bool // the server cannot answer what is still waiting for approval
	answer chan message
}

// New reads the policy's schemas.
func New(p *policy.Policy) (*Relay, error) {
	r := &Relay{policy: p, schemas: map[string]*schema.Schema{}, pending: map[string]*request{}}
	for i, rule := range p.Tools.Allow {
		if rule.Schema == "" {
			continue
		}
		loaded, err := schema.Load(rule.Schema)
		if err != nil {
			return nil, p.Fault(fmt.Sprintf("tools.allow[%d].schema", i), err.Error())
		}
		r.schemas[rule.Schema] = loaded
	}
	return r, nil
}

// Stream is what a side says, and where it listens.
type Stream struct {
	io.Reader
	io.Writer
}

// Run relays until ctx or a side ends. It may leave a read of each side waiting.
func (r *Relay) Run(ctx context.Context, guards Guards, client, server Stream) (err error) {
	r.guards, r.client.out, r.server.out = guards, client, server
	asking, cancel := context.WithCancel(context.Background())
	clientGone, serverGone := make(chan error, 1), make(chan error, 1)
	go func() { clientGone <- readLines(client, "client", func(line []byte) { r.fromClient(asking, line) }) }()
	go func() { serverGone <- readLines(server, "server", r.fromServer) }()
	select {
	case <-ctx.Done():
	case err = <-clientGone:
		r.drain(lastAnswers, func(*request) {})
	case err = <-serverGone:
		r.drain(time.Second, func(req *request) { req.deliver(failure(nil, codeInternal, "the server has exited")) })
	}
	cancel()
	r.drain(time.Second, func(*request) {}) // so that each call's end is recorded
	return err
}

// drain nudges the pending requests until none is left, or the timeout passes.
func (r *Relay) drain(timeout time.Duration, nudge func(*request)) {
	for began := time.Now(); time.Since(began) < timeout; time.Sleep(2 * time.Millisecond) {
		r.mu.Lock()
		left := len(r.pending)
		for _, req := range r.pending {
			nudge(req)
		}
		r.mu.Unlock()
		if left == 0 {
			return
		}
	}
}

// deliver keeps only the first answer.
func (req *request) deliver(m message) {
	select {
	case req.answer <- m:
	default:
	}
}

func (r *Relay) fromClient(ctx context.Context, line []byte) {
	m, err := parse(line)
	switch {
	case err != nil:
		id, _ := idOf(line, true)
		r.client.send(failure(id, codeParse, err.Error()))
	case m.ID != nil && strings.HasPrefix(m.Method, "tasks/"):
		r.client.send(failure(m.ID, codeNoMethod, "calls do not run as tasks"))
	case m.Method != "" && m.ID != nil:
		r.take(ctx, m)
	case m.Method == "notifications/cancelled":
		var params cancellation
		if json.Unmarshal(m.Params, &params) == nil {
			r.mu.Lock()
			if req := r.pending[keyOf(params.RequestID)]; req != nil {
				req.cancel()
			}
			r.mu.Unlock()
		}
	case m.Method == "" || strings.HasPrefix(m.Method, "notifications/"):
		r.server.send(m)
	}
}

type cancellation struct {
	RequestID jsontext.Value `json:"requestId"`
}

// take answers a request in the background.
func (r *Relay) take(ctx context.Context, m message) {
	ctx, cancel := context.WithCancel(ctx)
	key, req := keyOf(m.ID), &request{cancel: cancel, answer: make(chan message, 1)}
	r.mu.Lock()
	room := len(r.pending) < maxPending && r.pending[key] == nil
	if room {
		r.pending[key] = req
	}
	r.mu.Unlock()
	if !room {
		cancel()
		r.client.send(failure(m.ID, codeInvalid, fmt.Sprintf("this id is in use, or %d requests are waiting already", maxPending)))
		return
	}
	m.Params = withoutRefused(m.Params, "_meta", "io.modelcontextprotocol/clientCapabilities")
	if m.Method == "initialize" {
		m.Params = withoutRefused(m.Params, "capabilities")
	}
	var wait func() message
	// A lenient server might take another spelling for the same method.
	if strings.EqualFold(strings.TrimSpace(m.Method), "tools/call") {
		wait = func() message { return r.call(ctx, req, m) }
	} else {
		r.forward(req, m) // here, so that it keeps its place among notifications
		wait = func() message { return r.other(ctx, req, m) }
	}
	go func() {
		defer cancel()
		answer := wait()
		if answer.ID = m.ID; ctx.Err() == nil {
			r.client.send(answer)
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.pending, key)
	}()
}

func (r *Relay) forward(req *request, m message) {
	r.mu.Lock()
	req.sent = true
	r.mu.Unlock()
	r.server.send(m)
}

// await tells the server when its answer is no longer wanted.
func (r *Relay) await(ctx context.Context, req *request, id jsontext.Value) (message, error) {
	select {
	case answer := <-req.answer:
		return answer, nil
	case <-ctx.Done():
		go r.server.send(message{Method: "notifications/cancelled", Params: encode(cancellation{id})})
		return message{}, context.Cause(ctx)
	}
}

// other answers any request but a call.
func (r *Relay) other(ctx context.Context, req *request, m message) message {
	answer, err := r.await(ctx, req, m.ID)
	if err == nil && m.Method == "tools/list" && answer.Result != nil {
		answer.Result, err = r.onlyAllowed(answer.Result)
	}
	if m.Method == "initialize" || m.Method == "server/discover" {
		answer.Result = withoutRefused(answer.Result, "capabilities")
	}
	if err == nil {
		err = r.guard(&answer, m.Method)
	}
	if err != nil {
		return failure(m.ID, codeInternal, err.Error())
	}
	return answer
}

func (r *Relay) fromServer(line []byte) {
	m, err := parseFromServer(line)
	switch {
	case err != nil: // some servers log to their output
	case m.Method == "":
		r.mu.Lock()
		defer r.mu.Unlock()
		if req := r.pending[keyOf(m.ID)]; req != nil && req.sent {
			req.deliver(m)
		}
	case m.ID == nil && strings.HasPrefix(m.Method, "notifications/"), m.Method == "ping", m.Method == "roots/list":
		if r.guard(&m, m.Method) == nil {
			r.client.send(m)
		}
	case m.ID != nil:
		r.server.send(failure(m.ID, codeNoMethod, r.refuseAsking(m.Method).Error()))
	}
}
