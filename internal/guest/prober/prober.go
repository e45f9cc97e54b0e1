// Package prober is the program that `glassroom verify` runs inside a sandbox,
// and outside one for controls. It takes steps as it is told and reports what
// came of them. It judges nothing, and is never told what a canary contains.
package prober

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"
)

// Main is the prober's program.
func Main() {
	serve(os.Stdin, os.Stdout)
	os.Exit(0)
}

// Op names what a Step does. Each is described where it is implemented.
type Op string

// Step is one action. Which fields count depends on Op.
type Step struct {
	Op       Op
	Path, To string        `json:",omitempty"`
	Args     []string      `json:",omitempty"`
	Data     []byte        `json:",omitempty"`
	ID, Size int64         `json:",omitempty"`
	Wait     time.Duration `json:",omitempty"`
	Steps    []Step        `json:",omitempty"`
	Peer     Peer          `json:",omitzero"`
}

// Reply is what came of a list of steps, which ends at the first that fails.
type Reply struct {
	// Done counts the steps that succeeded.
	Done int
	// Error is empty if all did.
	Error string
	Errno syscall.Errno
	// Output is what the last step that was tried had gathered.
	Output Veiled
}

// OK reports whether every step succeeded.
func (r Reply) OK() bool { return r.Error == "" }

// Veiled is bytes that are encoded with every bit inverted, so that the guard
// on a sandbox's output cannot mask a secret that has leaked.
type Veiled []byte

func inverted(data []byte) []byte {
	out := make([]byte, len(data))
	for i, b := range data {
		out[i] = ^b
	}
	return out
}

// MarshalJSON implements json.Marshaler.
func (v Veiled) MarshalJSON() ([]byte, error) { return json.Marshal(inverted(v)) }

// UnmarshalJSON implements json.Unmarshaler.
func (v *Veiled) UnmarshalJSON(text []byte) error {
	var data []byte
	err := json.Unmarshal(text, &data)
	*v = inverted(data)
	return err
}

// maxOutput bounds Reply.Output.
const maxOutput = 256 << 10

func serve(in io.Reader, out io.Writer) {
	for orders, replies := json.NewDecoder(in), json.NewEncoder(out); ; {
		var steps []Step
		if orders.Decode(&steps) != nil || replies.Encode(take(steps)) != nil {
			return
		}
	}
}

func take(steps []Step) (reply Reply) {
	for _, step := range steps {
		output, err := step.take()
		reply.Output = output[:min(len(output), maxOutput)]
		if err != nil {
			reply.Error = err.Error()
			reply.Errno, _ = errors.AsType[syscall.Errno](err)
			break
		}
		reply.Done++
	}
	return reply
}

var errUnknown = errors.New("the prober has no such step")

func (s *Step) take() ([]byte, error) {
	for _, group := range []func() ([]byte, error){s.onFiles, s.onProcesses, s.onKernel, s.onNetwork, s.onLimits} {
		if output, err := group(); !errors.Is(err, errUnknown) {
			return output, err
		}
	}
	return nil, fmt.Errorf("%w: %s", errUnknown, s.Op)
}

func readSome(r io.Reader) ([]byte, error) { return io.ReadAll(io.LimitReader(r, maxOutput)) }
