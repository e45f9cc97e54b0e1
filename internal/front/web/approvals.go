package web

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/approval"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

// runTimeout is how long one run may take to list its waiting requests. One that
// is stopped, by Ctrl-Z for instance, never answers.
const runTimeout = 3 * time.Second

type approvalList struct {
	Approvals []glassroom.Approval `json:"approvals"`
	Silent    []string             `json:"silent"` // the runs that did not answer
}

func (h *handler) listApprovals(c *call) error {
	runs, err := h.Store.Live()
	if err != nil && len(runs) == 0 {
		return err
	}
	list := approvalList{Approvals: []glassroom.Approval{}, Silent: []string{}}
	for _, run := range runs {
		if !c.sees(run) {
			continue
		}
		ctx, cancel := context.WithTimeout(c.Context(), runTimeout)
		held, err := h.state.Approvals(ctx, run.ID)
		if cancel(); err != nil {
			list.Silent = append(list.Silent, run.ID)
		}
		for _, request := range held {
			request.Headers = nil
			list.Approvals = append(list.Approvals, request)
		}
	}
	slices.SortFunc(list.Approvals, func(a, b glassroom.Approval) int { return a.Since.Compare(b.Since) })
	return reply(c.w, http.StatusOK, list)
}

// withRequest gives use the request that the path names, if the caller may see its run.
func (h *handler) withRequest(c *call, use func(run *store.Run, id string) error) error {
	id := c.PathValue("id")
	run, err := approval.RunOf(h.Store, id)
	if err == nil && !c.sees(run) {
		err = glassroom.ErrNotWaiting
	}
	if err == nil {
		err = use(run, id)
	}
	if errors.Is(err, glassroom.ErrNotWaiting) {
		return refusal.New(http.StatusNotFound, "%s", err)
	}
	return err
}

type approvalView struct {
	glassroom.Approval
	Bytes   []byte   `json:"body_base64,omitempty"`
	Shown   []string `json:"lines"`
	RunName string   `json:"run_name,omitempty"`
	Folder  string   `json:"folder,omitempty"`
}

func (h *handler) getApproval(c *call) error {
	return h.withRequest(c, func(run *store.Run, id string) error {
		held, err := h.state.Approval(c.Context(), id)
		if err != nil {
			return err
		}
		of := c.view(run)
		return reply(c.w, http.StatusOK, approvalView{held, held.Body, held.Lines(), of.Name, of.Folder})
	})
}

type outcomeView struct {
	Outcome approval.Outcome `json:"outcome"`
	Reason  string           `json:"reason,omitempty"`
}

// getOutcome says why a request no longer waits. It asks the record, which outlives the run.
func (h *handler) getOutcome(c *call) error {
	return h.withRequest(c, func(run *store.Run, id string) error {
		view := outcomeView{Outcome: approval.Unknown}
		if !run.Info().State.Live() {
			view = outcomeView{approval.RunEnded, "the run has ended"}
		}
		if run.Info().Sealed {
			return reply(c.w, http.StatusOK, view)
		}
		err := h.withTally(c.Context(), run, func(t *tally) {
			for _, e := range t.answers {
				if e.ID == id {
					view = outcomeView{approval.OutcomeOf(e), e.Reason}
				}
			}
		})
		if err != nil {
			return err
		}
		return reply(c.w, http.StatusOK, view)
	})
}

func (h *handler) approve(c *call) error {
	if err := c.needPerson("approve"); err != nil {
		return err
	}
	return h.answer(c, true)
}

// reject is open to a key: refusing gives its sandbox nothing.
func (h *handler) reject(c *call) error { return h.answer(c, false) }

type answerRequest struct {
	ForRun bool `json:"for_run"`
}

func (h *handler) answer(c *call, approve bool) error {
	asked, err := readBody[answerRequest](c)
	if err != nil {
		return err
	}
	answer := glassroom.Answer{Approve: approve, ForRun: asked.ForRun, Via: "with an API key"}
	if c.Decides {
		answer.Via = "with the dashboard's token"
	}
	return h.withRequest(c, func(_ *store.Run, id string) error {
		return c.done(h.state.Answer(c.Context(), id, answer))
	})
}
