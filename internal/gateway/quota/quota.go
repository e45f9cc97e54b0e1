// Package quota counts a sandbox's requests and uploaded bytes against the
// policy's rates and limits.upload. It runs on the host.
package quota

import (
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/record/event"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// Rates keeps a sliding window for each rate, so that no span of time ever has
// more requests than the rate says. The zero value is ready for use.
type Rates struct {
	mu      sync.Mutex
	windows map[string][]time.Time // oldest first
}

// Exceeded says which rate has no room, and how long it will have none.
type Exceeded struct {
	policy.RateLimit
	Wait time.Duration
}

// Reason is a phrase for the record and the workload.
func (e *Exceeded) Reason() string { return "over the rate of " + e.Rate.String() }

// Take counts one request against all of limits, or against none of them.
func (r *Rates) Take(limits []policy.RateLimit, now time.Time) *Exceeded {
	if len(limits) == 0 {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.windows == nil {
		r.windows = map[string][]time.Time{}
	}
	var worst *Exceeded
	for _, limit := range limits {
		window := r.windows[limit.Rule]
		for len(window) > 0 && now.Sub(window[0]) >= limit.Rate.Per {
			window = window[1:]
		}
		r.windows[limit.Rule] = window
		if len(window) < limit.Rate.Count {
			continue
		}
		if wait := limit.Rate.Per - now.Sub(window[0]); worst == nil || wait > worst.Wait {
			worst = &Exceeded{limit, wait}
		}
	}
	if worst == nil {
		for _, limit := range limits {
			r.windows[limit.Rule] = append(r.windows[limit.Rule], now)
		}
	}
	return worst
}

// UploadRule is the rule that Upload enforces.
const UploadRule = "limits.upload"

// UploadError says that sending more would exceed limits.upload.
type UploadError struct{ Limit policy.Size }

func (e *UploadError) Error() string {
	return fmt.Sprintf("the run may send only %s to the network", e.Limit)
}

// Upload counts the bytes that leave a sandbox.
type Upload struct {
	Limit  policy.Size // zero sets no limit
	Events event.Sink

	mu       sync.Mutex
	used     int64
	reported bool
}

// Take counts n bytes that are about to be sent, unless they do not fit.
func (u *Upload) Take(n int64) error { return u.count(n, true) }

// Fits says what Take would say, and counts nothing.
func (u *Upload) Fits(n int64) error { return u.count(n, false) }

func (u *Upload) count(n int64, take bool) error {
	if u.Limit == 0 {
		return nil
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if n <= int64(u.Limit)-u.used {
		if take {
			u.used += n
		}
		return nil
	}
	err := &UploadError{u.Limit}
	if !u.reported {
		u.reported = true
		u.Events.Record(audit.Event{Kind: audit.Limit, Target: "upload", Rule: UploadRule, Reason: err.Error(), Sent: u.used})
	}
	return err
}

// Writer returns w, counting what is written to it.
func (u *Upload) Writer(w io.Writer) io.Writer { return countedWriter{u, w} }

type countedWriter struct {
	upload *Upload
	w      io.Writer
}

func (c countedWriter) Write(p []byte) (int, error) {
	if err := c.upload.Take(int64(len(p))); err != nil {
		return 0, err
	}
	return c.w.Write(p)
}
