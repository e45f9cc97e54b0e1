package contexts

import (
	"encoding/json"
	"fmt"
	"strings"
)

// Request is code to run.
type Request struct {
	Code string
	// Env is variables that last for this execution only.
	Env map[string]string
}

func (r Request) check(language Language) error {
	size := len(r.Code)
	for name, value := range r.Env {
		size += len(name) + len(value)
		if name == "" || strings.ContainsAny(name, "=\x00") || language == Bash && !isIdentifier(name) {
			return fmt.Errorf("%w: %.64q cannot be the name of a variable", ErrInvalid, name)
		}
		if strings.ContainsRune(value, 0) {
			return fmt.Errorf("%w: the variable %.64q has a NUL", ErrInvalid, name)
		}
	}
	if size > MaxCode {
		return fmt.Errorf("%w: code and variables are over %d MiB; pass large data in a file", ErrInvalid, MaxCode>>20)
	}
	if (language == Bash || language == R) && strings.ContainsRune(r.Code, 0) {
		return fmt.Errorf("%w: %s code cannot contain a NUL", ErrInvalid, language)
	}
	return nil
}

func isIdentifier(name string) bool {
	const digits, letters = "0123456789", "_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
	return strings.Trim(name, digits+letters) == "" && strings.IndexAny(name, digits) != 0
}

// Output is a piece of what an execution shows. Exactly one field is set. Text is
// valid UTF-8, but is the code's own and may contain control characters.
type Output struct {
	Stdout, Stderr string
	Result         *Result
}

// Result is one value, in each form that it offers.
type Result struct {
	// Main marks the value of the last expression. Others were displayed.
	Main       bool   `json:"is_main_result"`
	Text       string `json:"text,omitempty"`
	HTML       string `json:"html,omitempty"`
	Markdown   string `json:"markdown,omitempty"`
	SVG        string `json:"svg,omitempty"`
	LaTeX      string `json:"latex,omitempty"`
	JavaScript string `json:"javascript,omitempty"`
	// PNG, JPEG and PDF are base64 in JSON. Their content is not checked.
	PNG  []byte `json:"png,omitempty"`
	JPEG []byte `json:"jpeg,omitempty"`
	PDF  []byte `json:"pdf,omitempty"`

	JSON json.RawMessage `json:"json,omitempty"`
	// Data is a table: a list of values for each column's name.
	Data json.RawMessage `json:"data,omitempty"`
	// Chart describes a plot, in the terms of E2B's clients.
	Chart json.RawMessage `json:"chart,omitempty"`
	// Extra is any other forms, by media type.
	Extra json.RawMessage `json:"extra,omitempty"`
}

// Outcome is how an execution ended.
type Outcome struct {
	// Count numbers the execution, from 1 since its context last started.
	Count int
	// Failure is nil if the code ran to its end.
	Failure *Failure
}

// Failure is an exception, or one of the two endings below.
type Failure struct {
	Name      string `json:"name"`
	Value     string `json:"value"`
	Traceback string `json:"traceback"`
}

// Names of failures that are not the code's own.
const (
	// Died says that the context's process ended, and its state with it.
	Died = "ContextDied"
	// TimedOut says that Config.Timeout was reached.
	TimedOut = "TimeoutError"
)

// outputLimit passes output on until MaxOutput is spent, and then says so once.
type outputLimit struct {
	emit  func(Output)
	spent int
}

// perOutput is charged for each piece, so that their number is bounded too.
const perOutput = 64

func (a *outputLimit) pass(output Output, size int) {
	if a.spent > MaxOutput {
		return
	}
	if a.spent += size + perOutput; a.spent > MaxOutput {
		output = note(fmt.Sprintf("the output is over %d MiB, and the rest is left out; write it to a file", MaxOutput>>20))
	}
	a.emit(output)
}

// note is a message of our own among the code's output.
func note(text string) Output { return Output{Stderr: "glassroom: " + text + "\n"} }
