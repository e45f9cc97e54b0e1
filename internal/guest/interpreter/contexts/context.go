package contexts

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
)

// Context is one language's state. Its executions take turns.
type Context struct {
	ID       string
	Language Language
	Dir      string

	config Config
	turn   chan struct{} // has a token while a driver starts or runs code
	count  int           // guarded by turn
	// startEnv is what Config.Env gave when the driver started. It is guarded by turn.
	startEnv map[string]string

	mu      sync.Mutex
	driver  *driver // nil before the first start, and once a death has been reported
	removed bool
}

var errTimeout = errors.New("limits.command_time")

// Execute runs code and calls emit, from this goroutine, with what it shows. When
// ctx ends the code is interrupted, and killed if it outlasts Config.Grace.
// An error means that the code was not started.
func (c *Context) Execute(ctx context.Context, request Request, emit func(Output)) (Outcome, error) {
	if err := c.Check(request); err != nil {
		return Outcome{}, err
	}
	if err := c.takeTurn(ctx); err != nil {
		return Outcome{}, err
	}
	defer c.endTurn()

	d := c.current()
	if d == nil || d.ended() {
		previous := d
		var err error
		if d, err = c.start(ctx); err != nil {
			return Outcome{}, err
		}
		if previous != nil {
			emit(note("the context " + previous.cause + " since its last execution, and has started afresh"))
		}
	}
	if err := ctx.Err(); err != nil {
		return Outcome{}, err
	}
	if c.config.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, c.config.Timeout, errTimeout)
		defer cancel()
	}
	c.count++
	request.Env = c.withNewVariables(request.Env)
	failure, finished := d.run(ctx, c.Language.encode(request), c.config.Grace, emit)
	if !finished {
		c.clearDriver(d)
		failure = &Failure{Name: Died, Value: "the context " + d.cause + "; its state is lost, and the next execution starts afresh"}
	}
	if errors.Is(context.Cause(ctx), errTimeout) {
		failure = c.timedOut(failure)
	}
	return Outcome{Count: c.count, Failure: failure}, nil
}

// withNewVariables adds those that the sandbox was given after the driver started, as a copy of a snapshot is.
func (c *Context) withNewVariables(own map[string]string) map[string]string {
	env := map[string]string{}
	for name, value := range c.config.Env() {
		if old, had := c.startEnv[name]; (!had || old != value) && (c.Language != Bash || isIdentifier(name)) {
			env[name] = value
		}
	}
	maps.Copy(env, own)
	return env
}

// Check returns the error, if any, with which Execute would refuse the request as invalid.
func (c *Context) Check(request Request) error { return request.check(c.Language) }

func (c *Context) timedOut(interruption *Failure) *Failure {
	reason := fmt.Sprintf("reached the time limit of %s for one execution (limits.command_time)", c.config.Timeout)
	failure := &Failure{Name: TimedOut, Value: reason}
	if interruption != nil {
		failure.Traceback = interruption.Traceback
		if interruption.Name == Died {
			failure.Value += "; " + interruption.Value
		}
	}
	return failure
}

// Restart kills the context's process group, with any code that is running, and starts afresh.
func (c *Context) Restart(ctx context.Context) error {
	if d := c.current(); d != nil {
		d.kill("was restarted")
	}
	if err := c.takeTurn(ctx); err != nil {
		return err
	}
	defer c.endTurn()
	if d := c.current(); d != nil && !d.ended() {
		return nil // an execution that was waiting has started it
	}
	_, err := c.start(ctx)
	return err
}

func (c *Context) takeTurn(ctx context.Context) error {
	select {
	case c.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *Context) endTurn() { <-c.turn }

// start needs the turn.
func (c *Context) start(ctx context.Context) (*driver, error) {
	if err := c.setDriver(nil); err != nil {
		return nil, err
	}
	c.startEnv = c.config.Env()
	d, err := startDriver(c.config, c.Language, c.Dir)
	if err == nil {
		if err = c.setDriver(d); err == nil {
			err = d.awaitReady(ctx)
		}
		if err != nil {
			d.kill("did not start")
			c.clearDriver(d)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("starting a %s context in %q, which needs %s in the sandbox: %w", c.Language, c.Dir, needs[c.Language], err)
	}
	c.count = 0
	return d, nil
}

func (c *Context) current() *driver {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.driver
}

func (c *Context) setDriver(d *driver) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.removed {
		return fmt.Errorf("%w: %q was removed", ErrNotFound, c.ID)
	}
	c.driver = d
	return nil
}

func (c *Context) clearDriver(d *driver) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.driver == d {
		c.driver = nil
	}
}

func (c *Context) remove() {
	c.mu.Lock()
	d := c.driver
	c.removed = true
	c.mu.Unlock()
	if d != nil {
		d.kill("was removed")
	}
}
