package e2b

import (
	"net/http"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/fleet"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
)

type saveOptions struct {
	Name   string `json:"name"`
	Memory *bool  `json:"memory"`
}

func (s *Server) pause(c *call, body saveOptions) error {
	return c.done(s.fleet.Pause(c.Context(), c.key, c.sandbox, isFalse(body.Memory)))
}

type forkResult struct {
	Sandbox *handle        `json:"sandbox,omitempty"`
	Error   *refusal.Error `json:"error,omitempty"`
}

type forkOptions struct {
	seconds
	Count *int `json:"count"`
}

func (s *Server) fork(c *call, body forkOptions) error {
	timeout, err := body.duration()
	if err != nil {
		return err
	}
	count := 1
	if body.Count != nil {
		count = *body.Count
	}
	if count < 1 || count > maxForks {
		return badRequest("count must be from 1 to %d", maxForks)
	}
	forks, err := s.fleet.Fork(c.Context(), c.key, c.sandbox, count, timeout)
	if err != nil {
		return err
	}
	results := make([]forkResult, len(forks))
	for i, fork := range forks {
		if fork.Err != nil {
			results[i].Error = s.explain(c.Request, fork.Err)
		} else {
			results[i].Sandbox = new(s.handleOf(fork.Info))
		}
	}
	return reply(c.w, http.StatusCreated, results)
}

type snapshotView struct {
	SnapshotID string   `json:"snapshotID"`
	Names      []string `json:"names"`
}

func snapshotViewOf(snapshot *fleet.Snapshot) snapshotView {
	view := snapshotView{SnapshotID: snapshot.ID, Names: []string{}}
	if snapshot.Named {
		view.Names = []string{snapshot.ID}
	}
	return view
}

func (s *Server) snapshot(c *call, body saveOptions) error {
	snapshot, err := s.fleet.Snapshot(c.Context(), c.key, c.sandbox, body.Name, isFalse(body.Memory))
	if err != nil {
		return err
	}
	return reply(c.w, http.StatusCreated, snapshotViewOf(snapshot))
}

func (s *Server) listSnapshots(c *call) error {
	sandbox, name := c.URL.Query().Get("sandboxID"), c.URL.Query().Get("name")
	snapshots, err := s.fleet.Snapshots(c.Context(), c.key, "")
	if err != nil {
		return err
	}
	snapshots = slices.DeleteFunc(snapshots, func(snapshot *fleet.Snapshot) bool {
		named := name == "" || snapshot.ID == name || strings.HasPrefix(snapshot.ID, name+":")
		return !named || sandbox != "" && snapshot.Sandbox != sandbox
	})
	positionOf := func(snapshot *fleet.Snapshot) string { return position(snapshot.Created, snapshot.Folder) }
	return replyPage(c, snapshots, positionOf, snapshotViewOf)
}
