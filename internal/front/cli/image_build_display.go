package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/internal/front/builder"
	"github.com/glassroom-sandbox/glassroom/internal/image"
	"github.com/glassroom-sandbox/glassroom/internal/record/timeline"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// buildDisplay prints a build's progress.
type buildDisplay struct {
	out    io.Writer
	quiet  bool
	policy *policy.Policy

	pull    image.Progress
	endPull func()
	// held has, with quiet, the last lines of the step under way.
	held []string
}

// heldLines is how much of a failed step's output --quiet prints.
const heldLines = 100

func (d *buildDisplay) show(e builder.Event) {
	if e.Kind == builder.Pulling && e.Done > 0 {
		if d.pull != nil {
			d.pull(e.Done, e.Total)
		}
		return
	}
	d.stopPull()
	switch e.Kind {
	case builder.Pulling:
		if d.line("pulling " + e.Text); !d.quiet {
			d.pull, d.endPull = imageProgress(" ")
		}
	case builder.Started:
		d.held = nil
		label := strings.TrimSpace(fmt.Sprintf("%d/%d %s", e.Step.Number, e.Step.Count, e.Step.Stage))
		d.line(fmt.Sprintf("[%s] %s", label, shorten(e.Step.Text, 200)))
	case builder.Output:
		d.line("  | " + e.Text)
	case builder.Ran:
		if e.Result.BlockedCount > 0 || len(e.Result.Alerts) > 0 {
			d.summarise(e.Result)
		}
	case builder.Notice:
		fmt.Fprintln(d.out, "glassroom:", e.Text)
	case builder.Finished:
		if e.Cached {
			d.line("  cached")
		} else {
			d.line("  done in " + timeline.Span(e.Duration))
		}
		d.held = nil
	}
}

func (d *buildDisplay) line(text string) {
	if d.quiet {
		d.held = append(d.held[max(len(d.held)-heldLines, 0):], text)
	} else {
		fmt.Fprintln(d.out, text)
	}
}

func (d *buildDisplay) summarise(result glassroom.Result) {
	wall := *d.policy
	if wall.Isolation != policy.MicroVM {
		wall.Isolation = policy.GVisor
	}
	var summary strings.Builder
	printSummary(&summary, useColour(os.Stderr), result, &wall)
	d.line(strings.TrimSuffix(summary.String(), "\n"))
}

func (d *buildDisplay) stopPull() {
	if d.endPull != nil {
		d.endPull()
	}
	d.pull, d.endPull = nil, nil
}

// end says, after a RUN that failed, what would allow the things that it was refused.
func (d *buildDisplay) end(ctx context.Context, err error) {
	d.stopPull()
	if err == nil || ctx.Err() != nil {
		return
	}
	for _, line := range d.held {
		fmt.Fprintln(d.out, line)
	}
	failed, ok := errors.AsType[*builder.RunError](err)
	if !ok || failed.Result.BlockedCount == 0 {
		return
	}
	// If the record cannot be read, as when it is encrypted, the summary has named `glassroom why`.
	if run, err := openRun(failed.Result.ID); err == nil {
		if x, err := explainRun(ctx, run, nil); err == nil && len(x.Denials) > 0 {
			text, _, _ := strings.Cut(describeDenials(run.ID, false, x, false), "\nWhile a run lasts")
			fmt.Fprint(d.out, "\n", text, "\n")
		}
	}
}
