package web

import (
	"errors"
	"math"
	"net/http"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

type checkpointList struct {
	Checkpoints []glassroom.Checkpoint `json:"checkpoints"`
}

func (h *handler) checkpoints(c *call, run *store.Run) error {
	all, err := h.state.Checkpoints(run.ID)
	if err != nil {
		return err
	}
	return reply(c.w, http.StatusOK, checkpointList{append([]glassroom.Checkpoint{}, all...)})
}

type patchView struct {
	Text string `json:"text"`
	Cut  bool   `json:"cut"`
}

func (h *handler) diffCheckpoints(c *call, run *store.Run) error {
	q := query{c: c}
	from, to := q.number("from", 0, 0, math.MaxInt32), q.number("to", -1, 0, math.MaxInt32)
	if q.err != nil {
		return q.err
	}
	if to < 0 && !c.Decides {
		return refusal.New(http.StatusForbidden, "an API key must give `to`, since comparing with now takes a checkpoint")
	}
	text := cappedBuffer{room: maxDiffText}
	err := h.withChanges(c, run, nil, func() error {
		return h.state.DiffCheckpoints(&text, run.ID, int(from), int(to), glassroom.DiffOptions{Terminal: true})
	})
	if err != nil && !text.full {
		return c.refuse(err)
	}
	return reply(c.w, http.StatusOK, patchView{string(text.data), text.full})
}

type rewindRequest struct {
	Checkpoint *int `json:"checkpoint"`
}

func (h *handler) rewind(c *call, run *store.Run) error {
	asked, err := readBody[rewindRequest](c)
	if err != nil {
		return err
	}
	if asked.Checkpoint == nil || *asked.Checkpoint < 0 {
		return refusal.New(http.StatusBadRequest, "give checkpoint, the number to go back to; 0 is the start")
	}
	return c.done(c.refuse(h.withChanges(c, run, nil, func() error { return h.state.Rewind(c.Context(), run.ID, *asked.Checkpoint) })))
}

// refuse makes an error about checkpoints the caller's: one is not kept, or is from before an apply. Its text is only for a person.
func (c *call) refuse(err error) error {
	if _, is := errors.AsType[*refusal.Error](err); err == nil || is {
		return err
	}
	if !c.Decides {
		return refusal.New(http.StatusConflict, "the run cannot compare those checkpoints; its list shows which are kept")
	}
	return refusal.New(http.StatusConflict, "%s", err)
}
