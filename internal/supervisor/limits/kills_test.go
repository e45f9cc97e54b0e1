package limits

import (
	"strings"
	"testing"
	"time"

	"github.com/glassroom-sandbox/glassroom/policy"
)

func TestASlowListingDoesNotHideGrowth(t *testing.T) {
	const limit = 800
	began := time.Now()
	for name, c := range map[string]struct {
		before, used int64
		after        time.Duration
		stale        bool
	}{
		"nearly empty":       {50, 90, time.Hour, false},
		"steady":             {300, 350, 2 * time.Second, false},
		"steady for long":    {300, 350, time.Minute, true},
		"growing":            {300, 401, 2 * time.Second, true},
		"growing from empty": {0, 101, 2 * time.Second, true},
		"emptied":            {300, 10, time.Minute, true},
	} {
		last := listing{began: began, took: time.Second, used: c.before}
		if got := last.isStale(began.Add(c.after), c.used, limit); got != c.stale {
			t.Errorf("%s: stale is %t", name, got)
		}
	}
}

func TestNobodyIsKilledForAProcessThatHasEnded(t *testing.T) {
	s := launch(t, hierarchies{}, policy.Limits{}, "child", t.TempDir())
	var kills []Kill
	s.spec.Killed = func(kill Kill) { kills = append(kills, kill) }
	s.begin()
	s.finishes(t)
	child := s.tree.suspects()[0]
	ended := child
	ended.born-- // an earlier process with that id
	if !s.killLargest([]suspect{ended, child}) || child.hasEnded() || len(kills) > 0 {
		t.Fatalf("killed %+v", kills)
	}
	if s.killUntilWithin(2 * load); child.hasEnded() {
		t.Fatalf("killed %+v within the limit", kills)
	}
	if used := s.killUntilWithin(load / 2); used > load/2 || !child.hasEnded() || len(kills) != 1 {
		t.Fatalf("%d bytes are in use after the kills %+v", used, kills)
	}
}

func FuzzSuspectName(f *testing.F) {
	f.Add("NSpid:\t1")
	f.Fuzz(func(t *testing.T, name string) {
		parseSuspect(process{}, name)
		name = strings.ReplaceAll(name, "\n", `\n`) // as the kernel does
		got := parseSuspect(process{}, "Name:\t"+name+"\nNSpid:\t900\t14\nRssAnon:\t  3 kB\nRssShmem:\t  1 kB\nShdPnd:\t0000000000000100\n")
		if want := (Kill{PID: 14, Name: name, Size: 4096}); got.Kill != want || !got.dying {
			t.Fatalf("got %+v", got)
		}
	})
}
