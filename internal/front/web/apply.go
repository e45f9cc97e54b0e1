package web

import (
	"errors"
	"net/http"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

type applyRequest struct {
	Paths []string `json:"paths"`
	Risky bool     `json:"risky"`
	Seen  []string `json:"seen"`
}

func (h *handler) apply(c *call, run *store.Run) error {
	asked, err := readBody[applyRequest](c)
	if err != nil {
		return err
	}
	if asked.Paths != nil && len(asked.Paths) == 0 {
		return refusal.New(http.StatusBadRequest, "paths is empty; leave it out to apply everything")
	}
	options := glassroom.ApplyOptions{Paths: asked.Paths, Risky: asked.Risky}
	if asked.Seen != nil {
		options.Confirm = onlySeen(asked.Seen)
	}
	var applied glassroom.Applied
	err = h.withChanges(c, run, asked.Paths, func() error {
		before, err := lastToken(run)
		if err != nil {
			return err
		}
		if applied, err = h.state.Apply(run.ID, options); err != nil {
			return err
		}
		// The apply is done, whether or not its report can be kept.
		if after, err := lastToken(run); err == nil && after != before {
			h.reports.of(run).add(run, after, applied)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return reply(c.w, http.StatusOK, applied)
}

type undoRequest struct {
	// Last is the id of the last apply, to reverse that alone. Sent twice, it cannot reverse two.
	Last      *string `json:"last"`
	KeepEdits bool    `json:"keep_edits"`
}

type undoView struct {
	glassroom.Undone
	// Edited is the paths whose later edits kept anything from being undone.
	Edited []string `json:"edited,omitempty"`
}

func (h *handler) undo(c *call, run *store.Run) error {
	asked, err := readBody[undoRequest](c)
	if err != nil {
		return err
	}
	var view undoView
	err = h.withChanges(c, run, nil, func() error {
		last, err := lastToken(run)
		switch {
		case err != nil:
		case last == "":
			err = refusal.New(http.StatusConflict, "nothing of run %s is applied", run.ID)
		case asked.Last == nil:
			view.Undone, err = h.state.Undo(run.ID, asked.KeepEdits)
		case *asked.Last != last:
			err = refusal.New(http.StatusConflict, "nothing is undone, since that is no longer the last apply")
		default:
			view.Undone, err = h.state.UndoLast(run.ID, asked.KeepEdits)
		}
		return err
	})
	if edited, ok := errors.AsType[*glassroom.EditedError](err); ok {
		view.Edited = edited.Paths
	} else if err != nil {
		return err
	}
	return reply(c.w, http.StatusOK, view)
}

func (h *handler) discard(c *call, run *store.Run) error {
	if _, err := readBody[struct{}](c); err != nil {
		return err
	}
	if run.Info().State.Live() {
		return refusal.New(http.StatusConflict, "run %s is still running; stop it first", run.ID)
	}
	return c.done(h.withChanges(c, run, nil, func() error {
		_, err := h.state.Discard(run.ID)
		return err
	}))
}
