package cli

import (
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/store"
)

func TestALongRunIsACandidateAfterManyShortOnes(t *testing.T) {
	for state, commands := range map[store.ChangeState][]string{
		store.Unapplied: {"diff", "apply", "discard"},
		store.Applied:   {"undo"},
	} {
		f := newRecordFixture(t)
		info := store.Info{Project: f.cwd, Changes: store.Changes{State: state}}
		long, _ := f.begin(info)
		var last *store.Run
		for range 25 {
			last = f.ended(info)
		}
		f.check(long.Finish(nil))
		for _, command := range commands {
			f.expect(false, command, "name one, as in `glassroom "+command+" RUN`")
			f.expect(false, command, last.ID)
		}
		f.check(long.Remove())
		f.expect(false, "diff", "run "+last.ID+" kept no changes")
		f.expect(false, "undo", "run "+last.ID+" kept no changes")
	}
}

func TestAConflictedRunIsSettled(t *testing.T) {
	f := newRecordFixture(t)
	run := f.ended(store.Info{Project: f.cwd, Changes: store.Changes{State: store.Conflicted}})
	if got, want := nothingLeft(run), "run "+run.ID+" met only conflicts, so none of its changes were written"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	f.expect(true, "ls", "conflicted")
	f.expect(true, "prune", "removed run "+run.ID)
}
