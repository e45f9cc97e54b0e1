// Package fleet is the model of a server's sandboxes, and the rules that apply to them
// wherever they run: what a request may ask for, quotas, snapshots, forks and builds. It runs
// on the host. Its two backends are e2b/local, on one machine, and kube/front, on Kubernetes.
//
// An error reaches a client only if it is a *refusal.Error.
package fleet

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/egress"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/keys"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/templates"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// Fleet applies the rules to a backend. It is safe for concurrent use.
type Fleet struct {
	Backend
	// creating has a channel for each owner and idempotency key, which closes when the create under way ends.
	creating sync.Map
	// turns has a channel for each key, with a token for each of its builds.
	turns sync.Map
	// untidy has the keys that are to be tidied soon, and savedAgain the snapshots that saveAgain has been asked to replace.
	untidy, savedAgain sync.Map
	notice             func(string)

	mu      sync.Mutex // orders stop and work.Go
	closing context.Context
	stop    context.CancelFunc
	work    sync.WaitGroup
}

// New returns a fleet that Close ends. notice is told what the operator should know, from any goroutine.
func New(backend Backend, notice func(string)) *Fleet {
	f := &Fleet{Backend: backend, notice: notice}
	f.closing, f.stop = context.WithCancel(context.Background())
	f.background(f.maintain)
	return f
}

// background starts work that Close waits for, and reports false if that has been called.
func (f *Fleet) background(work func()) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closing.Err() == nil {
		f.work.Go(work)
	}
	return f.closing.Err() == nil
}

// Close fails the builds under way, and closes the backend.
func (f *Fleet) Close() error {
	f.mu.Lock()
	f.stop()
	f.mu.Unlock()
	f.work.Wait()
	return f.Backend.Close()
}

// warn tells the operator of an error that no client waits for.
func (f *Fleet) warn(doing string, err error) {
	if err != nil && f.closing.Err() == nil {
		f.notice(doing + ": " + err.Error())
	}
}

// CheckRunning refuses a key one more running sandbox, beside the n that it has.
func CheckRunning(key keys.Key, n int) error {
	if n >= key.Quota.Sandboxes {
		return refusal.New(http.StatusTooManyRequests, "this key may run %d sandboxes at once; kill or pause one", key.Quota.Sandboxes)
	}
	return nil
}

// CheckStored refuses a key one more paused sandbox or snapshot, beside the n that it has.
func CheckStored(key keys.Key, n int) error {
	if n >= key.Quota.Stored {
		return refusal.New(http.StatusTooManyRequests, "this key may store %d paused sandboxes and snapshots; delete one", key.Quota.Stored)
	}
	return nil
}

// checkTimeout refuses a time that a client chose and the policy does not give.
func checkTimeout(timeout time.Duration, p *policy.Policy) error {
	if limit := p.Limits.Time; limit > 0 && timeout > limit.Std() && timeout != DefaultTimeout {
		return refusal.New(http.StatusForbidden,
			"the server's policy lets a sandbox run for %s without a pause (limits.time); ask for a shorter timeout", limit)
	}
	return nil
}

// checkTimeoutOf lets a sandbox go on while the operator's settings are broken. Its own policy still limits its end.
func (f *Fleet) checkTimeoutOf(s Sandbox, timeout time.Duration) error {
	if p, err := f.Policy(s.Info().Template); err == nil {
		return checkTimeout(timeout, p)
	}
	return nil
}

// refusePaused gives ErrPaused the status that E2B's API has for the call.
func refusePaused(s Sandbox, status int, err error) error {
	if errors.Is(err, ErrPaused) {
		return refusal.New(status, "sandbox %s is paused, so a running one was not found; connect to it first", s.Info().ID)
	}
	return err
}

// Create starts a sandbox from one of the key's snapshots, or else a template. All of a
// key's calls with one idempotencyKey, unless that is empty, get one sandbox while it lasts.
func (f *Fleet) Create(ctx context.Context, key keys.Key, settings Settings, idempotencyKey string) (Info, error) {
	if idempotencyKey != "" {
		defer f.lockCreate(key.ID + "/" + idempotencyKey)()
		for _, s := range f.All() {
			if info := s.Info(); info.Owner == key.ID && info.IdempotencyKey == idempotencyKey {
				if s, err := f.Get(ctx, key, info.ID); err == nil {
					return s.Info(), nil
				}
			}
		}
	}
	about := About{Settings: settings, IdempotencyKey: idempotencyKey}
	var err error
	if about.Mounts, err = f.findVolumes(key, settings.Mounts); err != nil {
		return Info{}, err
	}
	for tried := ""; ; {
		found, err := f.Snapshots(ctx, key, SnapshotID(settings.TemplateID))
		if err != nil {
			return Info{}, err
		}
		if len(found) == 0 || found[0].Folder == tried {
			break
		}
		info, err := f.createFrom(ctx, key, about, found[0])
		if !errors.Is(err, ErrSnapshotGone) {
			return info, err
		}
		tried = found[0].Folder // a newer one may have replaced it
	}
	return f.createFromTemplate(ctx, key, about)
}

func (f *Fleet) lockCreate(name string) (unlock func()) {
	done := make(chan struct{})
	for {
		other, busy := f.creating.LoadOrStore(name, done)
		if !busy {
			return func() {
				f.creating.Delete(name)
				close(done)
			}
		}
		<-other.(chan struct{})
	}
}

// createFrom gives the sandbox the snapshot's template, and its variables under the client's own.
func (f *Fleet) createFrom(ctx context.Context, key keys.Key, about About, from *Snapshot) (Info, error) {
	env := map[string]string{}
	maps.Copy(env, from.Env)
	maps.Copy(env, about.Env)
	about.Template, about.Env = from.Template, env
	return f.create(ctx, key, about, from)
}

// create checks a sandbox's settings, and starts it with an id and tokens of its own.
func (f *Fleet) create(ctx context.Context, key keys.Key, about About, from *Snapshot) (Info, error) {
	p, err := f.Policy(about.Template)
	if err != nil {
		return Info{}, err
	}
	if _, err := about.Filter(nil); err != nil {
		return Info{}, err
	}
	if err := checkTimeout(about.Timeout, p); err != nil {
		return Info{}, err
	}
	// A pause at the timeout is never refused, so its quota is checked now.
	if about.AutoPause {
		if err := CheckStored(key, f.CountStored(key)); err != nil {
			return Info{}, err
		}
	}
	about.V, about.ID, about.Owner = Version, NewID(), key.ID
	about.AccessToken, about.TrafficToken = rand.Text(), rand.Text()
	return f.Start(ctx, key, about, p, from)
}

// SetTimeout moves a running sandbox's end to a time from now, and with onlyLater never nearer.
func (f *Fleet) SetTimeout(ctx context.Context, s Sandbox, timeout time.Duration, onlyLater bool) error {
	if err := f.checkTimeoutOf(s, timeout); err != nil {
		return err
	}
	return refusePaused(s, http.StatusNotFound, s.SetTimeout(ctx, timeout, onlyLater))
}

// SetEgress replaces a running sandbox's network options.
func (f *Fleet) SetEgress(ctx context.Context, s Sandbox, options egress.Options, internet *bool) error {
	return refusePaused(s, http.StatusConflict, s.SetEgress(ctx, options, internet))
}

// Pause stores a running sandbox.
func (f *Fleet) Pause(ctx context.Context, key keys.Key, s Sandbox, filesOnly bool) error {
	err := s.Pause(ctx, key, filesOnly)
	if errors.Is(err, ErrPaused) {
		return refusal.New(http.StatusConflict, "sandbox %s is paused already", s.Info().ID)
	}
	return err
}

// Connect resumes a paused sandbox. A running one's end moves only to a later time.
func (f *Fleet) Connect(ctx context.Context, key keys.Key, s Sandbox, timeout time.Duration, filesOnly bool) (resumed bool, err error) {
	if err := f.checkTimeoutOf(s, timeout); err != nil {
		return false, err
	}
	for { // another client may pause it between the two calls
		if err := s.Resume(ctx, key, timeout, filesOnly); !errors.Is(err, ErrRunning) {
			return err == nil, err
		}
		if err := s.SetTimeout(ctx, timeout, true); !errors.Is(err, ErrPaused) {
			return false, err
		}
	}
}

// Ports returns the way to a sandbox's ports, and first resumes a paused one that has AutoResume.
func (f *Fleet) Ports(ctx context.Context, s Sandbox) (Ports, error) {
	ports, err := s.Ports(ctx)
	info := s.Info()
	if !errors.Is(err, ErrPaused) || !info.AutoResume || info.FilesOnly {
		return ports, refusePaused(s, http.StatusNotFound, err)
	}
	key, err := f.KeyByID(ctx, info.Owner)
	if err != nil {
		return nil, errors.Join(NotFound(info.ID), err)
	}
	if err := s.Resume(ctx, key, max(info.Timeout, DefaultTimeout), false); err != nil && !errors.Is(err, ErrRunning) {
		return nil, err
	}
	ports, err = s.Ports(ctx)
	return ports, refusePaused(s, http.StatusNotFound, err)
}

// Snapshot stores a copy of a running sandbox, in place of the key's snapshot of that name. The name may be empty.
func (f *Fleet) Snapshot(ctx context.Context, key keys.Key, s Sandbox, name string, filesOnly bool) (*Snapshot, error) {
	snapshot := newSnapshot(s.Info())
	snapshot.FilesOnly = filesOnly
	if name != "" {
		snapshot.ID, snapshot.Named = SnapshotID(name), true
	}
	if base, tag, _ := strings.Cut(snapshot.ID, ":"); !templates.ValidName(base) || !templates.ValidName(tag) {
		return nil, refusal.New(http.StatusBadRequest,
			"%.140q cannot name a snapshot: write NAME or NAME:TAG, in letters, digits, dots, dashes and underscores", name)
	}
	if err := s.Save(ctx, key, snapshot); err != nil {
		return nil, refusePaused(s, http.StatusConflict, err)
	}
	_, err := f.Snapshots(context.WithoutCancel(ctx), key, snapshot.ID) // it removes the older one
	return snapshot, err
}

func newSnapshot(of Info) *Snapshot {
	folder := NewID()
	return &Snapshot{
		V: Version, ID: SnapshotID(folder), Folder: folder, Owner: of.Owner, Sandbox: of.ID,
		Created: time.Now().UTC(), Template: of.Template, Env: of.Env,
	}
}

// Snapshots returns a key's snapshots, or the one with an id unless that is empty.
// Of two with one id it removes the older, also if a crash has left that behind.
func (f *Fleet) Snapshots(ctx context.Context, key keys.Key, id string) (newest []*Snapshot, err error) {
	all, err := f.ListSnapshots(ctx, key, id)
	all = slices.DeleteFunc(all, func(s *Snapshot) bool { return s.Build != "" })
	slices.SortFunc(all, func(a, b *Snapshot) int { return b.Created.Compare(a.Created) })
	seen := map[string]bool{}
	for _, snapshot := range all {
		if seen[snapshot.ID] {
			err = errors.Join(err, f.RemoveSnapshot(ctx, snapshot))
		} else if id == "" || snapshot.ID == id {
			newest = append(newest, snapshot)
		}
		seen[snapshot.ID] = true
	}
	return newest, err
}

// Forked is one copy that Fork made, or why it could not.
type Forked struct {
	Info Info
	Err  error
}

// Fork starts copies of a running sandbox as it is now. Each has its own id, tokens and run.
func (f *Fleet) Fork(ctx context.Context, key keys.Key, s Sandbox, copies int, timeout time.Duration) ([]Forked, error) {
	if err := f.checkTimeoutOf(s, timeout); err != nil {
		return nil, err
	}
	snapshot := newSnapshot(s.Info())
	snapshot.Temporary = true
	if err := s.Save(ctx, key, snapshot); err != nil {
		return nil, refusePaused(s, http.StatusConflict, err)
	}
	about := About{Settings: s.Info().Settings}
	about.Timeout = timeout
	forks := make([]Forked, copies)
	var starting sync.WaitGroup
	for i := range forks {
		starting.Go(func() { forks[i].Info, forks[i].Err = f.createFrom(ctx, key, about, snapshot) })
	}
	starting.Wait()
	_ = f.RemoveSnapshot(context.WithoutCancel(ctx), snapshot) // a backend cleans up the temporary ones that are left
	return forks, nil
}
