package glassroom

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// Grant names what Allow lets a live run reach, or Deny no longer.
type Grant struct {
	// Hosts are HOST or HOST:PORT, as in network.allow.
	Hosts []string
	// Use names presets. Environ is the environment that they read, as in Config.
	Use, Environ []string
}

func (g Grant) request(op control.Op, via string) *control.Request {
	return &control.Request{Op: op, Steering: control.Steering{Hosts: g.Hosts, Presets: g.Use, Environ: g.Environ, Via: via}}
}

// Allow lets a live run reach more, until it ends. It does not lift the policy's network.deny, or a rule's limits on requests.
func (s State) Allow(ctx context.Context, run string, grant Grant) error {
	return s.ask(ctx, run, grant.request(control.OpAllow, s.Via))
}

// Deny keeps a live run from hosts, whatever allowed them, and cuts its connections to them.
func (s State) Deny(ctx context.Context, run string, grant Grant) error {
	return s.ask(ctx, run, grant.request(control.OpDeny, s.Via))
}

// HigherLimits are for Raise. A limit that is zero stays as it is.
type HigherLimits struct {
	// Time counts from the start of the run. NoTime lifts that limit instead.
	Time   policy.Duration
	NoTime bool
	Memory policy.Size
}

// Raise gives a live run more time or memory.
func (s State) Raise(ctx context.Context, run string, limits HigherLimits) error {
	change := control.Steering{Time: limits.Time.Std(), Memory: int64(limits.Memory), Via: s.Via}
	if limits.NoTime {
		change.Time = -1
	}
	return s.ask(ctx, run, &control.Request{Op: control.OpRaise, Steering: change})
}

// Kill ends a live run at once, and returns when its sandbox is gone. Its changes and its record stay.
func (s State) Kill(ctx context.Context, run string) error {
	return s.ask(ctx, run, &control.Request{Op: control.OpKill})
}

// Budget is what a run may spend. An amount that is zero stays as it is.
type Budget struct {
	USD    float64
	Tokens int64
}

// Resume wakes a run that was suspended at its budget.
func (s State) Resume(ctx context.Context, run string, raised Budget) error {
	if !(raised.USD >= 0) || raised.Tokens < 0 {
		return errors.New("a new budget is a positive number")
	}
	return s.ask(ctx, run, &control.Request{Op: control.OpResume, USD: raised.USD, Tokens: raised.Tokens})
}

func (s State) ask(ctx context.Context, run string, request *control.Request) error {
	found, err := s.find(run)
	if err == nil {
		_, err = askSupervisor(ctx, found, request)
	}
	return err
}

// askSupervisor makes one request of a live run, and waits until it is carried out.
func askSupervisor(ctx context.Context, run *store.Run, request *control.Request) (int, error) {
	conn, err := run.DialLive(ctx, control.SocketName)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	answer, err := control.Ask(conn, request)
	if _, refused := errors.AsType[*control.Refusal](err); err == nil {
		_, _ = io.Copy(io.Discard, conn) // however it closes, the supervisor is done
	} else if !refused {
		err = fmt.Errorf("run %s did not answer: %w", run.ID, errors.Join(ctx.Err(), err))
	}
	return answer, err
}
