package web

import (
	"context"
	"net/http"
	"time"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/policy"
)

const (
	// steerTimeout is how long a run may take to obey. One that is stopped, by Ctrl-Z for instance, never does.
	steerTimeout  = 30 * time.Second
	maxGrantHosts = 100
)

// tell has a live run do something, and gives the error a status.
func (c *call) tell(run *store.Run, order func(context.Context) error) error {
	if !run.Info().State.Live() {
		return refusal.New(http.StatusConflict, "run %s has ended", run.ID)
	}
	ctx, cancel := context.WithTimeout(c.Context(), steerTimeout)
	defer cancel()
	switch err := order(ctx); {
	case err == nil:
		return c.done(nil)
	case ctx.Err() != nil:
		return refusal.New(http.StatusGatewayTimeout, "run %s does not answer; if its terminal has it stopped, enter `fg` there", run.ID)
	default:
		return refusal.New(http.StatusConflict, "%s", err)
	}
}

func (h *handler) kill(c *call, run *store.Run) error {
	if _, err := readBody[struct{}](c); err != nil {
		return err
	}
	return c.tell(run, func(ctx context.Context) error { return h.state.Kill(ctx, run.ID) })
}

type resumeRequest struct {
	USD    float64 `json:"usd"`
	Tokens int64   `json:"tokens"`
}

func (h *handler) resume(c *call, run *store.Run) error {
	asked, err := readBody[resumeRequest](c)
	if err != nil {
		return err
	}
	if asked.USD < 0 || asked.Tokens < 0 {
		return refusal.New(http.StatusBadRequest, "usd and tokens take the new budget, a positive number")
	}
	raised := glassroom.Budget{USD: asked.USD, Tokens: asked.Tokens}
	return c.tell(run, func(ctx context.Context) error { return h.state.Resume(ctx, run.ID, raised) })
}

type grantRequest struct {
	Hosts []string `json:"hosts"`
}

func (h *handler) allow(c *call, run *store.Run) error { return c.grant(run, h.state.Allow) }

func (h *handler) deny(c *call, run *store.Run) error { return c.grant(run, h.state.Deny) }

func (c *call) grant(run *store.Run, change func(context.Context, string, glassroom.Grant) error) error {
	asked, err := readBody[grantRequest](c)
	if err != nil {
		return err
	}
	if len(asked.Hosts) == 0 || len(asked.Hosts) > maxGrantHosts {
		return refusal.New(http.StatusBadRequest, "give 1 to %d hosts, each as HOST or HOST:PORT", maxGrantHosts)
	}
	for _, host := range asked.Hosts {
		if _, err := policy.ParseHostRule(host); err != nil {
			return refusal.New(http.StatusBadRequest, "%.500s", err)
		}
	}
	grant := glassroom.Grant{Hosts: asked.Hosts}
	return c.tell(run, func(ctx context.Context) error { return change(ctx, run.ID, grant) })
}
