package runner

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/commands"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/templates"
)

const (
	// daemonTimeout bounds the host's own requests to a daemon.
	daemonTimeout = 30 * time.Second
	// readyTimeout is how long a template's ready command may keep failing.
	readyTimeout = 2 * time.Minute
)

// setDefaults gives the sandbox's later commands their variables, and its template's user and folder.
func (r *Run) setDefaults(ctx context.Context, env map[string]string, t templates.Template) error {
	body, err := json.Marshal(struct {
		Env  map[string]string `json:"envVars"`
		User string            `json:"defaultUser,omitempty"`
		Dir  string            `json:"defaultWorkdir,omitempty"`
	}{env, t.User, t.Dir})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, daemonTimeout)
	defer cancel()
	reply, err := commands.Daemon{Ports: r}.Call(ctx, http.MethodPost, "/init", "application/json", body)
	if err != nil {
		return err
	}
	return reply.Close()
}

// Prepare runs a template's commands, unless the run has their processes from a snapshot. If they fail, the run is gone.
func (r *Run) Prepare(ctx context.Context, t templates.Template) error {
	if r.Resumed() {
		return nil
	}
	err := r.runCommands(ctx, t)
	if err != nil {
		r.End("its template's commands failed")
	}
	return err
}

func (r *Run) runCommands(ctx context.Context, t templates.Template) error {
	ctx, cancel := context.WithTimeoutCause(ctx, readyTimeout, refusal.New(http.StatusInternalServerError,
		"the ready command of template %s did not succeed within %s", t.Name, readyTimeout))
	defer cancel()
	daemon := commands.Daemon{Ports: r, User: t.StartUser, Dir: t.StartDir}
	if t.Start != "" {
		process, err := daemon.Start(ctx, t.Start)
		if err != nil {
			return fmt.Errorf("the start command of template %s: %w", t.Name, err)
		}
		process.Close()
	}
	if t.Ready == "" {
		return nil
	}
	if err := daemon.AwaitReady(ctx, t.Ready, func() io.Writer { return io.Discard }); err != nil {
		return fmt.Errorf("the ready command of template %s: %w", t.Name, err)
	}
	return nil
}

// WarmUp loads the shell that clients' commands run in, so that the first finds
// it cached. A sandbox without one is of use all the same.
func (r *Run) WarmUp(ctx context.Context) {
	if r.Policy.Commands.Restricted() {
		return // it might be recorded as blocked
	}
	ctx, cancel := context.WithTimeout(ctx, daemonTimeout)
	defer cancel()
	_, _ = commands.Daemon{Ports: r}.Run(ctx, ": warm-up", io.Discard)
}
