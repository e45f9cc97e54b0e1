package budget

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/audittest"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// Each call of these tests costs 100 tokens.
const (
	ask      = `{"model":"gpt-5","max_tokens":90}`
	reply100 = `{"usage":{"input_tokens":10,"output_tokens":90}}`
)

func open(t *testing.T, config Config) *Budget {
	if config.Sink == nil {
		config.Sink = new(audittest.Sink)
	}
	b := New(config)
	t.Cleanup(func() { b.Close() })
	return b
}

func spend(b *Budget, target Target) error {
	req := post("/v1/messages", ask)
	c, err := b.Admit(req, target)
	if err == nil {
		answer(c, req, 200, reply100, io.EOF)
	}
	return err
}

func status(err error) int {
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		return refusal.Status
	}
	return 0
}

func callsUntilRefused(t *testing.T, b *Budget, target Target) int {
	t.Helper()
	for n := range 100 {
		if err := spend(b, target); err != nil {
			if status(err) != http.StatusTooManyRequests {
				t.Error(err)
			}
			return n
		}
	}
	return -1
}

func TestLimitAndRaise(t *testing.T) {
	var sink audittest.Sink
	var reasons []string
	b := open(t, Config{Limit: Spend{Tokens: 250}, Sink: &sink, Exhausted: func(r string) { reasons = append(reasons, r) }})
	if first, again := callsUntilRefused(t, b, model), callsUntilRefused(t, b, model); first != 3 || again != 0 {
		t.Errorf("%d calls passed, then %d", first, again)
	}
	if len(reasons) != 1 || reasons[0] != "the budget of 250 tokens a run is used up (300 spent)" || len(sink.Of(audit.Alert)) != 1 {
		t.Errorf("reasons %q, alerts %v", reasons, sink.Of(audit.Alert))
	}
	if _, err := b.Admit(post("/v1/messages/count_tokens", ask), model); err != nil {
		t.Errorf("a free call: %v", err)
	}
	if err := b.Raise(Spend{Tokens: 300}); err == nil || !strings.Contains(err.Error(), "give a higher limit") {
		t.Errorf("raising to what is spent: %v", err)
	}
	if err := b.Raise(Spend{Tokens: 500}); err != nil {
		t.Fatal(err)
	}
	if n := callsUntilRefused(t, b, model); n != 2 || len(reasons) != 2 {
		t.Errorf("after raising, %d calls passed; reasons %q", n, reasons)
	}
}

func TestPricePerRequestNeverOvershoots(t *testing.T) {
	for limit, want := range map[float64]int{0.1: 10, 0.035: 3} {
		if n := callsUntilRefused(t, open(t, Config{Limit: Spend{USD: limit}}), Target{Host: "api.test", USD: 0.01}); n != want {
			t.Errorf("$%v bought %d calls", limit, n)
		}
	}
}

func TestUnmeterableCallsAreRefusedUnderALimit(t *testing.T) {
	socket := post("/v1/realtime", "")
	socket.Method, socket.Header = http.MethodGet, http.Header{"Upgrade": {"websocket"}}
	for req, want := range map[*http.Request]int{socket: 426, post("/v1/messages/batches/", "{}"): 403, post("/v1/%62atches", "{}"): 403} {
		if _, err := open(t, Config{Limit: Spend{USD: 1}}).Admit(req, model); status(err) != want {
			t.Errorf("%s: %v", req.URL, err)
		}
		if _, err := open(t, Config{}).Admit(req, model); err != nil {
			t.Errorf("%s without a limit: %v", req.URL, err)
		}
	}
}

func TestConcurrentRunsOvershootByOneCall(t *testing.T) {
	config := Config{Limit: Spend{Tokens: 1050}, Per: policy.PerDay, Dir: t.TempDir()}
	var passed atomic.Int64
	var all sync.WaitGroup
	for range 4 {
		b := open(t, config)
		for range 8 {
			all.Go(func() { passed.Add(int64(callsUntilRefused(t, b, model))) })
		}
	}
	if all.Wait(); passed.Load() != 11 {
		t.Errorf("%d calls of 100 tokens passed a limit of 1050", passed.Load())
	}
	config.Name = "../other"
	if n := callsUntilRefused(t, open(t, config), model); n != 11 {
		t.Errorf("%d calls passed under another name", n)
	}
}

func TestACallWaitsForOneInFlight(t *testing.T) {
	b := open(t, Config{Limit: Spend{Tokens: 110}})
	req := post("/v1/messages", ask)
	first, _ := b.Admit(req, model)
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := b.Admit(post("/v1/messages", ask).WithContext(ctx), model); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("beside a call that may use the rest: %v", err)
	}
	answer(first, req, 200, reply100, io.EOF)
	if err := spend(b, model); err != nil {
		t.Errorf("after it left room: %v", err)
	}
}

func TestACrashedRunIsChargedItsHold(t *testing.T) {
	config := Config{Limit: Spend{Tokens: 300}, Per: policy.PerMonth, Dir: os.Getenv("CRASH_IN")}
	if config.Dir != "" {
		b := open(t, config)
		_ = spend(b, model)
		_, _ = b.Admit(post("/v1/messages", ask), model)
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
	}
	config.Dir = t.TempDir()
	child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), "CRASH_IN="+config.Dir)
	if err := child.Run(); err == nil || err.Error() != "signal: killed" {
		t.Fatal(err)
	}
	if n := callsUntilRefused(t, open(t, config), model); n != 1 {
		t.Errorf("%d calls passed after one settled and one was lost", n)
	}
}

func TestPeriodsTurn(t *testing.T) {
	l := newLedger(t.TempDir(), "x")
	defer l.close()
	for _, step := range []struct {
		date       string
		day, month int64
	}{{"2030-01-30", 1, 1}, {"2030-01-30", 2, 2}, {"2030-01-31", 1, 3}, {"2030-01-30", 2, 4}, {"2030-02-01", 1, 1}} {
		now, _ := time.Parse(time.DateOnly, step.date)
		if err := l.update(now, func(k *ledgerState) bool {
			if k.charge(amount{Tokens: 1}); k.Day.Spent.Tokens != step.day || k.Month.Spent.Tokens != step.month {
				t.Errorf("%+v: books %+v", step, k)
			}
			return true
		}); err != nil {
			t.Fatal(err)
		}
	}
}

func TestAnUnreadableLedgerRefusesCalls(t *testing.T) {
	for content, want := range map[string]string{"{": "is damaged", `{"version":2}`: "has version 2"} {
		dir, told := t.TempDir(), ""
		if err := os.WriteFile(filepath.Join(dir, "default.json"), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		err := spend(open(t, Config{Limit: Spend{USD: 1}, Per: policy.PerDay, Dir: dir, Exhausted: func(r string) { told = r }}), model)
		if status(err) != http.StatusServiceUnavailable || strings.Contains(err.Error(), dir) || !strings.Contains(told, want) {
			t.Errorf("%s: the workload got %v, the user %q", content, err, told)
		}
	}
}

func TestALedgerOfFormat1Opens(t *testing.T) {
	k, err := newLedger("../../../testdata/v1/state/budgets", "default").read()
	if spent := (amount{Nano: 250e6}); err != nil || k.Day != (period{"2026-12-25", spent}) || k.Month != (period{"2026-12", spent}) {
		t.Errorf("got %+v: %v", k, err)
	}
}

// spent is what has been charged to a budget for one run.
func spent(b *Budget) Spend {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.spentIn(&b.own).public()
}
