package cli

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/wasm"
	"github.com/glassroom-sandbox/glassroom/internal/record/monitor"
	"github.com/glassroom-sandbox/glassroom/internal/record/sinks"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/policy"
)

type pruneOptions struct {
	olderThan policy.Duration
	unapplied bool
	spool     bool
	dryRun    bool
}

// pruned is what `prune --json` prints: the ids of runs, by what became of them.
type pruned struct {
	Removed   []string `json:"removed"`
	Unapplied []string `json:"kept_unapplied"`
	Evidence  []string `json:"kept_evidence"`
	Worktrees []string `json:"kept_worktrees,omitempty"`
	// Caches has the projects whose caches were removed.
	Caches []string `json:"removed_caches,omitempty"`
	// Spooled counts the records that still wait for a sink.
	Spooled int `json:"spooled"`
}

func pruneCommand() *cobra.Command {
	var opts pruneOptions
	cmd := &cobra.Command{
		Use:   "prune",
		Short: "Remove finished runs that have no unapplied changes",
		Long: "Remove finished runs, with their records and their undo data.\n" +
			"Runs with unapplied changes, runs stopped for a breach and named homes stay.\n" +
			"The compiled code of wasm modules is removed too, as is the cache of a project that is gone or has had no run for 30 days.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			st, err := openTidyStore(cmd)
			if err != nil {
				return err
			}
			runs, err := st.List()
			warnOf(cmd, err)
			result, err := opts.prune(runs)
			var cacheErr error
			result.Caches, cacheErr = opts.pruneCaches(cmd, st)
			err = errors.Join(err, cacheErr)
			if !opts.dryRun {
				err = errors.Join(err, st.Sweep(), st.Remeasure(), monitor.PruneBaselines(st),
					wasm.Cache{Dir: st.Path(wasm.CacheFolder)}.Clear())
			}
			if opts.spool && !opts.dryRun {
				err = errors.Join(err, sinks.Drop(st.SpoolDir()))
			}
			result.Spooled = sinks.Waiting(st.SpoolDir())
			if wantsJSON(cmd) {
				return errors.Join(err, printJSON(cmd.OutOrStdout(), result))
			}
			result.print(cmd.OutOrStdout(), opts.dryRun)
			return err
		},
	}
	cmd.Flags().TextVar(&opts.olderThan, "older-than", policy.Duration(0), "keep runs that ended within `TIME`, such as 7d")
	cmd.Flags().BoolVar(&opts.unapplied, "unapplied", false, "also remove runs with unapplied changes, losing those")
	cmd.Flags().BoolVar(&opts.spool, "spool", false, "also drop events that no sink has taken yet")
	cmd.Flags().BoolVarP(&opts.dryRun, "dry-run", "n", false, "only say what would be removed")
	return withJSON("print JSON", cmd)
}

func (o pruneOptions) prune(runs []*store.Run) (result pruned, failed error) {
	result = pruned{Removed: []string{}, Unapplied: []string{}, Evidence: []string{}}
	for _, run := range runs {
		if info := run.Info(); info.State.Live() || o.olderThan > 0 && time.Since(info.Ended) < o.olderThan.Std() {
			continue
		}
		err := reasonToKeep(run, o.unapplied)
		if err == nil && !o.dryRun {
			err = run.RemoveIf(func() error { return reasonToKeep(run, o.unapplied) })
		}
		switch {
		case err == nil:
			result.Removed = append(result.Removed, run.ID)
		case errors.Is(err, errKeptUnapplied):
			result.Unapplied = append(result.Unapplied, run.ID)
		case errors.Is(err, errKeptWorktree):
			result.Worktrees = append(result.Worktrees, run.ID)
		case errors.Is(err, errKeptEvidence):
			result.Evidence = append(result.Evidence, run.ID)
		case !errors.Is(err, store.ErrBusy) && !errors.Is(err, store.ErrNotFound):
			failed = errors.Join(failed, err)
		}
	}
	return result, failed
}

func (o pruneOptions) pruneCaches(cmd *cobra.Command, st *store.Store) (projects []string, failed error) {
	stale, err := st.StaleCaches()
	warnOf(cmd, err)
	for _, cache := range stale {
		if time.Since(cache.Used) < o.olderThan.Std() {
			continue
		}
		if !o.dryRun {
			if err := st.RemoveStaleCache(cache); err != nil {
				failed = errors.Join(failed, err)
				continue
			}
		}
		projects = append(projects, cache.Project)
	}
	return projects, failed
}

func someRuns(ids []string) string {
	switch len(ids) {
	case 0:
		return "no runs"
	case 1:
		return "run " + ids[0]
	}
	return fmt.Sprint(len(ids), " runs")
}

func (p pruned) print(out io.Writer, dryRun bool) {
	removed := "removed"
	if dryRun {
		removed = "would remove"
	}
	fmt.Fprintln(out, removed, someRuns(p.Removed))
	for _, project := range p.Caches {
		fmt.Fprintln(out, removed, "the cache of", plain.Line(project))
	}
	if len(p.Unapplied) > 0 {
		fmt.Fprintf(out, "kept %s with unapplied changes; apply or discard them, or use --unapplied\n", someRuns(p.Unapplied))
	}
	if len(p.Worktrees) > 0 {
		fmt.Fprintf(out, "kept %s with the files of a git worktree; see `glassroom diff %s`, or use --unapplied\n",
			someRuns(p.Worktrees), p.Worktrees[0])
	}
	if p.Spooled > 0 {
		fmt.Fprintf(out, "kept %d records that a sink has not had in full; see `glassroom log --send`, or use --spool\n", p.Spooled)
	}
	if len(p.Evidence) > 0 {
		fmt.Fprintf(out, "kept %s as evidence of a breach; only `glassroom rm --force` removes that\n", someRuns(p.Evidence))
	}
}
