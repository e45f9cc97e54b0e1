package sentry

import (
	"runtime"
	"testing"
	_ "unsafe" // for go:linkname
)

// This is gVisor's own, so the tests fail if it comes to count in another way.

//go:linkname recordLatency gvisor.dev/gvisor/pkg/sentry/platform/systrap.(*latencyBuckets).record
func recordLatency(buckets *latencyBuckets, ticks uint64)

func TestBucketsAreGVisors(t *testing.T) {
	var room [2]latencyBuckets
	recordLatency(&room[0], 5*ticksPerBucket-1)
	recordLatency(&room[0], 5*ticksPerBucket)
	recordLatency(&room[0], 1<<40)
	for _, i := range []int{4, 5, len(room[0]) - 1} {
		if got := room[0][i].Load(); got != 1 {
			t.Errorf("bucket %d counts %d calls, want 1", i, got)
		}
	}
	if beyond := sum(room[1][:]); beyond != 0 {
		t.Errorf("%d calls were counted past the last bucket", beyond)
	}
}

func TestTakeLateCalls(t *testing.T) {
	const spin = 100_000
	for name, c := range map[string]struct {
		spin         uint64
		prompt, late uint64
		want         bool
	}{
		"no calls":             {spin, 0, 0, false},
		"all prompt":           {spin, 50, 0, false},
		"two late":             {spin, 0, 2, false},
		"a few late of many":   {spin, 50, 3, false},
		"many late":            {spin, 5, 3, true},
		"a slow counter":       {1000, 0, 9, false},
		"a spin past the last": {100 * spin, 5, 3, true},
	} {
		var buckets latencyBuckets
		for range c.prompt {
			recordLatency(&buckets, c.spin/1000)
		}
		for range c.late {
			recordLatency(&buckets, c.spin)
		}
		left := c.prompt + c.late
		if c.want {
			left = c.prompt
		}
		if got := takeLateCalls(&buckets, c.spin); got != c.want || sum(buckets[:]) != left {
			t.Errorf("%s: got %v with %d calls left, want %v with %d", name, got, sum(buckets[:]), c.want, left)
		}
	}
}

func TestChangeProcessorLeavesNothingWaiting(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	before := runtime.NumGoroutine()
	for _, processors := range []int{1, 2} {
		runtime.GOMAXPROCS(processors)
		for range 200 {
			changeProcessor()
		}
	}
	for turns := 0; runtime.NumGoroutine() > before; turns++ {
		if turns == 10_000_000 {
			t.Fatalf("%d goroutines are left, of %d before", runtime.NumGoroutine(), before)
		}
		runtime.Gosched()
	}
}
