package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom/internal/store"
)

// The reasons to keep a run unless told otherwise.
var (
	errKeptUnapplied = errors.New("has unapplied changes")
	errKeptWorktree  = errors.New("has the files of a git worktree")
	errKeptEvidence  = errors.New("is the evidence of a breach")
)

func rmCommand() *cobra.Command {
	var force bool
	var homes, caches []string
	cmd := &cobra.Command{
		Use:   "rm RUN…",
		Short: "Remove finished runs, with their records",
		ValidArgsFunction: func(cmd *cobra.Command, _ []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
			return completeRun(cmd, nil, typed)
		},
		RunE: func(cmd *cobra.Command, refs []string) error {
			if len(refs)+len(homes)+len(caches) == 0 {
				return errors.New("name the runs to remove; `glassroom ls` lists them, and `glassroom prune` removes all finished ones")
			}
			st, err := openTidyStore(cmd)
			if err != nil {
				return err
			}
			for _, ref := range refs {
				err = errors.Join(err, removeRun(st, ref, force))
			}
			for _, name := range homes {
				err = errors.Join(err, st.RemoveHome(name))
			}
			for _, project := range caches {
				err = errors.Join(err, st.RemoveCache(project))
			}
			return err
		},
	}
	cmd.Flags().StringArrayVar(&caches, "cache", nil, "remove the cache of the project at `PATH`, such as .")
	cmd.Flags().BoolVarP(&force, "force", "f", false, "also remove a run with unapplied changes, or one that was stopped for a breach")
	cmd.Flags().StringArrayVar(&homes, "home", nil, "remove the named home `NAME`")
	return cmd
}

func removeRun(st *store.Store, ref string, force bool) error {
	run, err := st.Locate(ref)
	if err != nil {
		return err
	}
	return run.RemoveIf(func() error {
		if err := reasonToKeep(run, false); !force {
			return err
		}
		return nil
	})
}

// reasonToKeep reads the run afresh, since an undo may have brought its changes back.
func reasonToKeep(run *store.Run, loseChanges bool) error {
	err := run.Reload()
	switch {
	case err != nil:
		return err
	case run.Info().Evidence:
		return fmt.Errorf("run %s %w; `glassroom rm --force %[1]s` removes it all the same", run.ID, errKeptEvidence)
	case loseChanges:
	case run.HasUnapplied():
		return fmt.Errorf("run %s %w; see `glassroom diff %[1]s`, then apply or discard them, or use --force", run.ID, errKeptUnapplied)
	case run.Info().KeepsWorktree():
		return fmt.Errorf("run %s %w; `glassroom diff %[1]s` says where, and --force removes them too", run.ID, errKeptWorktree)
	}
	return nil
}
