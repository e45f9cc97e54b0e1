package glassroom

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/gateway/approval"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

// ErrNotWaiting is the error for the id of a request that has been answered, has timed out or never was.
var ErrNotWaiting = approval.ErrNotHeld

// Approval is a request that the policy makes wait for an answer. The event that
// announces it has the kind audit.Approval and its ID. The workload chose its text.
type Approval struct {
	ID  string `json:"id"`
	Run string `json:"run"`
	// Method is empty for a connection.
	Method string `json:"method,omitempty"`
	// Target is a URL, HOST:PORT or a tool.
	Target string `json:"target"`
	// Rule is the key of the policy that asks.
	Rule    string   `json:"rule"`
	Headers []string `json:"headers,omitempty"`
	Body    []byte   `json:"-"`
	// Scope is what an answer for the rest of the run covers.
	Scope string    `json:"scope"`
	Since time.Time `json:"since"`
	// Expires is when it is refused, unless answered.
	Expires time.Time `json:"expires"`
}

func approvalOf(h approval.Held) Approval {
	return Approval{
		ID: h.ID, Run: h.Run, Method: h.Method, Target: h.Target, Rule: h.Rule,
		Headers: h.Headers, Body: h.Body, Scope: h.Scope, Since: h.Since, Expires: h.Expires,
	}
}

// Lines is the whole request, as lines that are safe to show on a terminal.
func (a Approval) Lines() []string {
	return approval.Request{Method: a.Method, Target: a.Target, Rule: a.Rule, Headers: a.Headers, Body: a.Body, Scope: a.Scope}.Lines()
}

// Approvals lists the requests that wait in a run, or in every run if run is empty:
// oldest first, and without their bodies. If some run does not answer, the
// others' requests are returned with the error.
func (s State) Approvals(ctx context.Context, run string) (waiting []Approval, err error) {
	runs, listErr := s.findOrLive(run)
	held, err := approval.Waiting(ctx, runs, false)
	for _, h := range held {
		waiting = append(waiting, approvalOf(h))
	}
	return waiting, errors.Join(listErr, err)
}

func (s State) findOrLive(run string) ([]*store.Run, error) {
	if run != "" {
		found, err := s.find(run)
		if err != nil {
			return nil, err
		}
		return []*store.Run{found}, nil
	}
	st, err := s.open()
	if err != nil {
		return nil, err
	}
	return st.Live()
}

// Approval returns one waiting request, with its body.
func (s State) Approval(ctx context.Context, id string) (Approval, error) {
	run, err := s.runOfApproval(id)
	if err != nil {
		return Approval{}, err
	}
	held, err := approval.Get(ctx, run, id)
	return approvalOf(held), err
}

// Answer decides about a waiting request. The zero value rejects it.
type Answer struct {
	Approve bool
	// ForRun also answers for the request's Scope, until the run ends.
	ForRun bool
	// Via ends the record's sentence "it was approved …". The default is "through the Go API".
	Via string
}

// Answer lets a waiting request through, or refuses it.
func (s State) Answer(ctx context.Context, id string, answer Answer) error {
	run, err := s.runOfApproval(id)
	if err != nil {
		return err
	}
	sent := approval.No
	switch {
	case answer.Approve && answer.ForRun:
		sent = approval.Always
	case answer.Approve:
		sent = approval.Once
	case answer.ForRun:
		sent = approval.Never
	}
	return approval.Send(ctx, run, id, sent, cmp.Or(answer.Via, "through the Go API"))
}

func (s State) runOfApproval(id string) (*store.Run, error) {
	st, err := s.open()
	if err != nil {
		return nil, err
	}
	return approval.RunOf(st, id)
}
