// Package front is a server's fleet on Kubernetes, with a pod for each sandbox. It
// runs in the fronts' pods, which hold no state: any number serve one namespace.
//
//	a sandbox, a snapshot   a ConfigMap, sealed under the fronts' key
//	a berth                 a Job, its pod, its Secret and a folder of the shared volume
//	what is saved           a folder of the shared volume
//
// Fronts never talk to each other. Each change is one conditional write to the
// API server, and any front finishes or undoes what one that died left half done.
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

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/fleet"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/keys"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/front/kube/cluster"
)

// Config is what a front needs.
type Config struct {
	Client *cluster.Client
	// Seed is the secret that all fronts of a namespace share.
	Seed []byte
	// Volume is where the shared volume is mounted.
	Volume string
	// Notice is told what the operator should know, from any goroutine.
	Notice func(text string)
}

// Front is a e2b.Fleet.
type Front struct {
	client *cluster.Client
	notice func(string)
	seed   seed
	volume volume
	links  links

	settings *cluster.Mirror[settings]
	template *cluster.Mirror[*corev1.PodTemplateSpec]
	keys     *cluster.Mirror[keys.Stored]
	records  *cluster.Mirror[mirrored]
	jobs     *cluster.Mirror[job]
	pods     *cluster.Mirror[cluster.Pod] // by berth

	// misses bounds the reads that anyone can cause by naming what no mirror has.
	misses *rate.Limiter
	// refill wakes the pool's keeper.
	refill chan struct{}
	fronts atomic.Int64

	warmHits, coldStarts, pauses, resumes, failures atomic.Int64

	closing context.Context
	stop    context.CancelFunc
	// starts is read-locked by each start, so that Close can wait for them to be undone.
	starts sync.RWMutex
}

var _ e2b.Fleet = (*Front)(nil)

// Open reads the namespace, and starts to keep the pool and to clean up.
func Open(config Config) (_ *Front, err error) {
	f := &Front{
		client: config.Client, notice: config.Notice, volume: volume(config.Volume),
		misses: rate.NewLimiter(100, 200), refill: make(chan struct{}, 1),
	}
	if f.seed, err = newSeed(config.Seed); err != nil {
		return nil, err
	}
	if err := f.volume.prepare(); err != nil {
		return nil, fmt.Errorf("the shared volume must be writable by this user: %w", err)
	}
	f.closing, f.stop = context.WithCancel(context.Background())
	if err = f.watch(); err == nil {
		_, err = f.plans()
	}
	if err != nil {
		f.stop()
		return nil, err
	}
	go f.keepPool()
	go f.patrol()
	return f, nil
}

func (f *Front) watch() error {
	var errs [6]error
	ctx, c, warn := f.closing, f.client, func(err error) { f.notice(err.Error()) }
	f.settings, errs[0] = cluster.Watch(ctx, c.ConfigMaps, cluster.Selector{Fields: "metadata.name=" + settingsName}, byName(viewSettings), warn)
	f.template, errs[1] = cluster.Watch(ctx, c.PodTemplates, cluster.Selector{Fields: "metadata.name=" + cluster.TemplateName},
		byName(func(t *corev1.PodTemplate) *corev1.PodTemplateSpec { return &t.Template }), warn)
	f.keys, errs[2] = cluster.Watch(ctx, c.ConfigMaps, cluster.AllKeys(), byName(cluster.ViewKey), warn)
	f.records, errs[3] = cluster.Watch(ctx, c.ConfigMaps, allRecords(),
		cluster.Viewer[corev1.ConfigMap, mirrored]{Key: (*corev1.ConfigMap).GetName, View: f.viewRecord}, warn)
	f.jobs, errs[4] = cluster.Watch(ctx, c.Jobs, cluster.Selector{Labels: cluster.KindLabel + "=" + sandboxKind}, byName(viewJob), warn)
	ours := cluster.Selector{Labels: fmt.Sprintf("%s in (%s,%s,%s)", cluster.KindLabel, sandboxKind, cluster.TaskKind, frontKind)}
	f.pods, errs[5] = cluster.Watch(ctx, c.Pods, ours,
		cluster.Viewer[corev1.Pod, cluster.Pod]{
			Key:  func(pod *corev1.Pod) string { return cmp.Or(pod.Labels[cluster.BerthLabel], pod.Name) },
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

// lookBeyond allows a read of something that a mirror lacks, as it may be newer.
func (f *Front) lookBeyond() error {
	if !f.misses.Allow() {
		return refusal.New(http.StatusServiceUnavailable, "too many requests name an unknown key or sandbox; try again")
	}
	return nil
}

// Key gives each front an equal share of the key's rate.
func (f *Front) Key(ctx context.Context, secret string) (keys.Key, error) {
	name := cluster.KeyName(keys.IDOf(secret))
	key, known := f.keys.Get(name)
	if !known && strings.HasPrefix(secret, "e2b_") {
		if err := f.lookBeyond(); err != nil {
			return keys.Key{}, err
		}
		object, err := f.client.ConfigMaps.Get(ctx, name)
		if err == nil {
			key = cluster.ViewKey(object)
		} else if !apierrors.IsNotFound(err) {
			return keys.Key{}, err
		}
	}
	if !key.Matches(secret) {
		return keys.Key{}, keys.ErrUnknown
	}
	key.Quota.Rate = max(key.Quota.Rate/int(max(f.fronts.Load(), 1)), 1)
	return key.Key, nil
}

// Counts has the whole namespace's sandboxes, and this front's own starts and pauses.
func (f *Front) Counts() fleet.Counts {
	c := fleet.Counts{
		WarmHits: f.warmHits.Load(), ColdStarts: f.coldStarts.Load(), Pauses: f.pauses.Load(), Resumes: f.resumes.Load(), Failures: f.failures.Load(),
	}
	for _, r := range f.records.All() {
		switch r.Phase {
		case running:
			c.Running++
		case paused:
			c.Paused++
		case stored:
			c.Snapshots++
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
