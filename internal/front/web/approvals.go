package web

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/approval"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

// runPatience is how long one run may take to list its held requests. One that
// is stopped, by Ctrl-Z for instance, never answers.
const runPatience = 3 * time.Second

type approvalList struct {
	Approvals []approval.Held `json:"approvals"`
	Silent    []string        `json:"silent"` // the runs that did not answer
}

func (h *handler) listApprovals(c *call) error {
	runs, err := h.Store.Live()
	if err != nil && len(runs) == 0 {
		return err
	}
	list := approvalList{Approvals: []approval.Held{}, Silent: []string{}}
	for _, run := range runs {
		if !c.sees(run) {
			continue
		}
		ctx, cancel := context.WithTimeout(c.Context(), runPatience)
		held, err := approval.Waiting(ctx, []*store.Run{run}, false)
		if cancel(); err != nil {
			list.Silent = append(list.Silent, run.ID)
		}
		for _, request := range held {
			request.Headers = nil
			list.Approvals = append(list.Approvals, request)
		}
	}
	slices.SortFunc(list.Approvals, func(a, b approval.Held) int { return a.Since.Compare(b.Since) })
	return reply(c.w, http.StatusOK, list)
}

// withHolder gives use the run that holds the request that the path names.
func (h *handler) withHolder(c *call, use func(run *store.Run, id string) error) error {
	id := c.PathValue("id")
	run, err := approval.RunOf(h.Store, id)
	if err == nil && !c.sees(run) {
		err = approval.ErrNotHeld
	}
	if err == nil {
		err = use(run, id)
	}
	if errors.Is(err, approval.ErrNotHeld) {
		return refusal.New(http.StatusNotFound, "%s", err)
	}
	return err
}

type approvalView struct {
	approval.Held
	Bytes []byte   `json:"body_base64,omitempty"`
	Shown []string `json:"lines"`
}

func (h *handler) getApproval(c *call) error {
	return h.withHolder(c, func(run *store.Run, id string) error {
		held, err := approval.Get(c.Context(), run, id)
		if err != nil {
			return err
		}
		return reply(c.w, http.StatusOK, approvalView{held, held.Body, held.Lines()})
	})
}

func (h *handler) approve(c *call) error {
	if err := c.needPerson("approve"); err != nil {
		return err
	}
	return h.answer(c, approval.Once, approval.Always)
}

// reject is open to a key: refusing gives its sandbox nothing.
func (h *handler) reject(c *call) error { return h.answer(c, approval.No, approval.Never) }

type answerRequest struct {
	ForRun bool `json:"for_run"`
}

func (h *handler) answer(c *call, answer, lasting approval.Answer) error {
	asked, err := readBody[answerRequest](c)
	if err != nil {
		return err
	}
	if asked.ForRun {
		answer = lasting
	}
	via := "with an API key"
	if c.Decides {
		via = "with the dashboard's token"
	}
	return h.withHolder(c, func(run *store.Run, id string) error {
		err := approval.Send(c.Context(), run, id, answer, via)
		if err == nil {
			c.w.WriteHeader(http.StatusNoContent)
		}
		return err
	})
}
