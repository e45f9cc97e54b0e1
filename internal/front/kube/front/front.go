// Package front is the backend of a fleet on Kubernetes, with a pod for each sandbox. It runs in
// the fronts' pods, outside every sandbox. They keep no state, so any number serve one namespace.
//
//	a sandbox, a snapshot   a record: a ConfigMap, encrypted under the fronts' secret
//	a running sandbox       also a Job, its pod, its Secret and a folder of the shared volume
//	what is saved           a folder of the shared volume
//	a key's account         likewise: its templates, volumes and secrets
//	a template's image      in the operator's registry
//
// Fronts never talk to each other. Each change is one conditional write to the API server, or
// one rename under a lock of the volume, and any front finishes or undoes what one that died left half done.
package front

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/account"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/fleet"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/keys"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/front/kube/cluster"
)

// Options are what a front needs.
type Options struct {
	Client *cluster.Client
	// Secret is what all fronts of a namespace share.
	Secret []byte
	// Volume is where the shared volume is mounted.
	Volume string
	// Notice is told what the operator should know, from any goroutine.
	Notice func(text string)
}

// Front is a fleet.Backend, which documents its methods.
type Front struct {
	client   *cluster.Client
	notice   func(string)
	secret   secret
	volume   volume
	conns    conns
	accounts account.Store

	settings *cluster.Cache[settings]
	podSpec  *cluster.Cache[*corev1.PodTemplateSpec]
	keys     *cluster.Cache[keys.Stored]
	records  *cluster.Cache[cached]
	jobs     *cluster.Cache[job]
	pods     *cluster.Cache[cluster.Pod] // by id

	// misses bounds the reads that anyone can cause by naming what no cache has.
	misses *rate.Limiter
	// refill wakes maintainPoolsLoop.
	refill chan struct{}
	// fronts is how many are ready.
	fronts atomic.Int64

	counters fleet.Counters

	closing context.Context
	stop    context.CancelFunc
	// starts is read-locked by each start, so that Close can wait for them to be undone.
	starts sync.RWMutex
}

// Open reads the namespace, and starts to keep the pool and to clean up.
func Open(options Options) (_ *Front, err error) {
	f := &Front{
		client: options.Client, notice: options.Notice, volume: volume(options.Volume),
		misses: rate.NewLimiter(100, 200), refill: make(chan struct{}, 1),
		conns: conns{byPod: map[string]*podConn{}, suspects: map[string]time.Time{}},
	}
	if f.secret, err = newSecret(options.Secret); err != nil {
		return nil, err
	}
	f.accounts = account.Store{Dir: f.volume.path(accountsFolder), Key: f.secret.derive("accounts", "")}
	if err := f.volume.prepare(); err != nil {
		return nil, fmt.Errorf("the shared volume must be writable by this user: %w", err)
	}
	f.closing, f.stop = context.WithCancel(context.Background())
	if err = f.watch(); err == nil {
		_, err = f.config()
	}
	if err != nil {
		f.stop()
		return nil, err
	}
	go f.maintainPoolsLoop()
	go f.cleanUp()
	return f, nil
}

func (f *Front) watch() error {
	var errs [6]error
	withName := func(name string) cluster.Selector { return cluster.Selector{Fields: "metadata.name=" + name} }
	ctx, c, warn := f.closing, f.client, func(err error) { f.notice(err.Error()) }
	f.settings, errs[0] = cluster.Watch(ctx, c.ConfigMaps, withName(settingsName), byName(viewSettings), warn)
	f.podSpec, errs[1] = cluster.Watch(ctx, c.PodTemplates, withName(cluster.TemplateName),
		byName(func(t *corev1.PodTemplate) *corev1.PodTemplateSpec { return &t.Template }), warn)
	f.keys, errs[2] = cluster.Watch(ctx, c.ConfigMaps, cluster.AllKeys(), byName(cluster.ViewKey), warn)
	f.records, errs[3] = cluster.Watch(ctx, c.ConfigMaps, allRecords(),
		cluster.Viewer[corev1.ConfigMap, cached]{Key: (*corev1.ConfigMap).GetName, View: f.viewRecord}, warn)
	f.jobs, errs[4] = cluster.Watch(ctx, c.Jobs, cluster.Selector{Labels: cluster.KindLabel + "=" + sandboxKind}, byName(viewJob), warn)
	ours := cluster.Selector{Labels: fmt.Sprintf("%s in (%s,%s,%s)", cluster.KindLabel, sandboxKind, cluster.TaskKind, frontKind)}
	f.pods, errs[5] = cluster.Watch(ctx, c.Pods, ours,
		cluster.Viewer[corev1.Pod, cluster.Pod]{
			Key:  func(pod *corev1.Pod) string { return cmp.Or(pod.Labels[cluster.PodIDLabel], pod.Name) },
			View: func(pod *corev1.Pod, _ cluster.Pod, _ uint64) cluster.Pod { return cluster.ViewPod(pod) },
		}, warn)
	return cmp.Or(errs[:]...)
}

type named[T any] interface {
	*T
	GetName() string
}

func byName[T, V any, P named[T]](view func(*T) V) cluster.Viewer[T, V] {
	return cluster.Viewer[T, V]{
		Key:  func(object *T) string { return P(object).GetName() },
		View: func(object *T, _ V, _ uint64) V { return view(object) },
	}
}

// Close gives up the starts under way. Sandboxes run on.
func (f *Front) Close() error {
	f.stop()
	f.starts.Lock()
	defer f.starts.Unlock()
	return nil
}

// warn tells the operator of an error that no client waits for.
func (f *Front) warn(doing string, err error) {
	if err != nil && f.closing.Err() == nil {
		f.notice(doing + ": " + err.Error())
	}
}

// allowCacheMiss allows a read of something that a cache lacks, as it may be newer.
func (f *Front) allowCacheMiss() error {
	if !f.misses.Allow() {
		return refusal.New(http.StatusServiceUnavailable, "too many requests name an unknown key or sandbox; try again")
	}
	return nil
}

// Key gives each front an equal share of the key's rate.
func (f *Front) Key(ctx context.Context, secret string) (keys.Key, error) {
	if !strings.HasPrefix(secret, "e2b_") {
		return keys.Key{}, keys.ErrUnknown
	}
	key, err := f.storedKey(ctx, keys.IDOf(secret))
	if err != nil {
		return keys.Key{}, err
	}
	if !key.Matches(secret) {
		return keys.Key{}, keys.ErrUnknown
	}
	key.Quota.Rate = max(key.Quota.Rate/int(max(f.fronts.Load(), 1)), 1)
	return key.Key, nil
}

func (f *Front) KeyByID(ctx context.Context, id string) (keys.Key, error) {
	key, err := f.storedKey(ctx, id)
	if err == nil && key.ID == "" {
		err = keys.ErrUnknown
	}
	return key.Key, err
}

// storedKey asks the cluster for a key that the cache lacks, as it may be new.
func (f *Front) storedKey(ctx context.Context, id string) (keys.Stored, error) {
	if key, known := f.keys.Get(cluster.KeyName(id)); known {
		return key, nil
	}
	if err := f.allowCacheMiss(); err != nil {
		return keys.Stored{}, err
	}
	object, err := f.client.ConfigMaps.Get(ctx, cluster.KeyName(id))
	if apierrors.IsNotFound(err) {
		return keys.Stored{}, keys.ErrUnknown
	} else if err != nil {
		return keys.Stored{}, err
	}
	return cluster.ViewKey(object), nil
}

// Counts has the whole namespace's sandboxes, and this front's own starts and pauses.
func (f *Front) Counts() fleet.Counts {
	c := fleet.Counts{Counters: &f.counters}
	for _, r := range f.records.All() {
		switch r.Phase {
		case running:
			c.Running++
		case paused:
			c.Paused++
		case stored:
			if r.Snapshot.IsCounted() {
				c.Snapshots++
			}
		}
	}
	for _, j := range f.jobs.All() {
		if f.isWarm(j) {
			c.Warm++
		}
	}
	return c
}

// poll repeats done until it is true or fails.
func poll(ctx context.Context, every time.Duration, done func() (bool, error)) error {
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(every):
		}
	}
}
