package registry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/base/imagename"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/quota"
	"github.com/glassroom-sandbox/glassroom/policy"
)

const (
	// maxFetching fetches run at once, and a run may start maxFetches in all. Each tells its registry a name that the sandbox chose.
	maxFetching = 3
	maxFetches  = 256

	// containerd gives up on a request whose answer has not begun after 30 seconds, and on a tenth redirect.
	patience     = 25 * time.Second
	maxRedirects = 8
	waitsKey     = "glassroom-waits"
)

var errStillFetching = errors.New("the image is still being fetched")

type fetches struct {
	turns   chan struct{}
	running sync.WaitGroup
	// received counts the bytes of all of them.
	received atomic.Int64

	mu      sync.Mutex
	byName  map[string]*fetch
	started int
}

// fetch outlasts the request that started it, so that another can go on waiting for it.
type fetch struct {
	done chan struct{}
	// These are set before done closes. err is for the sandbox.
	err   error
	ended time.Time
}

func (f *fetch) hasEnded() bool {
	select {
	case <-f.done:
		return true
	default:
		return false
	}
}

func (f *fetch) isStale(now time.Time) bool { return f.hasEnded() && now.Sub(f.ended) >= onePull }

func (all *fetches) isUnderWay(name string) bool {
	all.mu.Lock()
	defer all.mu.Unlock()
	f := all.byName[name]
	return f != nil && !f.hasEnded()
}

// awaitFetch has the host fetch an image, if it may. After wait, unless that is zero, it returns errStillFetching.
func (g *Registry) awaitFetch(ctx context.Context, ref imagename.Reference, wait time.Duration) error {
	f, err := g.startFetch(ref)
	if err != nil {
		return err
	}
	var late <-chan time.Time
	if wait > 0 {
		late = time.After(wait)
	}
	select {
	case <-f.done:
		return f.err
	case <-late:
		return errStillFetching
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (g *Registry) startFetch(ref imagename.Reference) (*fetch, error) {
	p, network := pull{name: ref.String()}, g.Network()
	d := network.Rules.Pull(ref.Repository.String())
	switch {
	case g.Secrets.DecoysIn(p.name, p.name):
		return nil, g.refuse(p, policy.Decision{Rule: "guard.decoys", Reason: "the name contains a decoy credential"}, "")
	case network.Narrowed:
		return nil, g.refuse(p, policy.Decision{
			Rule: "request.network", Reason: "not stored, and the sandbox's network options allow no download",
		}, "The server's operator can store it with `glassroom image pull`.")
	case !d.Allowed():
		return nil, g.refuse(p, d, g.fixFor(d, ref))
	}
	all := &g.fetches
	all.mu.Lock()
	defer all.mu.Unlock()
	if f := all.byName[p.name]; f != nil && !f.isStale(g.Now()) {
		return f, nil
	}
	if refusal := g.charge(p.name); refusal != nil {
		return nil, g.refuse(p, *refusal, "")
	}
	f := &fetch{done: make(chan struct{})}
	all.byName[p.name] = f
	all.started++
	all.running.Go(func() {
		defer close(f.done)
		f.err = g.fetch(network.Ctx, ref, d.Rule)
		f.ended = g.Now()
	})
	return f, nil
}

func (g *Registry) fixFor(d policy.Decision, ref imagename.Reference) string {
	switch {
	case d.Rule != "docker.registries":
		return ""
	case g.Policy.Level == policy.Strict:
		return "The user can store it with `glassroom image pull " + ref.String() + "`."
	}
	return fmt.Sprintf("The user can store it now with `glassroom image pull %s`, or start a run with `--use docker:%s`.",
		ref, ref.Repository)
}

// charge counts a fetch as one request that sends its name, or says which limit has no room for it.
func (g *Registry) charge(name string) *policy.Decision {
	if g.fetches.started == maxFetches {
		return &policy.Decision{Rule: policy.DefaultRule, Reason: fmt.Sprintf("the run has started %d downloads already", maxFetches)}
	}
	if rate := g.Policy.Network.Rate; rate != (policy.Rate{}) {
		if exceeded := g.Rates.Take([]policy.RateLimit{{Rule: "network.rate", Rate: rate}}, g.Now()); exceeded != nil {
			return &policy.Decision{Rule: exceeded.Rule, Reason: exceeded.Reason()}
		}
	}
	if err := g.Upload.Take(int64(len(name))); err != nil {
		return &policy.Decision{Rule: quota.UploadRule, Reason: err.Error()}
	}
	return nil
}

// fetch records its own event, since no request may be left to wait for it.
func (g *Registry) fetch(ctx context.Context, ref imagename.Reference, rule string) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	p, via, started := pull{name: ref.String()}, g.newTransport(ref.Repository, stop), time.Now()
	defer via.CloseIdleConnections()
	var err error
	select {
	case g.fetches.turns <- struct{}{}:
		if err = via.charge(0); err == nil {
			err = g.Store.Fetch(ctx, p.name, via, via.room())
		}
		<-g.fetches.turns
	case <-ctx.Done():
		err = ctx.Err()
	}
	e := audit.Event{Verdict: audit.Allowed, Op: "fetch", Rule: rule, Bytes: via.received.Load()}
	e.Millis = time.Since(started).Milliseconds()
	defer func() { g.record(p, e) }()
	if err == nil {
		e.Outcome = audit.Succeeded
		if c, err := g.served.open(ctx, ref); err == nil {
			e.ImageDigest = cmp.Or(ref.Digest, c.digest)
		}
		return nil
	}
	if errors.Is(err, ErrTooLarge) {
		stop(g.overDisk())
	}
	if refused, ok := errors.AsType[*denial](context.Cause(ctx)); ok {
		e.Verdict, e.Rule, e.Reason = audit.Blocked, refused.Rule, refused.Reason
		return refusalOf(p, policy.Decision{Reason: refused.sentence}, "")
	}
	// The error may have a path of the host, or what the registry said in answer to the user's login.
	status, sentence := via.explain()
	if ctx.Err() != nil {
		sentence = "the download was stopped"
	}
	e.Outcome, e.Reason = audit.Failed, cmp.Or(sentence, err.Error())
	message := fmt.Sprintf("Glassroom could not pull %s: %s.", ref, cmp.Or(sentence, "`glassroom log` on the host has the cause"))
	if status == http.StatusNotFound {
		return &apiError{http.StatusNotFound, "MANIFEST_UNKNOWN", message}
	}
	return &apiError{http.StatusForbidden, "UNSUPPORTED", message}
}

func waitsOf(r *http.Request) int {
	waits, _ := strconv.Atoi(r.URL.Query().Get(waitsKey))
	return min(max(waits, 0), maxRedirects)
}

// patienceOf is how long a request may wait for a fetch. Docker's older client sets no limit, so its last request has none.
func (g *Registry) patienceOf(r *http.Request) time.Duration {
	if waitsOf(r) == maxRedirects && !isContainerd(r) {
		return 0
	}
	return cmp.Or(g.Patience, patience)
}

// askAgain keeps a client from timing out: a redirect starts its clock anew, and so does a 429, which containerd retries four times.
func askAgain(w http.ResponseWriter, r *http.Request, ref imagename.Reference) error {
	waits := waitsOf(r)
	if waits == maxRedirects {
		message := "Glassroom is still downloading " + ref.String() + "; pull it again."
		return &apiError{http.StatusTooManyRequests, "TOOMANYREQUESTS", message}
	}
	query := r.URL.Query()
	query.Set(waitsKey, strconv.Itoa(waits+1))
	w.Header().Set("Location", r.URL.EscapedPath()+"?"+query.Encode())
	w.WriteHeader(http.StatusTemporaryRedirect)
	return nil
}
