package control

import (
	"errors"
	"fmt"
	"io"
	"time"
)

// Op is what a conversation is for.
type Op int

const (
	// OpStart runs Request.Command.
	OpStart Op = iota + 1
	// OpDial connects to Request.Port on the sandbox's loopback; raw bytes follow.
	OpDial
	// OpForward listens on Request.Port of the sandbox's loopback. For each
	// connection the guest opens a stream that begins with the port.
	OpForward
	// OpShutdown kills every process but the guest init.
	OpShutdown

	// OpKill ends the run. It and those below are for the supervisor.
	OpKill
	// OpPublish offers Request.Port on Request.HostPort, and answers with that port.
	OpPublish
	// OpResume wakes a suspended run, with a new budget if one is given.
	OpResume

	// OpDaemon has the guest init start the daemon with Request.Settings, and is
	// answered once that serves.
	OpDaemon
	// OpDialDaemon is OpDial for a port of the daemon.
	OpDialDaemon
	// OpGreet asks the guest init for nothing but an answer.
	OpGreet
	// OpTerminate sends SIGTERM to the process group Request.Group or, if that is zero,
	// to every process. It is answered when they have ended, or been killed after Request.Grace.
	OpTerminate
	// OpWriteFiles has the guest init make Request.Files.
	OpWriteFiles

	// OpAllow lets out what Request.Steering names. It and those below are for the supervisor.
	OpAllow
	// OpDeny takes that back.
	OpDeny
	// OpRaise raises the limits that Request.Steering has.
	OpRaise
	// OpKeep and those below are the methods of a workspace.Keeper.
	OpKeep
	OpFreeze
	OpSettle
	OpUnsettle
	OpRewind

	// OpRestEngine has the guest init stop Docker's engine for as long as the conversation lasts.
	// It is refused while containers run, unless Request.Force is set.
	OpRestEngine
	// OpDialDisplay connects to the sandbox's X server; raw bytes follow. The supervisor passes it on to the guest init.
	OpDialDisplay
)

// Grace is how long a command has between SIGTERM and SIGKILL at a time limit.
const Grace = 5 * time.Second

// Request opens a conversation.
type Request struct {
	Op       Op
	Command  Command
	Port     int
	HostPort int
	// Remote has OpDial come from the sandbox's own address, if the server takes that, and not from its loopback.
	Remote   bool
	USD      float64
	Tokens   int64
	Settings []byte
	Group    int
	Grace    time.Duration
	Files    []File
	Steering Steering
	Force    bool
}

// File is one that the guest init is to make, with the folders above it.
type File struct {
	Path string
	Data []byte
	// Link, if set, is a path that is to lead to it, unless something else is there.
	Link string
}

// Steering is a change that the user makes to a live run.
type Steering struct {
	Hosts, Presets []string
	// Environ is the user's, for the presets.
	Environ []string
	// Time and Memory are new limits. Zero leaves one as it is, and a negative one lifts it.
	Time   time.Duration
	Memory int64
	// Checkpoint is the one to rewind to.
	Checkpoint int
	// Via says for the record how the user asked.
	Via string
}

// Command is a program to start.
type Command struct {
	Args []string
	Env  []string
	Dir  string
	// User, if set, is USER[:GROUP] as in Docker. Unless Env has a HOME, the command gets that user's.
	User string
	// Stdin, Stdout and Stderr say what each descriptor is connected to.
	Stdin, Stdout, Stderr Stream
	Rows, Columns         int
}

// Stream is the far end of a standard descriptor.
type Stream int

const (
	// Null is /dev/null.
	Null Stream = iota
	// Pipe is a pipe of its own.
	Pipe
	// Terminal is the command's pseudo-terminal, which lives inside the sandbox.
	Terminal
	// WithStdout, for Stderr, shares Stdout's pipe so that their order is kept.
	WithStdout
)

// TerminalUse is a terminal's size and the streams that it takes the place of.
type TerminalUse struct {
	Rows, Columns         int
	Stdin, Stdout, Stderr bool
}

// Connect chooses the command's streams. terminal may be nil.
func (c *Command) Connect(hasInput, mergeOutput bool, terminal *TerminalUse) {
	c.Stdin, c.Stdout, c.Stderr = Null, Pipe, Pipe
	if hasInput {
		c.Stdin = Pipe
	}
	if terminal != nil {
		c.Rows, c.Columns = terminal.Rows, terminal.Columns
		for stream, used := range map[*Stream]bool{&c.Stdin: terminal.Stdin, &c.Stdout: terminal.Stdout, &c.Stderr: terminal.Stderr} {
			if used {
				*stream = Terminal
			}
		}
	}
	if mergeOutput {
		c.Stderr = WithStdout
	}
}

// Exit statuses of a command that never started.
const (
	StatusFailed        = 125
	StatusNotExecutable = 126
	StatusNotFound      = 127
)

// Refusal is the other side's reason for not doing what was asked.
type Refusal struct {
	Status int
	Reason string
}

func (r *Refusal) Error() string { return r.Reason }

const maxReason = 4 << 10

// Ask sends a request and returns the number that the answer carries. After
// OpDial, conn is the connection.
func Ask(conn io.ReadWriteCloser, r *Request) (int, error) {
	return (&framer{conn: conn}).ask(r)
}

func (f *framer) ask(r *Request) (int, error) {
	if err := f.sendRequest(r); err != nil {
		return 0, err
	}
	t, payload, err := f.receive(pairSize + maxReason)
	if err != nil {
		return 0, err
	}
	number, _, text := splitPair(payload)
	switch t {
	case frameAccepted:
		return number, nil
	case frameRefused:
		if number != StatusNotExecutable && number != StatusNotFound {
			number = StatusFailed
		}
		return 0, &Refusal{Status: number, Reason: string(text)}
	}
	return 0, fmt.Errorf("control frame %d in place of an answer", t)
}

// Call is a request that awaits its answer.
type Call struct {
	*Request
	frames *framer
}

// Receive reads the request that opens a conversation.
func Receive(conn io.ReadWriteCloser) (*Call, error) {
	f := &framer{conn: conn}
	r, err := f.receiveRequest()
	if err != nil {
		return nil, err
	}
	return &Call{Request: r, frames: f}, nil
}

// Answer accepts the request with a number, or refuses it if err is set.
func (c *Call) Answer(number int, err error) error {
	if err == nil {
		return c.frames.sendPair(frameAccepted, number, 0)
	}
	status := StatusFailed
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		status = refusal.Status
	}
	reason := err.Error()
	return c.frames.send(frameRefused, append(pair(status, 0), reason[:min(len(reason), maxReason)]...))
}
