// Package local is the backend of a fleet on one machine: it starts, stores and ends the
// sandboxes of `glassroom serve`. It runs on the host.
//
// A sandbox is a series of runs with one id. Only what is not running is stored:
//
//	server/lock                  locked by the one server of a state folder
//	server/paused/ID/            about.json, written last, and state/; also what a restart interrupted
//	server/snapshots/ID/         likewise
//	server/scratch/              forks' snapshots and what is being deleted
//	server/accounts/             see package account
package local

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/base/filelock"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/account"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/fleet"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/keys"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/runner"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/templates"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/store/snapshot"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// Config is what a backend needs.
type Config struct {
	runner.Config
	// MaxSandboxes bounds those that run at once, without the warm ones.
	MaxSandboxes int
	// Warm is how many unused sandboxes wait, for each template in use.
	Warm int
	// KeepRecords is how many ended runs are kept for each key. Zero keeps all.
	KeepRecords int
	// Registries are those that builds may take their bases from.
	Registries []string
	// Memory is the host's own unless a test replaces it.
	Memory func() Memory
}

// Backend is a fleet.Backend, which documents its methods.
type Backend struct {
	config    Config
	keys      keys.Folder
	templates templates.Folder
	accounts  account.Store
	lock      *filelock.File
	lastStart time.Time // of the server before this one
	pool      pool
	records   records
	endings   endings
	pressure  pressure
	counters  fleet.Counters
	// starts has a token for each run that is starting.
	starts chan struct{}
	// closing ends when Close begins.
	closing context.Context
	stop    context.CancelFunc
	// work counts what Close waits for: operations, runs and the backend's own goroutines.
	work sync.WaitGroup

	// mu is taken after a sandbox's locks, never before.
	mu        sync.Mutex
	sandboxes map[string]*sandbox
	snapshots map[string]*storedSnapshot // by folder
	running   map[string]int             // by key
	stored    map[string]int             // by key
	total     int                        // the sum of running
}

// Open takes over a state folder's paused sandboxes and snapshots, and cleans
// up after a server that died. It starts nothing until Begin.
func Open(config Config) (*Backend, error) {
	key, err := snapshot.LoadKey(config.Store)
	if err != nil {
		return nil, err
	}
	if config.Memory == nil {
		config.Memory = func() Memory { return readMemory("/") }
	}
	b := &Backend{
		config: config, keys: keys.Open(config.Store), templates: templates.Open(config.Store),
		starts:    make(chan struct{}, 2*runtime.NumCPU()),
		sandboxes: map[string]*sandbox{}, snapshots: map[string]*storedSnapshot{}, running: map[string]int{}, stored: map[string]int{},
	}
	b.pool, b.endings.byID = pool{backend: b, groups: map[string]*group{}}, map[string]ending{}
	b.accounts = account.Store{Dir: b.path("accounts"), Key: key}
	b.closing, b.stop = context.WithCancel(context.Background())
	if err := b.takeLock(); err != nil {
		return nil, err
	}
	if err := b.load(); err != nil {
		b.lock.Close()
		return nil, err
	}
	b.work.Go(b.maintain)
	b.work.Go(b.watchMemory)
	return b, nil
}

// Begin starts a first sandbox to show that the policy works, and brings back in the
// background those that were running when the last server stopped. If it fails, it closes the backend.
func (b *Backend) Begin(ctx context.Context) error {
	if err := b.pool.startFirst(ctx); err != nil {
		return errors.Join(err, b.Close())
	}
	b.restoreAll()
	return nil
}

func (b *Backend) path(elem ...string) string {
	return b.config.Store.Path(append([]string{"server"}, elem...)...)
}

func (b *Backend) takeLock() (err error) {
	if err := os.MkdirAll(b.path(), 0o700); err != nil {
		return err
	}
	b.lock, err = filelock.Try(b.path("lock"), os.O_RDWR|os.O_CREATE)
	if errors.Is(err, filelock.ErrBusy) {
		return fmt.Errorf("another server is using %s; stop it, or set GLASSROOM_HOME to another folder", b.config.Store.Dir())
	} else if err != nil {
		return err
	}
	// The lock's time is that of a server's start. It keeps a crash from being logged twice.
	if info, err := b.lock.Stat(); err == nil {
		b.lastStart = info.ModTime()
	}
	_ = os.Chtimes(b.lock.Name(), time.Time{}, time.Now())
	return nil
}

// warn tells the operator of an error that no client waits for.
func (b *Backend) warn(doing string, err error) {
	if err != nil {
		b.config.Notice(doing + ": " + err.Error())
	}
}

// addWork counts an operation, unless the backend is closing. End it with b.work.Done.
func (b *Backend) addWork() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closing.Err() != nil {
		return fleet.ErrShuttingDown
	}
	b.work.Add(1)
	return nil
}

func (b *Backend) Key(_ context.Context, secret string) (keys.Key, error) { return b.keys.Find(secret) }

func (b *Backend) KeyByID(_ context.Context, id string) (keys.Key, error) { return b.keys.Get(id) }

func (b *Backend) Template(name string) (templates.Template, error) { return b.templates.Get(name) }

func (b *Backend) Policy(t templates.Template) (*policy.Policy, error) {
	return t.PolicyWithin(b.config.Policy)
}

func (b *Backend) find(id string) *sandbox {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.sandboxes[id]
}

func (b *Backend) Find(_ context.Context, id string) (fleet.Sandbox, error) {
	if s := b.find(id); s != nil {
		return s, nil
	}
	return nil, b.endings.explain(id, "")
}

func (b *Backend) Get(_ context.Context, key keys.Key, id string) (fleet.Sandbox, error) {
	if s := b.find(id); s != nil && s.owner == key.ID {
		return s, nil
	}
	return nil, b.endings.explain(id, key.ID)
}

func (b *Backend) all() []*sandbox {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Collect(maps.Values(b.sandboxes))
}

func (b *Backend) All() (all []fleet.Sandbox) {
	for _, s := range b.all() {
		all = append(all, s)
	}
	return all
}

func (b *Backend) List(_ context.Context, key keys.Key) (list []fleet.Info, _ error) {
	for _, s := range b.all() {
		if s.owner == key.ID {
			list = append(list, s.Info())
		}
	}
	return list, nil
}

// takeRunning counts one more running sandbox. releaseRunning undoes it.
func (b *Backend) takeRunning(key keys.Key) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := fleet.CheckRunning(key, b.running[key.ID]); err != nil {
		return err
	}
	if b.total >= b.config.MaxSandboxes {
		return refusal.New(http.StatusServiceUnavailable, "the server is full, with %d sandboxes running; try again later", b.total)
	}
	b.running[key.ID]++
	b.total++
	return nil
}

func (b *Backend) releaseRunning(owner string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.total--
	b.running[owner]--
}

// takeStored counts one more paused sandbox or snapshot. addStored undoes it.
func (b *Backend) takeStored(key keys.Key) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := fleet.CheckStored(key, b.stored[key.ID]); err != nil {
		return err
	}
	b.stored[key.ID]++
	return nil
}

func (b *Backend) addStored(owner string, n int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.stored[owner] += n
}

func (b *Backend) CountStored(key keys.Key) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.stored[key.ID]
}

const maintainEvery = 2 * time.Second

// maintain deletes what belongs to revoked keys, and refills the pool.
func (b *Backend) maintain() {
	for tick := time.Tick(maintainEvery); ; {
		select {
		case <-b.closing.Done():
			return
		case <-tick:
		}
		revoked := keys.Remember(b.keys.Revoked)
		for _, s := range b.all() {
			if revoked(s.owner) {
				_ = s.Kill(b.closing, fleet.ReasonRevoked) // it never fails
			}
		}
		for _, s := range b.keptSnapshots() {
			if revoked(s.Owner) {
				_ = b.RemoveSnapshot(b.closing, s) // nor does this
			}
		}
		b.pool.maintain()
		b.removeFailedStarts()
	}
}

// Close stores the running sandboxes for the next server, and waits until nothing is left running.
func (b *Backend) Close() error {
	b.mu.Lock()
	b.stop()
	b.mu.Unlock()
	b.pool.close()
	b.interruptAll()
	b.work.Wait()
	b.removeFailedStarts()
	return errors.Join(store.RemoveTree(b.path("scratch")), b.lock.Close())
}

func (b *Backend) Counts() fleet.Counts {
	c := fleet.Counts{Warm: b.pool.size(), Capacity: b.config.MaxSandboxes, Counters: &b.counters}
	c.Snapshots = len(slices.DeleteFunc(b.keptSnapshots(), func(s *fleet.Snapshot) bool { return !s.IsCounted() }))
	for _, s := range b.all() {
		if s.Info().Paused {
			c.Paused++
		} else {
			c.Running++
		}
	}
	return c
}
