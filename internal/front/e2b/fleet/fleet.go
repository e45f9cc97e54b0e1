// Package fleet holds a server's sandboxes: it starts, pauses, resumes, copies
// and ends them, within each key's quota. It runs on the host.
//
// A sandbox is a series of runs with one id. Only what is not running is stored:
//
//	server/lock                  held by the one server of a state folder
//	server/paused/ID/            about.json, written last, and state/; also what a restart interrupted
//	server/snapshots/ID/         likewise
//	server/scratch/              forks' snapshots and what is being deleted
package fleet

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/base/filelock"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/keys"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/templates"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// Config is what a fleet needs. Every field is required, but for the numbers.
type Config struct {
	Store *store.Store
	// Policy is the ceiling, and has passed templates.Check.
	Policy     *policy.Policy
	PolicyFile string
	Environ    []string
	// MaxSandboxes bounds those that run at once, without the warm ones.
	MaxSandboxes int
	// Warm is how many unused sandboxes wait, for each template in use.
	Warm int
	// KeepRecords is how many ended runs are kept for each key. Zero keeps all.
	KeepRecords int
	// Notice is told what the operator should know, from any goroutine.
	Notice func(text string)
}

// Fleet is safe for concurrent use.
type Fleet struct {
	config    Config
	keys      keys.Ring
	templates templates.Shelf
	lock      *filelock.File
	lastStart time.Time // of the server before this one
	pool      pool
	records   records
	endings   endings
	solo      *Solo // nil on a server
	// starts holds a token for each run that is starting.
	starts chan struct{}
	// closing ends when Close begins.
	closing context.Context
	stop    context.CancelFunc
	// work counts what Close waits for: operations, runs and the fleet's own goroutines.
	work sync.WaitGroup

	warmHits, coldStarts, pauses, resumes, failures atomic.Int64

	// mu is taken after a Sandbox's locks, never before.
	mu        sync.Mutex
	sandboxes map[string]*Sandbox
	snapshots map[string]*Snapshot
	running   map[string]int // by key
	stored    map[string]int // by key
	total     int            // the sum of running
}

// Open takes over a state folder's paused sandboxes and snapshots, and cleans
// up after a server that died.
func Open(config Config) (*Fleet, error) { return open(config, nil) }

func open(config Config, solo *Solo) (*Fleet, error) {
	f := &Fleet{
		config: config, solo: solo, keys: keys.Open(config.Store), templates: templates.Open(config.Store),
		starts:    make(chan struct{}, 2*runtime.NumCPU()),
		sandboxes: map[string]*Sandbox{}, snapshots: map[string]*Snapshot{}, running: map[string]int{}, stored: map[string]int{},
	}
	f.closing, f.stop = context.WithCancel(context.Background())
	if err := f.takeLock(); err != nil {
		return nil, err
	}
	if err := f.load(); err != nil {
		f.lock.Close()
		return nil, err
	}
	f.work.Go(f.patrol)
	return f, nil
}

func (f *Fleet) path(elem ...string) string {
	return f.config.Store.Path(append([]string{"server"}, elem...)...)
}

func (f *Fleet) takeLock() (err error) {
	if err := os.MkdirAll(f.path(), 0o700); err != nil {
		return err
	}
	if f.lock, err = filelock.Try(f.path("lock"), os.O_RDWR|os.O_CREATE); errors.Is(err, filelock.ErrBusy) {
		return fmt.Errorf("another server is using %s; stop it, or set GLASSROOM_HOME to another folder", f.config.Store.Dir())
	} else if err != nil {
		return err
	}
	// The lock's time is that of a server's start. It only spares the log old news.
	if info, err := f.lock.Stat(); err == nil {
		f.lastStart = info.ModTime()
	}
	_ = os.Chtimes(f.lock.Name(), time.Time{}, time.Now())
	return nil
}

// warn tells the operator of an error that no client waits for.
func (f *Fleet) warn(doing string, err error) {
	if err != nil {
		f.config.Notice(doing + ": " + err.Error())
	}
}

// NewID has 100 random bits, as it is all that guards a public port.
func NewID() string { return strings.ToLower(rand.Text()[:20]) }

func errClosing() error {
	return refusal.New(http.StatusServiceUnavailable, "the server is shutting down")
}

// ErrPaused refuses a call that needs a running sandbox.
func ErrPaused(id string, code int) error {
	return refusal.New(code, "sandbox %s is paused, so a running one was not found; connect to it first", id)
}

// NotFound refuses a call to a sandbox that is gone, or another key's.
func NotFound(id string) error {
	return refusal.New(http.StatusNotFound, "sandbox %.64q was not found", id)
}

// begin counts an operation, unless the fleet is closing. End it with f.work.Done.
func (f *Fleet) begin() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closing.Err() != nil {
		return errClosing()
	}
	f.work.Add(1)
	return nil
}

// Find returns any key's sandbox, or nil. It is for traffic, which has tokens in place of a key.
func (f *Fleet) Find(id string) *Sandbox {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.sandboxes[id]
}

// Get returns a key's sandbox. Another key's is not found.
func (f *Fleet) Get(key keys.Key, id string) (*Sandbox, error) {
	if s := f.Find(id); s != nil && s.owner == key.ID {
		return s, nil
	}
	if end, ok := f.endings.get(id); ok && end.owner == key.ID {
		return nil, errEnded(id, end.cause)
	}
	return nil, NotFound(id)
}

// All returns every key's sandboxes, in no order.
func (f *Fleet) All() []*Sandbox {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Collect(maps.Values(f.sandboxes))
}

// List describes a key's sandboxes, in no order.
func (f *Fleet) List(key keys.Key) (list []Info) {
	for _, s := range f.All() {
		if s.owner == key.ID {
			list = append(list, s.Info())
		}
	}
	return list
}

// patrolEvery is how often sandboxes are sampled and keys looked at.
const patrolEvery = 2 * time.Second

// patrol ends what belongs to revoked keys, and samples the rest.
func (f *Fleet) patrol() {
	for tick := time.Tick(patrolEvery); ; {
		select {
		case <-f.closing.Done():
			return
		case <-tick:
		}
		revoked := map[string]bool{}
		f.mu.Lock()
		for _, counts := range []map[string]int{f.running, f.stored} {
			for owner := range counts {
				revoked[owner] = f.solo == nil && f.keys.Revoked(owner)
			}
		}
		snapshots := slices.Collect(maps.Values(f.snapshots))
		f.mu.Unlock()
		for _, s := range f.All() {
			if revoked[s.owner] {
				s.Kill(reasonRevoked)
			} else if r := s.current(); r != nil {
				r.sample(sampleEvery)
			}
		}
		for _, snapshot := range snapshots {
			if revoked[snapshot.Owner] {
				f.dropSnapshot(snapshot)
			}
		}
		f.pool.tend(f)
		f.records.removeStrays(f)
	}
}

// Close stores the running sandboxes for Restore, and waits until nothing is left running.
func (f *Fleet) Close() error {
	f.mu.Lock()
	f.stop()
	f.mu.Unlock()
	f.pool.close()
	f.interruptAll()
	f.work.Wait()
	f.records.removeStrays(f)
	return errors.Join(store.RemoveTree(f.path("scratch")), f.lock.Close())
}

// Counts are the fleet's numbers, for monitoring.
type Counts struct {
	Running, Paused, Warm, Snapshots, Capacity      int
	WarmHits, ColdStarts, Pauses, Resumes, Failures int64
}

// Counts returns the numbers of this moment.
func (f *Fleet) Counts() Counts {
	c := Counts{
		Warm: f.pool.size(), Capacity: f.config.MaxSandboxes,
		WarmHits: f.warmHits.Load(), ColdStarts: f.coldStarts.Load(), Pauses: f.pauses.Load(), Resumes: f.resumes.Load(), Failures: f.failures.Load(),
	}
	for _, s := range f.All() {
		if s.Info().Paused {
			c.Paused++
		} else {
			c.Running++
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	c.Snapshots = len(f.snapshots)
	return c
}
