package pod

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/runner"
	"github.com/glassroom-sandbox/glassroom/internal/front/kube/wire"
	"github.com/glassroom-sandbox/glassroom/internal/record/sinks"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// sinkTimeout is how long a pod outlives its sandbox for the sake of a sink. It
// is within the grace period of deploy/sandbox.yaml.
const sinkTimeout = 30 * time.Second

// ShareLedgers makes the state folder's day and month budgets those of the whole cluster.
func ShareLedgers(st *store.Store, p *policy.Policy) error {
	if p.Budget.Per == policy.PerRun {
		return nil
	}
	if _, err := os.Stat(wire.BudgetsDir); err != nil {
		return fmt.Errorf("budget.per: %s needs the shared volume: %w", p.Budget.Per, err)
	}
	return os.Symlink(wire.BudgetsDir, st.Path("budgets"))
}

// ExportRecord gets the records out of the pod, once its runs have ended: to the
// policy's sinks, or failing that to the pod's folder of the shared volume.
func ExportRecord(st *store.Store, p *policy.Policy, getenv func(string) string) error {
	state := glassroom.State{Dir: st.Dir()}
	crashErr := state.Recover() // a task's supervisor may have been killed
	runs, err := st.List()
	runs = slices.DeleteFunc(runs, func(run *store.Run) bool { return run.Info().Owner == runner.Unassigned && !run.Info().Evidence })
	if err != nil || len(runs) == 0 {
		return errors.Join(crashErr, err)
	}
	// The client's run comes before an unused one that is evidence. A build has no such run, and one for each RUN.
	if i := slices.IndexFunc(runs, func(run *store.Run) bool { return run.Info().Sandbox != "" }); i >= 0 {
		runs = runs[i : i+1]
	}
	if len(p.Audit.Sinks) > 0 || p.Alerts.Webhook != "" {
		// The runs share a policy, and so its spool.
		if err = drain(state, runs[0], getenv); err == nil && len(p.Audit.Sinks) > 0 && !sinks.Lost(st.SpoolDir()) {
			return crashErr
		}
	}
	for _, run := range runs {
		suffix := ".jsonl"
		if len(runs) > 1 {
			suffix = "-" + run.ID + suffix
		}
		err = errors.Join(err, copyToVolume(run, wire.RecordPrefix+suffix))
	}
	return errors.Join(crashErr, err)
}

func drain(state glassroom.State, run *store.Run, getenv func(string) string) error {
	ctx, cancel := context.WithTimeout(context.Background(), sinkTimeout)
	defer cancel()
	for {
		err := state.SendEvents(ctx, run.ID, getenv)
		pause, again := sinks.RetryIn(err)
		if !again || pause > sinkTimeout {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(max(pause, time.Second)):
		}
	}
}

func copyToVolume(run *store.Run, name string) error {
	suffix := ""
	if len(run.Info().EncryptTo) > 0 {
		suffix = store.SealedSuffix // one that could not be encrypted stays in the pod
	}
	record, err := os.Open(run.RecordPath() + suffix)
	if errors.Is(err, fs.ErrNotExist) {
		return nil // the run never began
	} else if err != nil {
		return err
	}
	defer record.Close()
	copied, err := os.OpenFile(filepath.Join(wire.PodDir, name+suffix), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrNotExist) { // a task has no folder
		return errors.New("the record reached no sink, and ends with this pod; see audit.sinks")
	} else if err != nil {
		return fmt.Errorf("the record reached no sink, and ends with this pod: %w", err)
	}
	_, err = io.Copy(copied, record)
	return errors.Join(err, copied.Sync(), copied.Close())
}
