package runner

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/templates"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
)

const (
	// daemonTimeout bounds the host's own requests to a daemon.
	daemonTimeout = 30 * time.Second
	// readyTimeout is how long a template's ready command may keep failing.
	readyTimeout = 2 * time.Minute
	maxEvent     = 1 << 20
)

// call makes a request of the daemon, whose answer is hostile.
func (r *Run) call(ctx context.Context, method, path, contentType string, body []byte) (io.ReadCloser, error) {
	url := fmt.Sprintf("http://localhost:%d%s", control.DaemonPort, path)
	req, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", contentType)
	resp, err := r.RoundTrip(req)
	if err != nil {
		return nil, fmt.Errorf("ask the daemon for %s: %w", path, err)
	}
	if resp.StatusCode/100 != 2 {
		resp.Body.Close()
		return nil, fmt.Errorf("the daemon answered %s with status %d", path, resp.StatusCode)
	}
	return resp.Body, nil
}

// setVariables gives the sandbox's later commands their variables.
func (r *Run) setVariables(ctx context.Context, env map[string]string) error {
	body, err := json.Marshal(map[string]map[string]string{"envVars": env})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, daemonTimeout)
	defer cancel()
	reply, err := r.call(ctx, http.MethodPost, "/init", "application/json", body)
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

// runCommands goes through the daemon, so that the commands are part of a snapshot, and a client can list them.
func (r *Run) runCommands(ctx context.Context, t templates.Template) error {
	ctx, cancel := context.WithTimeout(ctx, readyTimeout)
	defer cancel()
	if t.Start != "" {
		if _, err := r.shell(ctx, t.Start, false); err != nil {
			return fmt.Errorf("the start command of template %s: %w", t.Name, err)
		}
	}
	for wait := 20 * time.Millisecond; t.Ready != ""; wait = min(2*wait, time.Second) {
		ok, err := r.shell(ctx, t.Ready, true)
		switch {
		case ok:
			return nil
		case errors.Is(ctx.Err(), context.DeadlineExceeded):
			return refusal.New(http.StatusInternalServerError,
				"the ready command of template %s did not succeed within %s", t.Name, readyTimeout)
		case err != nil:
			return fmt.Errorf("the ready command of template %s: %w", t.Name, err)
		}
		time.Sleep(wait)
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
	_, _ = r.shell(ctx, ": warm-up", true)
}

// shell starts a command as the SDKs do and, if wait is set, reports whether it succeeded.
func (r *Run) shell(ctx context.Context, command string, wait bool) (bool, error) {
	quoted, err := json.Marshal(command)
	if err != nil {
		return false, err
	}
	message := fmt.Appendf(nil, `{"process":{"cmd":"/bin/bash","args":["-l","-c",%s]},"stdin":false}`, quoted)
	framed := append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...)
	events, err := r.call(ctx, http.MethodPost, "/process.Process/Start", "application/connect+json", framed)
	if err != nil {
		return false, err
	}
	defer events.Close()
	succeeded, err := readEvents(events, wait)
	if wait && err == nil {
		_, _ = io.CopyN(io.Discard, events, maxEvent) // read to its end, the connection serves the next request
	}
	return succeeded, err
}

// readEvents reads a process's Connect stream up to its start, or its end if wait is set.
func readEvents(stream io.Reader, wait bool) (succeeded bool, err error) {
	for {
		var head [5]byte
		if _, err := io.ReadFull(stream, head[:]); err != nil {
			return false, fmt.Errorf("the daemon's answer broke off: %w", err)
		}
		size := binary.BigEndian.Uint32(head[1:])
		if size > maxEvent {
			return false, errors.New("the daemon's answer is too large")
		}
		data, err := io.ReadAll(io.LimitReader(stream, int64(size)))
		if err != nil {
			return false, err
		}
		var message struct {
			Event struct {
				Start *struct{}
				End   *struct{ ExitCode int }
			}
			Error struct{ Message string }
		}
		switch err := json.Unmarshal(data, &message); {
		case err != nil:
			return false, errors.New("the daemon's answer is not JSON")
		case head[0] != 0:
			return false, fmt.Errorf("the daemon refused it: %.200q", message.Error.Message)
		case message.Event.End != nil:
			return message.Event.End.ExitCode == 0, nil
		case message.Event.Start != nil && !wait:
			return true, nil
		}
	}
}
