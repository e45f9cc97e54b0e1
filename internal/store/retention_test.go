package store

import (
	"context"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestRetention(t *testing.T) {
	s, p := open(t), Info{Project: "/p"}
	in := func(state ChangeState) *Run {
		return finished(t, s, Info{Project: "/p", Changes: Changes{State: state}})
	}
	held, lateApply, crashed := in(Applied), in(Unapplied), start(t, s, p)
	crashed.release()
	kept := map[*Run]bool{
		in(NoChanges): false, in(Applied): false, in(Discarded): false, in(Continued): false,
		in(Unapplied): true, in(Conflicted): true, held: true, lateApply: true, crashed: true, start(t, s, p): true,
		finished(t, s, p, "layer/upper/f"): true, finished(t, s, Info{Evidence: true}): true,
	}
	for r := range kept {
		check(t, os.Chtimes(r.Path(infoFile), time.Time{}, time.Now().Add(-48*time.Hour)))
	}
	kept[in(Applied)] = true
	check(t, lateApply.Update(func(info *Info) { info.Changes.State = Applied }))
	release, err := held.Lock()
	check(t, err)
	defer release()
	allStay := func(when string) {
		if runs, _ := s.List(); len(runs) != len(kept) {
			t.Fatalf("%s: %d runs of %d are left", when, len(runs), len(kept))
		}
	}

	check(t, s.Expire(t.Context()))
	allStay("with no retention")
	for _, text := range []string{``, `{"v":2,"seconds":1}`, `{"v":1}`, `{"v":1,"seconds":-1}`, `{"v":1,"seconds":18446744074}`} {
		check(t, WriteFile(s.Path(retentionFile), []byte(text)))
		wantError(t, s.Expire(t.Context()), "all runs are kept")
		allStay(text)
	}
	check(t, s.SetRetention(24*time.Hour))
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	check(t, s.Expire(ended))
	allStay("when cut short")

	check(t, s.Expire(t.Context()))
	for r, want := range kept {
		if exists(r.Dir()) != want {
			t.Errorf("%+v: want kept=%v", r.Info(), want)
		}
	}
}

func TestLargeStateIsToldOnce(t *testing.T) {
	s := open(t)
	grow := func() *Run {
		r := start(t, s, Info{})
		f, err := os.Create(r.RecordPath())
		check(t, err)
		defer f.Close()
		check(t, unix.Fallocate(int(f.Fd()), 0, 0, Large*3/5))
		check(t, r.Finish(nil))
		return r
	}
	told := func(want bool) {
		t.Helper()
		size, err := s.NewlyLarge()
		if check(t, err); size >= Large != want {
			t.Fatalf("told of %d bytes; want told=%v", size, want)
		}
	}
	first := grow()
	told(false)
	check(t, first.Remove())
	first = grow()
	told(false) // the tally is over, and the measurement is not
	second := grow()
	told(true)
	told(false)

	check(t, first.Remove())
	check(t, second.Remove())
	check(t, s.Remeasure())
	first = grow()
	// What no run has counted is not found, so nothing has walked the folder.
	uncounted := grow()
	check(t, s.changeTally(func(t *tally) { t.Added /= 2 }))
	told(false)
	check(t, os.Remove(s.Path(sizeFile))) // as in the state of an earlier release
	told(true)
	check(t, first.Remove())
	check(t, uncounted.Remove())
}
