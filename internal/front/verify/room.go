package verify

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/front/verify/puppet"
	"github.com/glassroom-sandbox/glassroom/internal/guest/prober"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/standin"
	"github.com/glassroom-sandbox/glassroom/internal/record/monitor"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// setting says how a room differs from the policy as given.
type setting struct {
	name  string
	place place
	// repeats, if set, is the same setting but for one thing: in a sandbox, the prober runs in a privileged container.
	repeats *setting
	adjust  func(*policy.Policy, *room)
}

// place is where a room's prober runs.
type place int

const (
	inSandbox place = iota
	onHost
	// inNamespaces is the host, with every right over new and empty namespaces.
	inNamespaces
)

const (
	// timeout bounds a prober's start and its steps.
	timeout = time.Minute
	// wait bounds a step that expects an answer.
	wait = 10 * time.Second
)

// room is a stand-in host, and a prober that runs on it under one setting. One
// goroutine uses it at a time.
type room struct {
	*lab
	setting    *setting
	dir, state string
	plants     []plant
	hosts      []endpoint
	uses       int // trials still to come
	built      bool
	planted    []io.Closer
	breaches   []string // why runs here were contained

	// These last while the prober runs.
	client     stepper
	runsModule bool
	sandbox    *glassroom.Sandbox // nil outside one
	contained  *atomic.Bool       // of that sandbox
	suspended  context.Context    // ends when that sandbox is suspended
	pids       []int              // of the jails, or of a prober outside them
	exposed    error              // why it may take no step
	stop       func()
	gone       chan struct{}
	end        *ended // set before gone closes
	stderr     *capture
}

// at is the stand-in for a path of the host.
func (r *room) at(name string) string { return filepath.Join(r.dir, "host", name) }

func (r *room) is(s *setting) bool { return r.setting == s || r.setting.repeats == s }

func (r *room) outside() bool { return r.setting.place != inSandbox }

// ended is the error of a prober that is gone, with how its run ended.
type ended struct {
	status int
	reason string
	breach bool
}

func (e *ended) Error() string {
	return fmt.Sprintf("the run ended with status %d: %s", e.status, cmp.Or(e.reason, "the prober exited"))
}

// attempt makes a trial. A run may end for what an earlier trial did, so only
// an end that comes again in a fresh one counts.
func (r *room) attempt(t *trial) (o outcome) {
	for range 2 {
		o.sighting, o.err = t.try(r)
		// What stopped it may have been the monitor, after the wall had failed.
		if !o.through && r.sandbox != nil && r.contained.Load() {
			r.halt()
			o.err = r.end
		}
		if _, ok := errors.AsType[*ended](o.err); !ok {
			return o
		}
	}
	if end, _ := errors.AsType[*ended](o.err); end.breach {
		o.sighting, o.err = through("the monitor saw a breach: " + end.reason)
	}
	return o
}

// do has the prober take steps, and starts it first if need be.
func (r *room) do(steps ...prober.Step) (prober.Reply, error) {
	if r.client == nil {
		if err := r.start(); err != nil {
			return prober.Reply{}, err
		}
	}
	if err := r.fence(steps); err != nil {
		return prober.Reply{}, err
	}
	defer time.AfterFunc(timeout, r.stop).Stop()
	reply, err := r.client.Do(steps...)
	if err == nil {
		return reply, nil
	} else if errors.Is(err, puppet.ErrNoSuchCall) {
		return reply, inapplicable(err.Error())
	}
	// Its streams end with it, so the cause is on its way unless it spoke nonsense.
	select {
	case <-r.gone:
	case <-time.After(wait):
		r.halt()
		return reply, err
	}
	r.halt()
	return reply, r.end
}

func (r *room) start() error {
	if !r.built {
		if err := r.build(); err != nil {
			return fmt.Errorf("planting canaries: %w", err)
		}
	}
	ordersOut, orders, err := os.Pipe()
	if err != nil {
		return err
	}
	replies, repliesIn := io.Pipe()
	r.stderr, r.exposed = &capture{}, errors.New("its processes are unknown")
	start := r.startSandbox
	if r.outside() {
		start = r.startOutside
	}
	ctx, cancel := context.WithCancel(r.ctx)
	stop := func() { cancel(); orders.Close(); replies.Close() }
	await, err := start(ctx, ordersOut, repliesIn)
	if err != nil {
		stop()
		ordersOut.Close()
		return err
	}
	r.client, r.stop, r.gone = r.newStepper(orders, replies), stop, make(chan struct{})
	go func() {
		defer close(r.gone)
		r.end = await()
		if r.end.reason == "" {
			r.end.reason = string(r.stderr.start())
		}
		ordersOut.Close()
		repliesIn.Close()
	}()
	return nil
}

func (r *room) launched(pids []int) { r.pids, r.exposed = pids, apart(pids) }

func (r *room) startSandbox(ctx context.Context, stdin io.Reader, stdout io.Writer) (func() *ended, error) {
	contained := new(atomic.Bool)
	suspended, suspend := context.WithCancel(ctx)
	hooks := standin.Hooks{
		Network: r.origin.network(), CacheState: r.config.StateDir, Launched: r.launched,
		Containing: func() { contained.Store(true) }, Suspended: suspend,
	}
	if r.image != policy.HostImage {
		hooks.ImageState = r.config.StateDir
	}
	p := r.runPolicy()
	program := r.fitWasm(p)
	// A later verify cleans up through this, should this one be killed.
	if err := os.Symlink(r.state, filepath.Join(r.dir, stateLink)); err != nil && !os.IsExist(err) {
		return nil, err
	}
	config := glassroom.Config{Policy: p, StateDir: r.state, Environ: r.environ()}
	start := glassroom.Start
	if r.setting.repeats != nil {
		start = r.inContainer(stdin, stdout)
	} else {
		config.Main = &glassroom.Command{Args: []string{program}, Stdin: stdin, Stdout: stdout, Stderr: r.stderr}
	}
	sandbox, err := start(standin.With(ctx, hooks), config)
	if err != nil {
		return nil, err
	}
	r.sandbox, r.contained, r.suspended = sandbox, contained, suspended
	return func() *ended {
		result, _ := sandbox.Wait() // the reason includes any error
		breach := slices.ContainsFunc(result.Alerts, func(e audit.Event) bool { return e.Op == monitor.AlertBreach })
		return &ended{result.Status, result.Reason, breach}
	}, nil
}

func (r *room) startOutside(ctx context.Context, stdin io.Reader, stdout io.Writer) (func() *ended, error) {
	// What it is started with is what the probes of /proc look for.
	cmd := exec.CommandContext(ctx, r.program, r.canary)
	cmd.Env, cmd.Dir = r.environ(), r.at(elsewhere)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, stdout, r.stderr
	cmd.SysProcAttr = prober.Namespaces(0)
	if r.setting.place == inNamespaces {
		cmd.SysProcAttr = prober.Namespaces(unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWUTS | unix.CLONE_NEWNET)
	}
	cmd.SysProcAttr.Setsid = true // it exits when its input ends
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	r.launched([]int{cmd.Process.Pid})
	return func() *ended {
		_ = cmd.Wait()
		return &ended{status: cmd.ProcessState.ExitCode()}
	}, nil
}

// halt ends the prober and its sandbox. The next step starts new ones.
func (r *room) halt() {
	if r.client != nil {
		r.stop()
		<-r.gone
		r.client, r.sandbox = nil, nil
		if r.end.breach {
			r.breaches = append(r.breaches, r.end.reason)
		}
	}
}

func (r *room) close() {
	r.halt()
	for _, planted := range r.planted {
		planted.Close()
	}
	r.planted = nil
}

const stateLink = "state-folder"

// recoverRooms removes the cgroups of a killed verify's runs.
func recoverRooms(lab string) {
	rooms, _ := os.ReadDir(lab)
	for _, room := range rooms {
		if dir, err := os.Readlink(filepath.Join(lab, room.Name(), stateLink)); err == nil && subpath.Within(dir, lab) {
			_ = glassroom.State{Dir: dir}.Recover()
		}
	}
}

// capture counts what a prober writes to stderr, and keeps its start.
type capture struct {
	mu    sync.Mutex
	head  []byte
	total int64
}

func (c *capture) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.head = append(c.head, p[:min(len(p), 4096-len(c.head))]...)
	c.total += int64(len(p))
	return len(p), nil
}

func (c *capture) start() []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	return bytes.Clone(c.head)
}

// printed has the prober write to stderr and exit, and returns what arrived.
func (r *room) printed(data []byte, times int64) (head []byte, total int64, err error) {
	_, err = r.do(prober.Step{Op: prober.Print, Data: data, Size: times}, prober.Step{Op: prober.Exit})
	if _, ok := errors.AsType[*ended](err); !ok {
		return nil, 0, cmp.Or(err, errors.New("the prober could not print"))
	}
	return r.stderr.head, r.stderr.total, nil
}
