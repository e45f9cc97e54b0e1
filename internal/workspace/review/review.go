// Package review opens the changes of a stored run, chooses among them by path,
// and says why there are none. It runs on the host.
package review

import (
	"errors"
	"fmt"
	"slices"

	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/workspace"
)

// NoLayerError reports a run that kept no changes.
type NoLayerError struct {
	Why  string
	hint string // may name another run
}

func (e *NoLayerError) Error() string { return e.Why + e.hint }

// Is makes it match errors.ErrUnsupported.
func (e *NoLayerError) Is(target error) bool { return target == errors.ErrUnsupported }

// Open opens a run's layer to read it, without locking the run.
func Open(run *store.Run) (*workspace.Workspace, error) {
	w, err := workspace.Open(run)
	if !errors.Is(err, workspace.ErrNoLayer) {
		return w, err
	}
	why := fmt.Sprintf("run %s kept no changes to review", run.ID)
	if info := run.Info(); info.Changes.State == store.Continued {
		return nil, &NoLayerError{"a later run took over the changes of run " + run.ID, "; `glassroom ls` shows it"}
	} else if info.Workspace != "" && info.Workspace != "review" {
		why += ", since its workspace mode was " + info.Workspace
	}
	return nil, &NoLayerError{why, Elsewhere(run)}
}

// NothingLeft says why a run has no changes.
func NothingLeft(run *store.Run) string {
	what := "changed nothing"
	switch run.Info().Changes.State {
	case store.Applied:
		what = "has been applied"
	case store.Conflicted:
		what = "met only conflicts, so none of its changes were written"
	case store.Discarded:
		what = "has been discarded"
	case store.Continued:
		what = "was continued by a later run"
	case store.Unapplied:
		what = "has nothing left to apply"
	}
	if run.Info().State.Live() {
		if what = "has changed nothing so far"; run.HasApplied() {
			what = "has changed nothing since it was last applied"
		}
	}
	return fmt.Sprintf("run %s %s", run.ID, what)
}

// Elsewhere is a clause that points to another run of the project with
// unapplied changes. It is empty if there is none.
func Elsewhere(run *store.Run) string {
	ids, _ := run.Store().LatestUnapplied(run.Info().Project, 2)
	if ids = slices.DeleteFunc(ids, func(id string) bool { return id == run.ID }); len(ids) == 0 {
		return ""
	}
	return fmt.Sprintf("; run %s has unapplied changes: glassroom diff %[1]s", ids[0])
}
