// Package patch shows a review: as a patch that `git apply` accepts, or for a
// terminal. It runs on the host.
//
// What a patch cannot say, such as commits and held files, is on lines that
// start with "#". Git skips those.
package patch

import (
	"bufio"
	"fmt"
	"io"

	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/workspace"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// Style says who reads the output.
type Style struct {
	// Screen is for a person: control characters are spelt out and binary files
	// are only named, so the output is no longer an exact patch.
	Screen bool
	Colour bool
	// Unfold shows the files of packages and build output one by one, and each patch in full.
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
	folded := c.Folded != "" && !s.Unfold && c.Held == "" && c.Conflict == "" && c.Refused == "" && c.Merged == ""
	return !c.Implied && !folded && (c.Partner == nil || !c.Deleted() || c.Conflict != "" || c.Held != "")
}

// Diff writes the notes on changes and repositories, then the patch of each file, and then each commit.
func (p *Printer) Diff(part workspace.Part) {
	p.notes(part, false)
	// The files of packages and builds come last, so as not to bury the work.
	for _, inBulk := range []bool{false, true} {
		for _, c := range part.Changes {
			if p.err == nil && c.InBulk == inBulk && p.Shown(c) && (c.Partner == nil || !c.Deleted()) {
				p.File(c)
			}
		}
	}
	for _, repo := range part.Repos {
		p.Commits(repo)
	}
}

// notes writes what a patch cannot say.
func (p *Printer) notes(part workspace.Part, withFiles bool) {
	for _, repo := range part.Repos {
		p.Repo(repo, withFiles)
	}
	for _, n := range part.Moved {
		p.note(cyan, "git: %s: %s", n.Path, n.Why)
	}
	for _, fold := range p.Folds(part.Changes) {
		p.note(cyan, "%s", fold)
	}
	for _, c := range part.Changes {
		if p.Shown(c) {
			p.Warnings(c)
		}
	}
	for _, n := range part.Notes {
		p.note(yellow, "flagged: %s: %s", n.Path, n.Why)
	}
}

// ProposeChange writes all that a user is asked about for one change.
func (p *Printer) ProposeChange(c *workspace.Change) {
	if c.Partner != nil {
		p.Warnings(c.Partner)
	}
	p.Warnings(c)
	p.File(c)
}

// ProposeRepo is ProposeChange for a repository.
func (p *Printer) ProposeRepo(r *workspace.Repo) {
	p.Repo(r, false)
	p.Commits(r)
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
	switch {
	case c.Waits != "":
		p.note(yellow, "not written: %s: %s", c.Name(), c.Waits)
	case c.Beside() != "":
		p.note(alarm, "conflict: %s: %s; the sandbox's version goes to %s", c.Name(), c.Conflict, c.Beside())
	case c.Conflict != "" && c.Deleted():
		p.note(alarm, "conflict: %s: %s; the run deleted it, and it stays", c.Name(), c.Conflict)
	case c.Conflict != "":
		p.note(alarm, "conflict: %s: %s", c.Name(), c.Conflict)
	case c.Merged != "":
		p.note(cyan, "merges: %s: %s", c.Name(), c.Merged)
	}
	e := c.Edit()
	old, now := e.Before, e.After
	// A patch can say only that a file is executable.
	unsaid := (old.Mode^now.Mode)&^0o111 != 0 || gitMode(old) == gitMode(now)
	switch {
	case c.New.Kind == tree.Dir && c.Old.Kind != tree.Dir:
		p.note(none, "new folder: %s/", c.Name())
	case c.Old.Kind == tree.Dir && c.Deleted():
		p.note(none, "deleted folder: %s/", c.Name())
	case c.Old.Kind == tree.Dir && c.New.Kind == tree.Dir:
		p.note(none, "mode: %s: %04o -> %04o", c.Name(), c.Old.Mode, c.New.Mode)
	case old.Kind == now.Kind && old.Mode != now.Mode && unsaid:
		p.note(none, "mode: %s: %04o -> %04o", c.Name(), old.Mode, now.Mode)
	}
}

// Fold is a folder of packages or build output, summed up.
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
