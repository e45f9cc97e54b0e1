package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/record/timeline"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

// ambiguity says when a command that names no run must not take the newest.
type ambiguity struct {
	cause string
	// candidates returns the runs that the user could mean, out of the related ones.
	candidates func(newest *store.Run, related []*store.Run) []*store.Run
	// concerns, if set, says whether the command has anything to do with a run. If it has not with
	// the newest, but with one that is live, that is meant: a session outlasts many short runs.
	concerns func(*store.Run) bool
}

var (
	severalUnapplied = ambiguity{cause: "several runs have unapplied changes", candidates: func(_ *store.Run, all []*store.Run) []*store.Run {
		return keepRuns(all, (*store.Run).HasUnapplied)
	}}
	overlappingUnapplied  = ambiguity{overlapCause, overlappingWithChanges, hasWork}
	overlappingToContinue = ambiguity{cause: overlapCause, candidates: overlappingWithChanges}
	overlappingApplied    = ambiguity{"runs that overlapped in time have been applied", appliedAround, (*store.Run).HasApplied}
	severalLive           = ambiguity{"several runs are running", func(_ *store.Run, all []*store.Run) []*store.Run {
		return keepRuns(all, isLive)
	}, isLive}
)

const overlapCause = "runs that overlapped in time have unapplied changes"

func hasWork(run *store.Run) bool { return run.HasUnapplied() || isLive(run) && run.HasApplied() }

func isLive(run *store.Run) bool { return run.Info().State.Live() }

func overlappingWithChanges(_ *store.Run, related []*store.Run) []*store.Run {
	runs := keepRuns(related, (*store.Run).HasUnapplied)
	for i, run := range runs {
		if slices.ContainsFunc(runs[:i], func(other *store.Run) bool { return run.Info().Overlaps(other.Info()) }) {
			return runs
		}
	}
	return nil
}

func appliedAround(newest *store.Run, related []*store.Run) []*store.Run {
	return keepRuns(related, func(run *store.Run) bool { return run.HasApplied() && run.Info().Overlaps(newest.Info()) })
}

func keepRuns(runs []*store.Run, keep func(*store.Run) bool) []*store.Run {
	return slices.DeleteFunc(slices.Clone(runs), func(run *store.Run) bool { return !keep(run) })
}

// chooseRun is openTidyRun for a command that must not act on the wrong run.
// usage is what to type instead, with RUN for the run.
func chooseRun(cmd *cobra.Command, ref string, a ambiguity, usage string) (*store.Run, error) {
	run, err := openTidyRun(cmd, ref)
	if err != nil || ref != "" {
		return run, err
	}
	cwd, err := os.Getwd()
	if err != nil {
		return nil, fmt.Errorf("find the current folder: %w", err)
	}
	related, err := run.Store().Related(cwd, run)
	if err != nil {
		return nil, err
	}
	// Only Related finds a live run whose project has moved here.
	if len(related) > 0 && related[0].Info().State.Live() {
		run = related[0]
	}
	if a.concerns != nil && !a.concerns(run) {
		if live := keepRuns(keepRuns(related, isLive), a.concerns); len(live) > 0 {
			run = live[0]
		}
	}
	candidates := a.candidates(run, related)
	if len(candidates) < 2 {
		return run, nil
	}
	return nil, errors.New(a.cause + "; name one, as in `" + usage + "`:\n" + listCandidates(candidates))
}

// chooseLiveRun is chooseRun for a command that is about the folder's live run, or if it has none, its newest.
func chooseLiveRun(cmd *cobra.Command, ref string) (*store.Run, error) {
	return chooseRun(cmd, ref, severalLive, cmd.CommandPath()+" RUN")
}

func listCandidates(runs []*store.Run) string {
	const most, longestCommand = 20, 60
	rows := []string{"  RUN\tNAME\tSTARTED\tENDED\tCHANGES\tCOMMAND"}
	for _, run := range runs[:min(len(runs), most)] {
		info := run.Info()
		ended := string(info.State)
		if !info.Ended.IsZero() {
			ended = ago(time.Since(info.Ended))
		}
		rows = append(rows, fmt.Sprintf("  %s\t%s\t%s\t%s\t%s\t%s", run.ID, plain.Line(cmp.Or(info.Name, "-")),
			ago(time.Since(info.Started)), plain.Line(ended), countedChanges(info.Changes),
			shorten(timeline.Command(info.Command), longestCommand)))
	}
	if len(runs) >= most {
		rows = append(rows, "  `glassroom ls` shows any older ones")
	}
	return strings.TrimSuffix(table(rows), "\n")
}

func countedChanges(changes store.Changes) string {
	if counts := (glassroom.Counts{Changed: changes.Files, Deleted: changes.Deleted}); !isEmpty(counts) {
		return describeChanges(counts)
	}
	return plain.Line(string(cmp.Or(changes.State, "not counted yet")))
}
