package glassroom

import (
	"context"
	"io"
	"path"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/base/errclass"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
	"github.com/glassroom-sandbox/glassroom/internal/workspace"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/checkpoint"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/review"
)

// Checkpoint is a state of a run's workspace that it can go back to. One is taken whenever that has changed and gone quiet.
type Checkpoint struct {
	// Number counts from 1. 0 is the start of a run that began with no changes.
	Number int       `json:"number"`
	Time   time.Time `json:"time"`
	// Paths are the first 20 of the Changed paths in which it differs from the state before. The workload chose them.
	Paths   []string `json:"paths,omitempty"`
	Changed int      `json:"changed"`
}

// Checkpoints lists those of a run, oldest first. A run with no workspace in the mode review has none.
func (s State) Checkpoints(run string) (list []Checkpoint, err error) {
	found, err := s.find(run)
	if err != nil {
		return nil, err
	}
	history, err := checkpoint.Open(found.CheckpointDir())
	if err != nil {
		return nil, err
	}
	if info := found.Info(); info.Continues == "" && len(history.List()) > 0 {
		list = append(list, Checkpoint{Time: info.Started})
	}
	for _, kept := range history.List() {
		c := Checkpoint{Number: kept.Number, Time: kept.Time, Changed: kept.Changed}
		for _, place := range kept.Paths {
			c.Paths = append(c.Paths, path.Clean(place.Path))
		}
		list = append(list, c)
	}
	return list, nil
}

// DiffCheckpoints writes what the sandbox changed from one checkpoint to another, as Diff does.
// A negative to means now, which becomes a checkpoint if it is none.
func (s State) DiffCheckpoints(w io.Writer, run string, from, to int, options DiffOptions) error {
	found, err := s.find(run)
	if err == nil && to < 0 {
		err = s.withCheckpoints(context.Background(), found, func(layer *workspace.Workspace) (err error) {
			to, err = layer.Checkpoint()
			return err
		})
	}
	if err != nil {
		return err
	}
	all, err := workspace.ReviewCheckpoints(found, from, to)
	if err != nil {
		return err
	}
	part, err := review.InProject(found, options.Paths).Choose(all)
	if err != nil {
		return err
	}
	return options.write(w, all, part)
}

// Rewind puts the workspace of a run, live or ended, back to a checkpoint. What it has until then becomes a
// checkpoint first. The project is not touched, so a checkpoint from before an apply needs that undone first.
func (s State) Rewind(ctx context.Context, run string, number int) error {
	found, err := s.find(run)
	if err != nil {
		return err
	}
	return s.withCheckpoints(ctx, found, func(layer *workspace.Workspace) error { return layer.Rewind(number) })
}

// withCheckpoints is withLayer for work that takes a checkpoint, which would be a copy that is neither sealed nor evidence.
func (s State) withCheckpoints(ctx context.Context, run *store.Run, work func(*workspace.Workspace) error) error {
	if run.Info().Evidence {
		return errclass.Denied("run %s was contained, and its files are kept as they are, as evidence", run.ID)
	}
	if len(run.Info().EncryptTo) > 0 {
		return errclass.Unsupported("run %s has audit.encrypt_to, and so no checkpoints", run.ID)
	}
	return s.withLayer(run, func(layer *workspace.Workspace) error {
		layer.Supervisor = liveKeeper{ctx, run, s.Via}
		return work(layer)
	})
}

// liveKeeper is the workspace.Keeper of a live run: its supervisor, through the run's socket.
type liveKeeper struct {
	ctx context.Context
	run *store.Run
	via string
}

func (k liveKeeper) ask(op control.Op, number int) (int, error) {
	answer, err := askSupervisor(k.ctx, k.run, &control.Request{Op: op, Steering: control.Steering{Checkpoint: number, Via: k.via}})
	if err != nil && !k.run.Alive() {
		return 0, workspace.ErrEnded
	}
	return answer, err
}

func (k liveKeeper) Keep() (int, error)   { return k.ask(control.OpKeep, 0) }
func (k liveKeeper) Freeze() (int, error) { return k.ask(control.OpFreeze, 0) }

func (k liveKeeper) Rewind(number int) error {
	_, err := k.ask(control.OpRewind, number)
	return err
}

func (k liveKeeper) Settle() error {
	_, err := k.ask(control.OpSettle, 0)
	return err
}

func (k liveKeeper) Unsettle() error {
	_, err := k.ask(control.OpUnsettle, 0)
	return err
}
