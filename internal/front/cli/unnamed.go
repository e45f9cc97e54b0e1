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
}

var (
	severalUnapplied = ambiguity{"several runs have unapplied changes", func(_ *store.Run, related []*store.Run) []*store.Run {
		return keepRuns(related, (*store.Run).HasUnapplied)
	}}
	overlappingUnapplied = ambiguity{"runs that overlapped in time have unapplied changes", overlappingWithChanges}
	overlappingApplied   = ambiguity{"runs that overlapped in time have been applied", appliedAround}
	severalLive          = ambiguity{"several runs are running", func(_ *store.Run, related []*store.Run) []*store.Run {
		return keepRuns(related, func(run *store.Run) bool { return run.Info().State.Live() })
	}}
)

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
	candidates := a.candidates(run, related)
	if len(candidates) < 2 {
		return run, nil
	}
	return nil, errors.New(a.cause + "; name one, as in `" + usage + "`:\n" + listCandidates(candidates))
}

// chooseLiveRun is chooseRun for a command that is about a live run: the folder's only one, however many have ended since it began.
func chooseLiveRun(cmd *cobra.Command, ref string) (*store.Run, error) {
	var live []*store.Run
	onlyLive := ambiguity{severalLive.cause, func(newest *store.Run, related []*store.Run) []*store.Run {
		live = severalLive.candidates(newest, related)
		return live
	}}
	run, err := chooseRun(cmd, ref, onlyLive, cmd.CommandPath()+" RUN")
	if err == nil && len(live) == 1 {
		return live[0], nil
	}
	return run, err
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
