package builder

import (
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/image/dockerfile"
)

// Kind is what an Event says.
type Kind int

const (
	// Pulling says that Done of Total bytes of the image Text have come. Both are zero at first.
	Pulling Kind = iota
	// Started and Finished enclose a step. One that fails has no Finished.
	Started
	Finished
	// Output is a line that a RUN has printed.
	Output
	// Ran gives the Result of a RUN's sandbox, whether it succeeded or not.
	Ran
	// Notice is a warning or a hint.
	Notice
)

// Event is something that has happened in a build. Its Text and its Step are safe to show in a terminal.
type Event struct {
	Kind Kind
	// Step is the one under way. It is zero before the first.
	Step        Step
	Text        string
	Done, Total int64
	// Cached and Duration are for Finished.
	Cached   bool
	Duration time.Duration
	Result   glassroom.Result
}

// Step is an instruction that changes files, as number Number of the build's Count.
type Step struct {
	Number, Count, Line int
	// Stage is empty if the build has only one.
	Stage, Text string
}

func (b *build) report(e Event) {
	b.reporting.Lock()
	defer b.reporting.Unlock()
	if e.Step, e.Text = b.step, plain.Text(e.Text); b.Progress != nil {
		b.Progress(e)
	}
}

func (b *build) notice(text string) { b.report(Event{Kind: Notice, Text: plain.Line(text)}) }

func (b *build) begin(stage *dockerfile.Stage, step dockerfile.Step, number, count int, named bool) {
	b.reporting.Lock()
	b.step = Step{Number: number, Count: count, Line: step.Line, Text: plain.Line(strings.Join(strings.Fields(step.Text), " "))}
	if named {
		b.step.Stage = plain.Line(stage.Name)
	}
	b.reporting.Unlock()
	b.report(Event{Kind: Started})
}

// maxLine is where a longer line of output is broken.
const maxLine = 4 << 10

// styles are the sequences that colour text or erase a line. Left out, they lose nothing.
var styles = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile("\x1b\\[[0-9;]*[mK]") })

// lineWriter reports a command's output line by line.
type lineWriter struct {
	b    *build
	line []byte
	// returned says that the next text overwrites the line, as a progress bar does.
	returned bool
}

func (w *lineWriter) Write(p []byte) (int, error) {
	for _, c := range p {
		switch c {
		case '\n':
			w.emit()
		case '\r':
			w.returned = true
		default:
			if w.returned {
				w.line, w.returned = w.line[:0], false
			}
			if len(w.line) >= maxLine {
				w.emit()
			}
			w.line = append(w.line, c)
		}
	}
	return len(p), nil
}

func (w *lineWriter) emit() {
	w.b.report(Event{Kind: Output, Text: string(styles().ReplaceAll(w.line, nil))})
	w.line, w.returned = w.line[:0], false
}

func (w *lineWriter) flush() {
	if len(w.line) > 0 {
		w.emit()
	}
}
