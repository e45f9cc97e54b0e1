package budget

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
)

// What is assumed of a call whose reply does not report its usage.
const (
	bytesPerToken   = 3
	tokensPerSecond = 100 // reasoning may be charged without being streamed
)

// Call is an admitted request. A nil Call is a free one.
type Call struct {
	budget  *Budget
	target  Target
	class   class
	request modelRequest
	body    *sentBody // nil if the request has none
	most    amount
	id      int64 // of its reservation; zero if it has none
	hasSlot bool
	started time.Time

	mu       sync.Mutex
	status   int // zero until a response has come
	reply    reply
	complete bool // the reply was read to its end
	done     bool
	cost     amount
}

func (c *Call) prepare(req *http.Request) (err error) {
	c.most = amount{Nano: nano(c.target.USD)}
	if c.target.API == "" {
		return nil
	}
	if c.request, c.body, err = c.budget.readModelRequest(req); err != nil {
		return fmt.Errorf("read the request: %w", err)
	}
	if c.target.isBedrock() {
		c.request.readBedrock(req)
	}
	if c.class == other && c.request.model != "" {
		c.class = generation
	}
	if c.class == generation {
		c.most = c.most.plus(c.worstCost())
	}
	return nil
}

// needsNoReservation reports whether the call costs nothing itself, but leads to calls
// that do. It is refused at the limit, and never waits.
func (c *Call) needsNoReservation() bool { return c.class == socket && c.target.USD == 0 }

// worstCost relies on text never having more tokens than bytes, and on input
// being dearest when it is written to the cache.
func (c *Call) worstCost() amount {
	t, _ := c.budget.tariffFor(c.target.Host, c.request.model)
	worst := usage{output: c.request.outputAllowance()}
	if prompt := min(c.request.size+c.request.earlier, maxPrompt); t.CacheWrite > 0 {
		worst.cacheWriteHour = prompt
	} else {
		worst.input = prompt
	}
	return t.cost(worst, c.request.tier)
}

// Meter counts resp as its body, which must be decoded, is read.
func (c *Call) Meter(resp *http.Response) {
	if c == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.status = resp.StatusCode
	c.reply.events = strings.HasPrefix(strings.ToLower(resp.Header.Get("Content-Type")), "text/event-stream")
	if c.target.isBedrock() {
		c.reply.readBedrockHeader(resp.Header)
	}
	if c.target.API != "" && c.class != unmeterable && (resp.Request == nil || resp.Request.Method != http.MethodGet) {
		resp.Body = &meter{ReadCloser: resp.Body, call: c}
	}
}

type meter struct {
	io.ReadCloser
	call *Call
}

func (m *meter) Read(p []byte) (int, error) {
	n, err := m.ReadCloser.Read(p)
	m.call.mu.Lock()
	m.call.reply.feed(p[:n])
	m.call.complete = err == io.EOF
	m.call.mu.Unlock()
	if err == io.EOF {
		// Before the client has the last byte, so its next call meets the new total.
		m.call.Done()
	}
	return n, err
}

// Done charges the call. It must be called however the call ends, and may be
// called more than once.
func (c *Call) Done() {
	if c == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.done {
		return
	}
	c.done = true
	b := c.budget
	u, estimate := c.used()
	t, by := b.tariffFor(c.target.Host, c.reply.model, c.request.model)
	tier := cmp.Or(c.reply.tier, c.request.tier)
	if c.reply.report.Speed == "fast" {
		tier = "fast"
	}
	c.cost = t.cost(u, tier)
	if usd, stated := c.reply.report.billed(c.target.Host); stated && estimate == "" && by != byPolicy {
		c.cost.Nano, by = nano(usd), byReply
	}
	c.cost = c.cost.plus(amount{Nano: nano(c.target.USD)})
	b.settle(c)
	c.freeSlot()
	if c.cost == (amount{}) {
		return
	}
	event := audit.Event{
		Kind: audit.Usage, Target: c.target.Host, Reason: estimate,
		Model: cmp.Or(c.reply.model, c.request.model), USD: c.cost.public().USD,
		Tokens: audit.Tokens{
			Input: u.input, Output: u.output, CacheRead: u.cacheRead, CacheWrite: u.cacheWrite + u.cacheWriteHour,
			Estimated: estimate != "",
		},
	}
	if by == byFallback && u != (usage{}) {
		event.Reason = strings.TrimPrefix(estimate+"; charged at the highest rate, since the model has no price", "; ")
		b.warnUnpriced(event.Model)
	}
	b.config.Sink.Record(event)
}

func (b *Budget) warnUnpriced(model string) {
	b.mu.Lock()
	first := !b.unpriced && b.limit.Nano > 0
	b.unpriced = true
	b.mu.Unlock()
	if first {
		fallback := prices().Fallback
		b.config.Sink.Record(audit.Event{
			Kind: audit.Alert, Op: "price", Target: model, Rule: "budget.prices",
			Reason: fmt.Sprintf("the table of %s has no price for the model, so a million tokens are charged at $%g in, "+
				"$%g cached and $%g out; "+
				"set budget.prices", prices().Date, fallback.Input, fallback.CacheRead, fallback.Output),
		})
	}
}

// used returns the call's usage and, if that is an estimate, why.
func (c *Call) used() (u usage, estimate string) {
	u = c.reply.report.usage()
	reported := u != usage{}
	if u.searches = max(u.searches, c.reply.searches); c.request.search && c.status/100 == 2 {
		u.searches = 1
	}
	sent := int64(1)
	if c.body != nil {
		sent = c.body.read.Load()
	}
	switch {
	case c.reply.final, reported && c.complete && c.reply.report.running() && !c.request.background:
		return u, ""
	case !reported && (c.class != generation || c.status >= 300 || c.status == 0 && sent == 0):
		return u, "" // not a model call, refused by the server, or never sent
	}
	if u.prompt() == 0 {
		u.input = min(max(sent, c.request.size)/bytesPerToken+1, maxPrompt)
		u.cacheRead = c.request.earlier
	}
	seen := c.reply.textBytes/bytesPerToken + 1
	if !c.request.background && (c.request.streamed || c.reply.events || c.complete && (c.reply.textBytes > 0 || c.request.immediate)) {
		// The model stopped when its stream did.
		timed := int64(time.Since(c.started).Seconds() * tokensPerSecond)
		u.output = max(u.output, min(max(seen, timed), c.request.outputAllowance()))
	} else {
		// It may be working on unseen, as a background call does.
		u.output = max(u.output, c.request.outputAllowance())
	}
	if c.complete && !reported {
		return u, "the reply did not report its usage"
	}
	return u, "the reply was cut short"
}

func (c *Call) takeSlot(ctx context.Context) error {
	if !c.budget.limited() {
		return nil
	}
	select {
	case c.budget.slots <- struct{}{}:
		c.hasSlot = true
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *Call) freeSlot() {
	if c.hasSlot {
		<-c.budget.slots
	}
}
