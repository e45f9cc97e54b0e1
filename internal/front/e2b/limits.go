package e2b

import (
	"net/http"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/keys"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
)

// docs/serve.md states each of these.
const (
	maxHeader     = 64 << 10
	headerTimeout = 30 * time.Second
	// silenceTimeout bounds a pause within an upload to a volume or for a build.
	silenceTimeout = 2 * time.Minute
	// maxControlBody bounds a request to the control plane, and maxMetadata a sandbox's labels.
	maxControlBody = 1 << 20
	maxMetadata    = 64 << 10
	// maxCallBody bounds a request to the daemon or the interpreter, but for a
	// file or a stream of input, which like a request to any other port has maxUpload.
	maxCallBody = 64 << 20
	maxUpload   = 4 << 30
	// maxRequests bounds those under way in all, and maxSandboxRequests those of one sandbox.
	maxRequests        = 4096
	maxSandboxRequests = 512
	maxPage            = 100
	maxLogEntries      = 1000
	maxCommands        = 32 << 10
	maxForks           = 20
	maxTimeout         = 365 * 24 * time.Hour
)

// rates limits each key to its requests a second, with a burst of twice that.
type rates struct {
	mu    sync.Mutex
	byKey map[string]*rate.Limiter
}

func (r *rates) take(key keys.Key) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byKey[key.ID] == nil {
		r.byKey[key.ID] = rate.NewLimiter(rate.Limit(key.Quota.Rate), 2*key.Quota.Rate)
	}
	limiter := r.byKey[key.ID]
	if limiter.Burst() != 2*key.Quota.Rate { // a cluster shares the rate out among its fronts
		limiter.SetLimit(rate.Limit(key.Quota.Rate))
		limiter.SetBurst(2 * key.Quota.Rate)
	}
	if !limiter.Allow() {
		return refusal.New(http.StatusTooManyRequests, "this key may make %d requests a second", key.Quota.Rate)
	}
	return nil
}

// traffic counts each sandbox's requests under way.
type traffic struct {
	mu     sync.Mutex
	counts map[trafficKey]int
}

// trafficKey keeps calls to the daemon and the interpreter apart from visits to other
// ports, which anyone may be able to reach.
type trafficKey struct {
	sandbox string
	ours    bool
}

// add returns the new count.
func (t *traffic) add(l trafficKey, n int) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.counts[l] += n; t.counts[l] == 0 {
		delete(t.counts, l)
	}
	return t.counts[l]
}

func tooLarge(limit int64) error {
	return refusal.New(http.StatusRequestEntityTooLarge, "the body of this request may have %d MiB", limit>>20)
}
