package fleet

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/templates"
	"github.com/glassroom-sandbox/glassroom/internal/gateway"
	"github.com/glassroom-sandbox/glassroom/internal/store/snapshot"
	"github.com/glassroom-sandbox/glassroom/internal/supervisor"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// poolOwner is the owner of a run that no key has been given. No key has this id.
const poolOwner = "pool"

// startPatience is how long a start waits for its turn.
const startPatience = 45 * time.Second

// Run is one stretch of a sandbox's life, between a start and a pause or its end.
type Run struct {
	*supervisor.Sandbox
	transport *http.Transport
	size      Size
	sandbox   string // its id, from before any client reaches the run
	// gone closes when nothing is left of the run but its record.
	gone chan struct{}

	sampling sync.Mutex
	samples  []Sample
	cpu      time.Duration // at the last sample
	sampled  time.Time
}

// saved is what a run starts from. The zero value is nothing.
type saved struct {
	dir string
	// filesOnly leaves out the memory and the processes.
	filesOnly bool
}

// start boots a run, or restores one. ctx bounds only the start.
func (f *Fleet) start(ctx context.Context, t templates.Template, p *policy.Policy, from saved, narrowing gateway.Narrowing) (*Run, error) {
	r, err := f.boot(ctx, p, from, narrowing)
	if err == nil && !r.Resumed() {
		if err = r.prepare(ctx, t); err != nil {
			r.end("its template's commands failed")
		}
	}
	if _, refused := errors.AsType[*refusal.Error](err); err != nil && !refused && ctx.Err() == nil {
		f.failures.Add(1)
	}
	if errors.Is(err, snapshot.ErrMemory) {
		f.warn("resuming a sandbox", err)
		return nil, refusal.New(http.StatusInternalServerError, "the saved memory could not be loaded; a paused sandbox still has its files with connect(id, {onResume: 'reboot'})")
	}
	return r, err
}

func (f *Fleet) boot(ctx context.Context, p *policy.Policy, from saved, narrowing gateway.Narrowing) (*Run, error) {
	select {
	case f.starts <- struct{}{}:
		defer func() { <-f.starts }()
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-f.closing.Done():
		return nil, errClosing()
	case <-time.After(startPatience):
		return nil, refusal.New(http.StatusServiceUnavailable, "the server is busy starting other sandboxes; try again later")
	}
	if err := errors.Join(checkMemory(), f.checkDisk(0)); err != nil {
		return nil, err
	}
	p = p.Clone()
	p.Limits.Time = 0 // held by Sandbox, so that the wait in the pool does not count
	life, cancel := context.WithCancel(context.Background())
	stopWatching := context.AfterFunc(ctx, cancel)
	sandbox, err := supervisor.Start(life, supervisor.Config{
		Policy: p, PolicyFile: f.config.PolicyFile, StateDir: f.config.Store.Dir(), Environ: f.config.Environ,
		Notice: f.config.Notice, Owner: poolOwner, Daemon: true, Restore: from.dir, FilesOnly: from.filesOnly, Narrowing: narrowing,
	})
	stopWatching()
	if err != nil {
		cancel()
		f.records.strays.Store(true)
		return nil, err
	}
	r := &Run{Sandbox: sandbox, size: sizeOf(p), gone: make(chan struct{}), sampled: time.Now()}
	r.transport = NewTransport(r.dial)
	f.work.Go(func() {
		_, err := sandbox.Wait()
		cancel()
		r.transport.CloseIdleConnections()
		close(r.gone)
		f.warn("run "+r.ID(), err)
		f.records.ended(f, r.ID())
	})
	return r, nil
}

// PortClosed refuses a request to a port on which nothing answered.
func PortClosed(port int) error {
	return refusal.New(http.StatusBadGateway, "the sandbox is running, but its port is not open: nothing listens on %d", port)
}

// NewTransport reaches the port of a sandbox that a URL names, whatever its host.
func NewTransport(dial func(ctx context.Context, port int) (net.Conn, error)) *http.Transport {
	return &http.Transport{
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			_, text, _ := net.SplitHostPort(address)
			port, err := strconv.Atoi(text)
			if err != nil {
				return nil, err
			}
			return dial(ctx, port)
		},
		DisableCompression:     true,
		MaxIdleConns:           32,
		MaxIdleConnsPerHost:    16,
		MaxResponseHeaderBytes: 64 << 10,
		// The peer is inside the sandbox, whose certificates are its own.
		TLSClientConfig: &tls.Config{InsecureSkipVerify: true},
	}
}

// RoundTrip reaches the port that a URL names.
func (r *Run) RoundTrip(req *http.Request) (*http.Response, error) { return r.transport.RoundTrip(req) }

func (r *Run) dial(ctx context.Context, port int) (net.Conn, error) {
	conn, err := r.Dial(ctx, port)
	if err != nil {
		return nil, errors.Join(PortClosed(port), err)
	}
	return conn, nil
}

// end returns when the run is gone.
func (r *Run) end(reason string) {
	r.Kill(reason)
	<-r.gone
}

// saving is how a run is saved.
type saving struct {
	supervisor.Saving
	// lastResort may use the disk's reserve, as the sandbox would otherwise be lost.
	lastResort bool
}

func savingOf(filesOnly bool) saving { return saving{Saving: supervisor.Saving{FilesOnly: filesOnly}} }

// save writes a snapshot of the run.
func (f *Fleet) save(ctx context.Context, r *Run, dir string, how saving) error {
	err := r.checkSavable()
	if err == nil && !how.lastResort {
		err = f.checkDisk(r.Sample().Memory)
	}
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	return r.Save(ctx, dir, how.Saving)
}

func (r *Run) checkSavable() error {
	if err := r.Savable(); err != nil {
		return refusal.New(http.StatusNotImplemented, "under its policy this sandbox cannot be paused or copied: %v", err)
	}
	return nil
}
