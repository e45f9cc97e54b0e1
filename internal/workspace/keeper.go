package workspace

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/checkpoint"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/journal"
)

// Keeper takes the checkpoints of a layer, and makes each change to it that needs one. While
// a run is live that is its supervisor, as only that can stop the sandbox. Callers have locked the run.
type Keeper interface {
	// Keep takes a checkpoint of the layer as it is, and returns its number.
	Keep() (int, error)
	// Freeze is Keep, and leaves a copy of the layer that can be applied. Settle must follow.
	Freeze() (int, error)
	// Settle has the layer go on from what the last journal has applied of that copy, and removes it.
	Settle() error
	// Unsettle reverses Settle, before the last journal is undone.
	Unsettle() error
	// Rewind puts the layer back to a checkpoint.
	Rewind(number int) error
}

// Checkpoints is a Keeper that does the work itself. It is not safe for concurrent use, and must be closed.
type Checkpoints struct {
	*checkpoint.Layer
	w   *Workspace
	ctx context.Context
	// Changed, if set, is told of an apply, an undo or a rewind, and of the checkpoint that it was about.
	Changed func(what string, number int)
}

// OpenCheckpoints opens them for the supervisor, or with a nil sandbox for a run that has
// ended. limit bounds the layer and its checkpoints together. Its work stops when ctx ends.
func (w *Workspace) OpenCheckpoints(ctx context.Context, sandbox checkpoint.Sandbox, limit int64) (*Checkpoints, error) {
	layer, err := checkpoint.OpenLayer(w.run.CheckpointDir(), w.uppersIn(w.run.LayerDir()), sandbox, limit)
	if err != nil {
		return nil, err
	}
	return &Checkpoints{Layer: layer, w: w, ctx: ctx, Changed: func(string, int) {}}, nil
}

func (w *Workspace) uppersIn(dir string) (uppers []string) {
	for i := range w.meta.Roots {
		uppers = append(uppers, rootDir(dir, i)+"/upper")
	}
	return uppers
}

// Keep implements Keeper.
func (c *Checkpoints) Keep() (int, error) { return c.Layer.Keep(c.ctx) }

// Freeze implements Keeper.
func (c *Checkpoints) Freeze() (int, error) { return c.Layer.Freeze(c.ctx, c.w.uppersIn) }

// lastJournal returns nil if there is none.
func (c *Checkpoints) lastJournal() (*journal.Journal, error) {
	journals, err := c.w.journals()
	if len(journals) == 0 {
		return nil, err
	}
	return journals[len(journals)-1], err
}

// Settle implements Keeper. An apply that was interrupted keeps its copy.
func (c *Checkpoints) Settle() error {
	j, err := c.lastJournal()
	if err != nil || j != nil && j.Status != journal.Applied {
		return err
	}
	settled, err := c.Layer.Settle(c.ctx, j)
	if settled {
		c.Changed("apply", j.Checkpoint)
	}
	return err
}

// Unsettle implements Keeper.
func (c *Checkpoints) Unsettle() error {
	j, err := c.lastJournal()
	if err != nil || j == nil {
		return err
	}
	if err = c.Layer.Unsettle(c.ctx, j.Token); err == nil {
		c.Changed("undo", j.Checkpoint)
	}
	return err
}

// Rewind implements Keeper.
func (c *Checkpoints) Rewind(number int) error {
	if err := c.w.checkReachable(c.History, number); err != nil {
		return err
	}
	err := c.Layer.Rewind(c.ctx, number)
	if err == nil {
		c.Changed("rewind", number)
	}
	return err
}

// checkKept fails for a checkpoint that the run does not have. Zero is the start of a run that began with no changes.
func (w *Workspace) checkKept(history *checkpoint.History, number int) error {
	if history.Has(number) || number == 0 && w.run.Info().Continues == "" {
		return nil
	}
	return fmt.Errorf("run %s has no checkpoint %d; `glassroom checkpoints %[1]s` lists those that are kept", w.run.ID, number)
}

// checkReachable also fails for one from before an apply. A layer holds no way back for what the project has had since.
func (w *Workspace) checkReachable(history *checkpoint.History, number int) error {
	journals, err := w.journals()
	if err = errors.Join(err, w.unfinished(journals), w.checkKept(history, number)); err != nil {
		return err
	}
	later := slices.DeleteFunc(journals, func(j *journal.Journal) bool { return j.Checkpoint != 0 && j.Checkpoint <= number })
	switch len(later) {
	case 0:
		return nil
	case 1:
		return fmt.Errorf("you have applied run %s since checkpoint %d; `glassroom undo %[1]s --last` takes that back first", w.run.ID, number)
	}
	return fmt.Errorf("you have applied run %s %d times since checkpoint %d; `glassroom undo %[1]s --last` takes one back each time",
		w.run.ID, len(later), number)
}

// ErrEnded is the error of a Workspace's Supervisor for a run that has ended meanwhile. The supervisor has then gone.
var ErrEnded = errors.New("the run has ended")

// withKeeper does some work through the supervisor or, once the run has ended, here.
func (w *Workspace) withKeeper(work func(Keeper) error) error {
	if w.run.Info().State.Live() {
		if w.Supervisor == nil {
			return w.finished()
		}
		if err := work(w.Supervisor); !errors.Is(err, ErrEnded) {
			return err
		}
		if err := w.run.Reload(); err != nil {
			return err
		}
	}
	own, err := w.OpenCheckpoints(context.Background(), nil, math.MaxInt64)
	if err != nil {
		return err
	}
	defer own.Close()
	return work(own)
}

// isDropped reports whether the layer's changes have gone for good.
func (w *Workspace) isDropped() bool {
	state := w.run.Info().Changes.State
	return state == store.Discarded || state == store.Continued
}

// settlePending finishes what an apply of a live run has begun, if anything.
func (w *Workspace) settlePending() error {
	if w.isDropped() || !checkpoint.HasPending(w.run.CheckpointDir()) {
		return nil
	}
	return w.withKeeper(Keeper.Settle)
}

// frozenAt returns the copy of the layer that Freeze has left.
func (w *Workspace) frozenAt(number int) *Workspace {
	frozen := *w
	frozen.frozen = number
	return &frozen
}
