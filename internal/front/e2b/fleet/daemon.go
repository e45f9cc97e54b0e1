package fleet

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
	"github.com/glassroom-sandbox/glassroom/internal/supervisor"
	"github.com/glassroom-sandbox/glassroom/policy"
)

const (
	// daemonPatience bounds the host's own requests to a daemon.
	daemonPatience = 30 * time.Second
	// readyPatience is how long a template's ready command may keep failing.
	readyPatience = 2 * time.Minute
	maxEvent      = 1 << 20
)

// call makes a request of the daemon, whose answer is hostile.
func (r *Run) call(ctx context.Context, method, path, contentType string, body []byte) (io.ReadCloser, error) {
	req, err := http.NewRequestWithContext(ctx, method, fmt.Sprintf("http://localhost:%d%s", supervisor.DaemonPort, path), bytes.NewReader(body))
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
	ctx, cancel := context.WithTimeout(ctx, daemonPatience)
	defer cancel()
	reply, err := r.call(ctx, http.MethodPost, "/init", "application/json", body)
	if err != nil {
		return err
	}
	return reply.Close()
}

// prepare runs a template's commands. They go through the daemon, so that they
// are part of a snapshot, and a client can list them.
func (r *Run) prepare(ctx context.Context, t templates.Template) error {
	ctx, cancel := context.WithTimeout(ctx, readyPatience)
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
			return refusal.New(http.StatusInternalServerError, "the ready command of template %s did not succeed within %s", t.Name, readyPatience)
		case err != nil:
			return fmt.Errorf("the ready command of template %s: %w", t.Name, err)
		}
		time.Sleep(wait)
	}
	return nil
}

// warmUp loads the shell that clients' commands run in, so that the first finds
// it cached. A sandbox without one is of use all the same.
func (r *Run) warmUp(ctx context.Context, p *policy.Policy) {
	if p.Commands.Restricted() {
		return // it might be recorded as blocked
	}
	ctx, cancel := context.WithTimeout(ctx, daemonPatience)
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
	return readEvents(events, wait)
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
