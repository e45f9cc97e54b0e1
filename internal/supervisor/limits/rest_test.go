package limits

import (
	"testing"
	"time"

	"github.com/glassroom-sandbox/glassroom/policy"
)

// launchResting starts a workload as if it had a kernel of its own, and returns once that is at rest.
func launchResting(t *testing.T, limits policy.Limits, kind string) *sandbox {
	t.Helper()
	s := launchSpec(t, hierarchies{}, Spec{Limits: limits, OwnKernel: true}, kind, t.TempDir())
	if !await(loadExpiry, func() bool { s.Sample(); return s.tree.atRest() != nil }) {
		t.Fatal("a workload that waits for its input is never at rest")
	}
	return s
}

func TestOnlyASandboxWithItsOwnKernelIsReadLessOften(t *testing.T) {
	rereads := func(s *sandbox) bool {
		_, first := s.tree.totals()
		_, second := s.tree.totals()
		return first != second
	}
	resting := launchResting(t, policy.Limits{}, "spin")
	if rereads(resting) {
		t.Error("a sandbox at rest was read again")
	}
	if !rereads(launch(t, hierarchies{}, policy.Limits{}, "spin", "")) {
		t.Error("a sandbox on the host's kernel was not read again")
	}
	began := time.Now()
	resting.begin()
	if resting.uses(t, 100*time.Millisecond); time.Since(began) >= longestRest/2 {
		t.Errorf("its work showed only after %v", time.Since(began))
	}
}

func TestWatchdogsWakeWithTheSandbox(t *testing.T) {
	over := launchResting(t, policy.Limits{Memory: load / 2}, "heap")
	under := launchResting(t, policy.Limits{Memory: load * 7 / 4}, "heap")
	busy := launchResting(t, policy.Limits{CPUs: 0.1}, "spin")
	began := time.Now()
	for _, s := range []*sandbox{over, under, busy} {
		s.begin()
	}
	over.breaches(t, Memory)
	under.finishes(t)
	if !await(loadExpiry, func() bool { return busy.throttled.Load() > 0 }) || time.Since(began) >= longestRest/2 {
		t.Errorf("after %v: %+v", time.Since(began), busy.Sample())
	}
}
