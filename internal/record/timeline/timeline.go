// Package timeline words a run's events for people. It runs on the host, and
// lets no text from a sandbox reach the terminal unescaped.
package timeline

import (
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
)

// Printer writes events as a timeline, one a line.
type Printer struct {
	Out    io.Writer
	Colour bool
	Zone   *time.Location
	// Brief leaves out resource samples, and sums up each stretch of allowed
	// reads outside Project, which are mostly programs loading themselves.
	Brief   bool
	Project string

	day   string
	reads reads
}

// reads is a stretch of routine reads.
type reads struct {
	first   audit.Event
	count   int
	folders []string
}

const maxFolders = 4

// Print adds an event. Call Flush after the last, and before waiting for more.
func (p *Printer) Print(e audit.Event) {
	if p.Brief && Sample(e) {
		return
	}
	if !p.Brief || !Routine(e, p.Project) {
		p.Flush()
		p.line(e, Describe(e))
		return
	}
	if e.Repeat {
		return
	}
	if p.reads.count++; p.reads.count == 1 {
		p.reads.first = e
	}
	top, _, _ := strings.Cut(strings.TrimPrefix(path.Clean(e.Target), "/"), "/")
	if top = "/" + top; len(p.reads.folders) <= maxFolders && !slices.Contains(p.reads.folders, top) {
		p.reads.folders = append(p.reads.folders, top)
	}
}

// Flush writes what Print has buffered.
func (p *Printer) Flush() {
	r := p.reads
	p.reads = reads{}
	if r.count == 1 {
		p.line(r.first, Describe(r.first))
	} else if r.count > 1 {
		if len(r.folders) > maxFolders {
			r.folders[maxFolders] = "…"
		}
		p.line(r.first, plain.Line(fmt.Sprintf("%d paths under %s", r.count, strings.Join(r.folders, ", "))))
	}
}

func (p *Printer) line(e audit.Event, text string) {
	at := e.Time.In(p.Zone)
	if day := at.Format("2006-01-02 MST"); day != p.day {
		p.day = day
		fmt.Fprintln(p.Out, p.paint("2", day))
	}
	kind := fmt.Sprintf("%-12s", plain.Line(string(e.Kind)))
	verdict := fmt.Sprintf("%-7s", plain.Line(string(e.Verdict)))
	switch {
	case e.Verdict == audit.Breach, e.Kind == audit.Alert, e.Kind == audit.Loss:
		kind, verdict = p.paint("1;31", kind), p.paint("1;31", verdict)
	case e.Verdict == audit.Blocked:
		verdict = p.paint("33", verdict)
	default:
		verdict = p.paint("2", verdict)
	}
	fmt.Fprintln(p.Out, p.paint("2", at.Format("15:04:05.000")), verdict, kind, text)
}

func (p *Printer) paint(style, text string) string {
	if !p.Colour {
		return text
	}
	return "\x1b[" + style + "m" + text + "\x1b[0m"
}
