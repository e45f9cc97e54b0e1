// Package budget counts what a run spends on paid APIs and refuses calls past
// its limit. It runs in the supervisor.
//
// Each call reserves the most it is expected to cost until its reply says what it
// did cost. A call starts only while spending and reservations together are under the
// limit, so concurrent calls and runs overshoot by one call, not one each.
package budget

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/record/event"
	"github.com/glassroom-sandbox/glassroom/policy"
)

const (
	// maxCalls bounds the paid calls of one run that are waiting or in flight.
	maxCalls = 128
	// recheck is how often a waiting call looks for reservations that other runs ended.
	recheck = 200 * time.Millisecond
)

// Spend is an amount of money and of tokens. In a limit, zero means none.
type Spend struct {
	USD    float64
	Tokens int64
}

// Config describes a run's budget.
type Config struct {
	Limit  Spend
	Per    policy.Period // empty means a run; days and months are those of UTC
	Prices map[string]policy.Price
	// Dir is the folder of the day and month ledgers. Runs with one Name share a ledger.
	Dir, Name string
	Sink      event.Sink
	// Exhausted is called before the first refusal at the limit is returned, and
	// not again until a call has been admitted or the limit raised.
	Exhausted func(reason string)
}

// Budget is one run's budget. Without a limit it only counts; nil does nothing.
type Budget struct {
	config Config
	slots  chan struct{}
	// inflating is held while a compressed request is unpacked.
	inflating sync.Mutex

	mu       sync.Mutex
	limit    amount
	ledger   *ledger     // nil for PerRun
	own      ledgerState // used instead of a ledger
	owed     []*Call     // settled, but not yet written to the ledger
	calls    int64
	tripped  bool
	unpriced bool          // the alert about a model without a price has been raised
	changed  chan struct{} // closed and replaced when waiting calls should look again
}

// New returns a budget. It touches no file until the first paid call.
func New(config Config) *Budget {
	b := &Budget{
		config:  config,
		slots:   make(chan struct{}, maxCalls),
		limit:   amount{Tokens: config.Limit.Tokens},
		changed: make(chan struct{}),
	}
	if config.Limit.USD > 0 {
		b.limit.Nano = max(1, nano(config.Limit.USD))
	}
	if config.Per == policy.PerDay || config.Per == policy.PerMonth {
		b.ledger = newLedger(config.Dir, cmp.Or(config.Name, "default"))
	}
	return b
}

// Target says how a host is paid for.
type Target struct {
	Host string
	API  string  // a policy.API; empty if tokens are not counted
	USD  float64 // the price of each request
}

func (t Target) isBedrock() bool { return t.API == string(policy.Bedrock) }

// Refusal is the answer to a call that may not be made. Its text is for the workload.
type Refusal struct {
	Status int
	Reason string
	detail string // for the record alone
}

func (r *Refusal) Error() string { return r.Reason }

// Admit decides whether req may be sent, and may wait for other calls to end
// first. It replaces req.Body with an equal one. The error is a *Refusal
// unless the client failed or left. A free request gets a nil Call.
func (b *Budget) Admit(req *http.Request, target Target) (*Call, error) {
	if b == nil || target.API == "" && target.USD == 0 {
		return nil, nil
	}
	c := &Call{budget: b, target: target}
	if target.isBedrock() {
		c.class = classifyBedrock(req)
	} else if target.API != "" {
		c.class = classify(req)
	}
	limited := b.limited()
	switch {
	case target.USD > 0:
	case c.class == unmeterable && limited:
		return nil, refuseUnmeterable(req)
	case c.class == unmeterable, c.class == free && req.Method != http.MethodPost:
		return nil, nil
	}
	if err := c.takeSlot(req.Context()); err != nil {
		return nil, err
	}
	err := c.prepare(req)
	if err == nil && limited && (c.class != free || target.USD > 0) {
		err = b.reserve(req.Context(), c)
	}
	if err != nil {
		c.freeSlot()
		return nil, err
	}
	c.started = time.Now()
	return c, nil
}

func (b *Budget) limited() bool { return b.config.Limit != Spend{} }

func refuseUnmeterable(req *http.Request) *Refusal {
	if req.Header.Get("Upgrade") != "" {
		return &Refusal{
			Status: http.StatusUpgradeRequired, Reason: "the budget cannot count tokens on this WebSocket; use plain HTTP streaming",
		}
	}
	return &Refusal{
		Status: http.StatusForbidden,
		Reason: "the budget cannot count what this endpoint spends, since its reply does not say; make direct model calls",
	}
}

// reserve places c's reservation, if it needs one, once there is room for it.
func (b *Budget) reserve(ctx context.Context, c *Call) error {
	for {
		b.mu.Lock()
		refusal := b.tryReserve(c)
		first := refusal != nil && !b.tripped
		if refusal != nil || c.id != 0 {
			b.tripped = refusal != nil
		}
		changed := b.changed
		b.mu.Unlock()

		if first {
			b.config.Sink.Record(audit.Event{
				Kind: audit.Limit, Verdict: audit.Blocked, Target: "budget", Rule: "budget", Reason: refusal.detail,
			})
			b.config.Sink.Record(audit.Event{Kind: audit.Alert, Op: "budget", Target: "budget", Rule: "budget", Reason: refusal.detail})
			if b.config.Exhausted != nil {
				b.config.Exhausted(refusal.detail)
			}
		}
		if refusal != nil {
			return refusal
		}
		if c.id != 0 || c.needsNoReservation() {
			return nil
		}
		select {
		case <-changed:
		case <-time.After(recheck):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// tryReserve refuses c, gives it an id and a reservation, or leaves it to wait.
func (b *Budget) tryReserve(c *Call) (refusal *Refusal) {
	// A known price must fit whole. A call of unknown cost needs any room at all.
	need := amount{Nano: max(1, nano(c.target.USD))}
	if c.target.API != "" {
		need.Tokens = 1
	}
	placed := false
	err := b.update(func(k *ledgerState) bool {
		spent := b.spentIn(k)
		if reason := b.exceeded(spent, need); reason != "" {
			refusal = &Refusal{Status: http.StatusTooManyRequests, Reason: reason + "; the user can raise it", detail: reason}
			return false
		}
		placed = !c.needsNoReservation() && b.exceeded(spent.plus(k.reserved()), need) == ""
		if placed {
			b.calls++
			k.Reservations = append(k.Reservations, reservation{Owner: b.owner(), Call: b.calls, Most: c.most})
		}
		return placed
	})
	if err != nil {
		return &Refusal{
			Status: http.StatusServiceUnavailable,
			Reason: "the budget's ledger cannot be kept, so paid calls are refused",
			detail: "keep the budget's ledger: " + err.Error(),
		}
	}
	if placed {
		c.id = b.calls
	}
	return refusal
}

// exceeded says which limit leaves no room for need after spent, if any does.
func (b *Budget) exceeded(spent, need amount) string {
	per := cmp.Or(b.config.Per, policy.PerRun)
	switch {
	case b.limit.Nano > 0 && spent.Nano+need.Nano > b.limit.Nano:
		return fmt.Sprintf("the budget of %s a %s is used up (%s spent)", dollars(b.limit), per, dollars(spent))
	case b.limit.Tokens > 0 && need.Tokens > 0 && spent.Tokens+need.Tokens > b.limit.Tokens:
		return fmt.Sprintf("the budget of %d tokens a %s is used up (%d spent)", b.limit.Tokens, per, spent.Tokens)
	}
	return ""
}

func dollars(a amount) string {
	if usd := a.public().USD; usd < 1 && a.Nano%1e7 != 0 {
		return "$" + strconv.FormatFloat(usd, 'g', 3, 64)
	}
	return fmt.Sprintf("$%.2f", a.public().USD)
}

func (b *Budget) spentIn(k *ledgerState) amount {
	if b.config.Per == policy.PerMonth {
		return k.Month.Spent
	}
	return k.Day.Spent
}

func (b *Budget) owner() int64 {
	if b.ledger == nil {
		return 0
	}
	return b.ledger.owner
}

// update enters what is owed in the books and then runs change. What cannot be
// written stays owed, and no call is admitted until it has been. b.mu is held.
func (b *Budget) update(change func(*ledgerState) (save bool)) (err error) {
	both := func(k *ledgerState) bool {
		for _, c := range b.owed {
			k.release(b.owner(), c.id)
			k.charge(c.cost)
		}
		return change(k) || len(b.owed) > 0
	}
	if b.ledger == nil {
		both(&b.own)
	} else if err := b.ledger.update(time.Now(), both); err != nil {
		return err
	}
	b.owed = nil
	return nil
}

func (b *Budget) settle(c *Call) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.owed = append(b.owed, c)
	_ = b.update(func(*ledgerState) bool { return false }) // a failure is met by the next call, and by Close
	b.wake()
}

func (b *Budget) wake() {
	close(b.changed)
	b.changed = make(chan struct{})
}

// Raise sets this run's limits to the parts of to that are not zero. It changes
// nothing and fails if the budget would still be used up.
func (b *Budget) Raise(to Spend) error {
	if to == (Spend{}) {
		return nil
	}
	if !(to.USD >= 0) || to.Tokens < 0 {
		return fmt.Errorf("a budget must be above zero, not $%g and %d tokens", to.USD, to.Tokens)
	}
	if b == nil || !b.limited() {
		return fmt.Errorf("the run has no budget to raise")
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	var spent amount
	if err := b.update(func(k *ledgerState) bool { spent = b.spentIn(k); return false }); err != nil {
		return fmt.Errorf("keep the budget's ledger: %w", err)
	}
	old := b.limit
	b.limit = amount{cmp.Or(nano(to.USD), old.Nano), cmp.Or(to.Tokens, old.Tokens)}
	if reason := b.exceeded(spent, amount{1, 1}); reason != "" {
		b.limit = old
		return fmt.Errorf("%s; give a higher limit", reason)
	}
	b.tripped = false
	b.wake()
	return nil
}

// Close lets go of the ledger. A call not yet done is charged its whole reservation.
func (b *Budget) Close() (err error) {
	if b == nil || b.ledger == nil {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.owed) > 0 {
		err = b.update(func(*ledgerState) bool { return false })
	}
	b.ledger.close()
	return err
}
