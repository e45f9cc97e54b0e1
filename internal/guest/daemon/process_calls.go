package daemon

import (
	"errors"
	"io"
	"net/http"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/guest/child"
)

// The messages of process.Process.
type (
	processConfig struct {
		Cmd  string            `json:"cmd"`
		Args []string          `json:"args,omitempty"`
		Envs map[string]string `json:"envs,omitempty"`
		Cwd  string            `json:"cwd,omitempty"`
	}
	terminalConfig struct {
		Size struct{ Cols, Rows uint16 }
	}
	startRequest struct {
		Process processConfig
		PTY     *terminalConfig
		Tag     string
		Stdin   *bool
		// unlisted is for the daemon's own commands.
		unlisted bool
	}
	// processRequest is every unary request about one command.
	processRequest struct {
		Process selector
		PTY     *terminalConfig
		Input   input
		Signal  signalName
	}
	input struct{ Stdin, PTY []byte }
	// inputEvent is a message of StreamInput. A keepalive has neither field.
	inputEvent  struct{ Start, Data *processRequest }
	processList struct {
		Processes []*process `json:"processes,omitempty"`
	}

	processEvent struct {
		Event event `json:"event"`
	}
	event struct {
		Start     *processStart `json:"start,omitempty"`
		Data      *output       `json:"data,omitempty"`
		End       *processEnd   `json:"end,omitempty"`
		Keepalive *empty        `json:"keepalive,omitempty"`
	}
	processStart struct {
		PID int `json:"pid"`
	}
	output struct {
		Stdout []byte `json:"stdout,omitempty"`
		Stderr []byte `json:"stderr,omitempty"`
		PTY    []byte `json:"pty,omitempty"`
	}
	processEnd struct {
		ExitCode int    `json:"exitCode"`
		Exited   bool   `json:"exited"`
		Status   string `json:"status"`
		Error    string `json:"error,omitempty"`
	}
)

// signalName is zero for any signal but the two that the protocol has.
type signalName unix.Signal

func (s *signalName) UnmarshalJSON(text []byte) error {
	switch string(text) {
	case `"SIGNAL_SIGKILL"`, "9":
		*s = signalName(unix.SIGKILL)
	case `"SIGNAL_SIGTERM"`, "15":
		*s = signalName(unix.SIGTERM)
	}
	return nil
}

// start runs a command, which outlives a disconnect but not the call's deadline.
func (d *daemon) start(r *http.Request, request *startRequest, out *stream[processEvent]) error {
	who, err := d.userOf(r)
	if err != nil {
		return err
	}
	p, err := d.spawn(who, request)
	if err != nil {
		return err
	}
	events := p.follow(r.Context())
	go p.tend(d.processes, timeoutOf(r), d.CommandTime)
	if err = relayProcess(p, events, out); err == nil && p.timedOut.Load() {
		return fail(deadlineExceeded, "the command was killed at its deadline")
	}
	return err
}

func (d *daemon) connect(r *http.Request, request *processRequest, out *stream[processEvent]) error {
	p, err := d.processes.find(request.Process)
	if err != nil {
		return err
	}
	events := p.follow(r.Context())
	if events == nil {
		return request.Process.missing()
	}
	return relayProcess(p, events, out)
}

func relayProcess(p *process, events <-chan processEvent, out *stream[processEvent]) error {
	out.send(processEvent{event{Start: &processStart{p.PID}}})
	return out.relay(events, processEvent{event{Keepalive: &empty{}}})
}

func (d *daemon) list(*http.Request, *empty) (processList, error) {
	return processList{d.processes.list()}, nil
}

func (d *daemon) update(_ *http.Request, request *processRequest) (empty, error) {
	p, err := d.processes.find(request.Process)
	switch {
	case err != nil || request.PTY == nil:
	case p.terminal == nil:
		err = fail(failedPrecondition, "process %d has no terminal to resize", p.PID)
	default:
		size := request.PTY.Size
		child.WithFD(p.terminal, func(fd int) { err = child.SetSize(fd, int(size.Rows), int(size.Cols)) })
	}
	return empty{}, err
}

func (d *daemon) sendInput(r *http.Request, request *processRequest) (empty, error) {
	p, err := d.processes.find(request.Process)
	if err == nil {
		err = p.write(r.Context(), request.Input)
	}
	return empty{}, err
}

func (d *daemon) streamInput(r *http.Request) error {
	var p *process
	for {
		message, err := receive[inputEvent](r.Body)
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
		case message.Start != nil:
			p, err = d.processes.find(message.Start.Process)
		case message.Data != nil && p == nil:
			err = fail(invalidArgument, "input came before the start message, which names the process")
		case message.Data != nil:
			err = p.write(r.Context(), message.Data.Input)
		}
		if err != nil {
			return err
		}
	}
}

func (d *daemon) closeStdin(_ *http.Request, request *processRequest) (empty, error) {
	p, err := d.processes.find(request.Process)
	switch {
	case err != nil:
	case p.terminal != nil:
		err = fail(failedPrecondition, "process %d has a terminal; send Ctrl-D (0x04) to end its input", p.PID)
	case p.stdin != nil:
		p.stdin.Close()
	}
	return empty{}, err
}

func (d *daemon) sendSignal(_ *http.Request, request *processRequest) (empty, error) {
	p, err := d.processes.find(request.Process)
	switch {
	case err != nil:
	case request.Signal == 0:
		err = fail(invalidArgument, "the signal is neither SIGNAL_SIGTERM nor SIGNAL_SIGKILL; send others with the kill command")
	case !d.processes.signal(p, unix.Signal(request.Signal)):
		err = request.Process.missing()
	}
	return empty{}, err
}
