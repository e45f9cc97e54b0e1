package web

import (
	"cmp"
	"context"
	"math"
	"net/http"
	"slices"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/record/timeline"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

type runView struct {
	ID        string        `json:"id"`
	Name      string        `json:"name,omitempty"`
	Sandbox   string        `json:"sandbox,omitempty"`
	Owner     string        `json:"owner,omitempty"`
	Command   string        `json:"command"`
	Folder    string        `json:"folder,omitempty"`
	Workspace string        `json:"workspace,omitempty"`
	Level     string        `json:"level,omitempty"`
	Isolation string        `json:"isolation"`
	Emulated  bool          `json:"emulated,omitempty"`
	Image     string        `json:"image,omitempty"`
	Started   time.Time     `json:"started"`
	Ended     time.Time     `json:"ended,omitzero"`
	State     store.State   `json:"state"`
	Status    string        `json:"status"`
	Exit      *int          `json:"exit,omitempty"`
	Reason    string        `json:"reason,omitempty"`
	Limits    []store.Limit `json:"limits,omitempty"`
	Changes   store.Changes `json:"changes"`
	Blocked   int64         `json:"blocked"`
	Alerts    int           `json:"alerts"`
	Contained bool          `json:"contained"`
	Sealed    bool          `json:"sealed"`
}

func (c *call) view(run *store.Run) runView {
	info := run.Shown()
	v := runView{
		ID: info.ID, Name: info.Name, Command: timeline.Command(info.Command), Workspace: info.Workspace, Level: info.Level,
		Isolation: info.Isolation, Emulated: info.Emulated, Image: info.Image, Started: info.Started, Ended: info.Ended, State: info.State,
		Status: timeline.State(info), Exit: info.Exit, Reason: info.Reason,
		Limits: info.Limits, Changes: info.Changes,
		Blocked: info.Blocked, Alerts: info.Alerts, Contained: info.Evidence, Sealed: info.Sealed, Sandbox: info.Sandbox, Owner: info.Owner,
	}
	if c.Decides && (info.Project != "" || info.Sandbox == "") {
		v.Folder = cmp.Or(info.Project, info.Folder)
	}
	return v
}

func (v runView) matches(search words) bool {
	return search.in(v.ID, v.Name, v.Sandbox, v.Owner, v.Command, v.Folder, v.Status, string(v.Changes.State))
}

type runList struct {
	Runs  []runView `json:"runs"`
	Total int       `json:"total"`
}

func (h *handler) listRuns(c *call) error {
	q := query{c: c}
	offset, limit := q.number("offset", 0, 0, math.MaxInt32), q.number("limit", 100, 1, 1000)
	search := q.words("search")
	if q.err != nil {
		return q.err
	}
	all, err := h.Store.List()
	// One damaged run must not hide the rest. `glassroom ls` names it.
	if err != nil && len(all) == 0 {
		return err
	}
	sandbox := c.URL.Query().Get("sandbox")
	var live, ended []*store.Run
	for _, run := range all {
		switch {
		case !c.sees(run), sandbox != "" && run.Info().Sandbox != sandbox, len(search) > 0 && !c.view(run).matches(search):
		case run.Info().State.Live():
			live = append(live, run)
		default:
			ended = append(ended, run)
		}
	}
	runs := slices.Concat(live, ended)
	list := runList{Runs: []runView{}, Total: len(runs)}
	ctx, cancel := context.WithTimeout(c.Context(), countTime)
	defer cancel()
	for _, run := range runs[min(int(offset), len(runs)):min(int(offset+limit), len(runs))] {
		list.Runs = append(list.Runs, h.counted(ctx, run, c.view(run)))
	}
	return reply(c.w, http.StatusOK, list)
}

func (h *handler) getRun(c *call) error {
	run, err := h.run(c)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(c.Context(), countTime)
	defer cancel()
	return reply(c.w, http.StatusOK, h.counted(ctx, run, c.view(run)))
}

// readable is run, for a route that reads what the run kept.
func (h *handler) readable(c *call) (*store.Run, error) {
	run, err := h.run(c)
	if err == nil && run.Info().Sealed {
		return nil, refusal.New(http.StatusConflict,
			"run %s is encrypted, and the server has no key to it; use `glassroom log`, `diff` or `apply` with --identity", run.ID)
	}
	return run, err
}

// reading gives a route the readable run that its path names.
func reading(serve func(*handler, *call, *store.Run) error) func(*handler, *call) error {
	return func(h *handler, c *call) error {
		run, err := h.readable(c)
		if err != nil {
			return err
		}
		return serve(h, c, run)
	}
}

// steering is reading, for a route that only a person may use. verb is the command that does the same.
func steering(verb string, serve func(*handler, *call, *store.Run) error) func(*handler, *call) error {
	return reading(func(h *handler, c *call, run *store.Run) error {
		if err := c.needPerson(verb); err != nil {
			return err
		}
		return serve(h, c, run)
	})
}
