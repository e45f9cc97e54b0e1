// Package patch shows a review: as a patch that `git apply` accepts, or for a
// terminal. It runs on the host.
//
// What a patch cannot say, such as commits and held files, comes first, on
// lines that start with "#". Git skips those.
package patch

import (
	"bufio"
	"fmt"
	"io"

	"github.com/glassroom-sandbox/glassroom/internal/plain"
	"github.com/glassroom-sandbox/glassroom/internal/workspace"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// Style says who reads the output.
type Style struct {
	// Screen is for a person: control characters are spelt out and binary files
	// are only named, so the output is no longer an exact patch.
	Screen bool
	Colour bool
	// Unfold shows the files in ignored folders one by one.
	Unfold bool
}

// Printer writes parts of a review. Flush must be called.
type Printer struct {
	Style
	out    *bufio.Writer
	prefix string // for each line of a patch that git must skip
	err    error
}

// New returns a Printer that writes to w.
func New(w io.Writer, style Style) *Printer { return &Printer{Style: style, out: bufio.NewWriter(w)} }

// Flush ends the output and returns the first error in writing it.
func (p *Printer) Flush() error { return p.out.Flush() }

type colour string

const (
	none   colour = ""
	bold   colour = "1"
	red    colour = "31"
	green  colour = "32"
	yellow colour = "33"
	cyan   colour = "36"
	alarm  colour = "1;31"
)

func (p *Printer) paint(c colour, text string) string {
	if !p.Colour || c == none {
		return text
	}
	return "\x1b[" + string(c) + "m" + text + "\x1b[m"
}

// line writes one line of a patch.
func (p *Printer) line(c colour, text string) {
	if p.Screen || p.prefix != "" {
		text = plain.Text(text)
	}
	_, p.err = p.out.WriteString(p.prefix + p.paint(c, text) + "\n")
}

func (p *Printer) note(c colour, format string, args ...any) {
	_, p.err = p.out.WriteString(p.paint(c, "# "+plain.Line(fmt.Sprintf(format, args...))) + "\n")
}

// Shown reports whether a change gets an entry of its own.
func (s Style) Shown(c *workspace.Change) bool {
	folded := c.Folded != "" && !s.Unfold && c.Held == "" && c.Conflict == "" && c.Refused == ""
	return !c.Implied && !folded && (c.Partner == nil || !c.Deleted() || c.Conflict != "" || c.Held != "")
}

// Diff writes the notes on changes and repositories, then each file's patch.
func (p *Printer) Diff(changes []*workspace.Change, repos []*workspace.Repo) {
	p.Notes(changes, repos)
	for _, c := range changes {
		if p.err != nil {
			return
		}
		if p.Shown(c) && (c.Partner == nil || !c.Deleted()) {
			p.File(c)
		}
	}
}

// Notes writes what a patch cannot say.
func (p *Printer) Notes(changes []*workspace.Change, repos []*workspace.Repo) {
	for _, repo := range repos {
		p.Repo(repo)
	}
	for _, fold := range p.Folds(changes) {
		p.note(cyan, "%s", fold)
	}
	for _, c := range changes {
		if p.Shown(c) {
			p.Warnings(c)
		}
	}
}

// Warnings writes the notes on one change.
func (p *Printer) Warnings(c *workspace.Change) {
	switch {
	case c.Refused != "":
		p.note(alarm, "refused: %s: %s", c.Name(), c.Refused)
		return
	case c.Held != "":
		p.note(alarm, "held back: %s: %s", c.Name(), c.Held)
	case c.Flag != "":
		p.note(yellow, "flagged: %s: %s", c.Name(), c.Flag)
	}
	if c.Conflict != "" {
		p.note(alarm, "conflict: %s: %s", c.Name(), c.Conflict)
	}
	switch {
	case c.New.Kind == tree.Dir && c.Old.Kind != tree.Dir:
		p.note(none, "new folder: %s/", c.Name())
	case c.Old.Kind == tree.Dir && c.Deleted():
		p.note(none, "deleted folder: %s/", c.Name())
	case c.Old.Kind == c.New.Kind && c.Old.Mode != c.New.Mode && (c.Old.Kind == tree.Dir || (c.Old.Mode^c.New.Mode)&^0o111 != 0 || gitMode(c.Old) == gitMode(c.New)):
		p.note(none, "mode: %s: %04o -> %04o", c.Name(), c.Old.Mode, c.New.Mode)
	}
}

// Fold is an ignored folder, summed up.
type Fold struct {
	Path    string `json:"path"`
	Added   int    `json:"added"`
	Changed int    `json:"changed"`
	Deleted int    `json:"deleted"`
	Flagged int    `json:"flagged"`
}

func (f Fold) String() string {
	text := fmt.Sprintf("ignored: %s/: %d added, %d changed, %d deleted", f.Path, f.Added, f.Changed, f.Deleted)
	if f.Flagged > 0 {
		text += fmt.Sprintf("; %d flagged, which --all shows", f.Flagged)
	}
	return text
}

// Folds sums up the changes that get no entry of their own.
func (s Style) Folds(changes []*workspace.Change) (folds []Fold) {
	at := map[string]int{}
	for _, c := range changes {
		if c.Folded == "" || c.Implied || s.Shown(c) {
			continue
		}
		if _, ok := at[c.Folded]; !ok {
			at[c.Folded], folds = len(folds), append(folds, Fold{Path: c.Folded})
		}
		fold := &folds[at[c.Folded]]
		switch {
		case c.Deleted():
			fold.Deleted++
		case c.Old.Kind == tree.None:
			fold.Added++
		default:
			fold.Changed++
		}
		if c.Flag != "" {
			fold.Flagged++
		}
	}
	return folds
}
