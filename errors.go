package glassroom

import (
	"cmp"
	"errors"

	"github.com/glassroom-sandbox/glassroom/internal/base/errclass"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/supervisor"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
)

// Errors to test for with errors.Is. An error that matches none of them means that
// the request was malformed, or that something is broken. Error texts are for people, and may change.
var (
	// ErrDenied matches what the policy forbids, such as a command, and what Glassroom
	// refuses as unsafe, such as sharing its state folder or applying a contained run.
	ErrDenied = errclass.ErrDenied
	// ErrUnsupported matches what this host or this kind of sandbox cannot do, such as
	// a microVM without KVM or a snapshot of a container. It is errors.ErrUnsupported.
	ErrUnsupported = errors.ErrUnsupported
	// ErrNotFound matches a run that is not in the state folder.
	ErrNotFound = store.ErrNotFound
)

// EndedError says that a run has ended. Status and Reason are as in Result.
type EndedError struct {
	Status int
	Reason string
}

func (e *EndedError) Error() string {
	return "the sandbox has ended: " + cmp.Or(e.Reason, "its work is done")
}

// publicError turns the supervisor's error for a run that has ended into an *EndedError.
func publicError(err error) error {
	if end, ok := errors.AsType[*supervisor.End](err); ok {
		return &EndedError{end.Status, end.Reason}
	}
	return err
}

// StatusOf gives the exit status for an error of Start or Exec: 127 if the
// command was not found, 126 if it may not or cannot be executed, 137 if the
// sandbox was killed first, and otherwise 125.
func StatusOf(err error) int {
	if refusal, ok := errors.AsType[*control.Refusal](err); ok {
		return refusal.Status
	}
	if ended, ok := errors.AsType[*EndedError](err); ok && ended.Status == supervisor.StatusKilled {
		return ended.Status
	}
	return control.StatusFailed
}
