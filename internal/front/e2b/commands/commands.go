// Package commands runs the host's own commands in a served sandbox. It runs on the host. They go
// through the daemon, so they are part of a snapshot, and a client can list them. Its answers are hostile.
package commands

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
)

const maxEvent = 1 << 20

// Daemon is one sandbox's.
type Daemon struct {
	// Ports reaches the port of the sandbox that a URL names.
	Ports http.RoundTripper
	// User and Dir, if set, are those of its commands.
	User, Dir string
}

// Call makes a request, and returns the body of an answer that means success.
func (d Daemon) Call(ctx context.Context, method, path, contentType string, body []byte) (io.ReadCloser, error) {
	url := fmt.Sprintf("http://localhost:%d%s", control.DaemonPort, path)
	req, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", contentType)
	if d.User != "" {
		req.SetBasicAuth(d.User, "")
	}
	resp, err := d.Ports.RoundTrip(req)
	if err != nil {
		return nil, fmt.Errorf("ask the daemon for %s: %w", path, err)
	}
	if resp.StatusCode/100 != 2 {
		resp.Body.Close()
		return nil, fmt.Errorf("the daemon answered %s with status %d", path, resp.StatusCode)
	}
	return resp.Body, nil
}

// Process is a command that has started. It goes on after Close.
type Process struct{ io.ReadCloser }

// Start starts a shell command as the SDKs do.
func (d Daemon) Start(ctx context.Context, command string) (Process, error) {
	type process struct {
		Cmd  string   `json:"cmd"`
		Args []string `json:"args"`
		Cwd  string   `json:"cwd,omitempty"`
	}
	message, err := json.Marshal(struct {
		Process process `json:"process"`
		Stdin   bool    `json:"stdin"`
	}{Process: process{"/bin/bash", []string{"-l", "-c", command}, d.Dir}})
	if err != nil {
		return Process{}, err
	}
	framed := append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...)
	events, err := d.Call(ctx, http.MethodPost, "/process.Process/Start", "application/connect+json", framed)
	if err != nil {
		return Process{}, err
	}
	if _, err := readEvent(events); err != nil { // the first is its start
		events.Close()
		return Process{}, err
	}
	return Process{events}, nil
}

// Wait copies the command's output until it ends, and returns its exit code.
func (p Process) Wait(output io.Writer) (int, error) {
	for {
		e, err := readEvent(p)
		if err != nil {
			return 0, err
		}
		if e.End != nil {
			_, _ = io.CopyN(io.Discard, p, maxEvent) // read to its end, the connection serves the next request
			return e.End.ExitCode, nil
		}
		if _, err := output.Write(append(e.Data.Stdout, e.Data.Stderr...)); err != nil {
			return 0, err
		}
	}
}

// Run is Start and Wait.
func (d Daemon) Run(ctx context.Context, command string, output io.Writer) (int, error) {
	p, err := d.Start(ctx, command)
	if err != nil {
		return 0, err
	}
	defer p.Close()
	return p.Wait(output)
}

type event struct {
	Data struct{ Stdout, Stderr []byte }
	End  *struct{ ExitCode int }
}

// Refused is the daemon's own reason, such as a folder that does not exist.
type Refused struct{ Message string }

func (r *Refused) Error() string { return fmt.Sprintf("the daemon refused it: %.200q", r.Message) }

// readEvent reads one message of a process's Connect stream.
func readEvent(stream io.Reader) (event, error) {
	var head [5]byte
	if _, err := io.ReadFull(stream, head[:]); err != nil {
		return event{}, fmt.Errorf("the daemon's answer broke off: %w", err)
	}
	size := binary.BigEndian.Uint32(head[1:])
	if size > maxEvent {
		return event{}, errors.New("the daemon's answer is too large")
	}
	data, err := io.ReadAll(io.LimitReader(stream, int64(size)))
	if err != nil {
		return event{}, err
	}
	var message struct {
		Event event
		Error Refused
	}
	if json.Unmarshal(data, &message) != nil {
		return event{}, errors.New("the daemon's answer is not JSON")
	}
	if head[0] != 0 {
		return event{}, &message.Error
	}
	return message.Event, nil
}
