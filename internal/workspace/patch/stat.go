package patch

import (
	"fmt"

	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/workspace"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// Entry is one change in brief.
type Entry struct {
	Path string `json:"path"`
	// Status is added, changed, deleted, renamed or refused.
	Status  string    `json:"status"`
	From    string    `json:"from,omitempty"`
	Kind    tree.Kind `json:"kind,omitempty"`
	OldMode string    `json:"old_mode,omitempty"`
	NewMode string    `json:"new_mode,omitempty"`
	Target  string    `json:"target,omitempty"` // of a link
	// Binary files, and those too large to compare, have no line counts.
	Binary  bool `json:"binary,omitempty"`
	Added   int  `json:"lines_added"`
	Removed int  `json:"lines_removed"`

	Flag     string `json:"flagged,omitempty"`
	Held     string `json:"held,omitempty"`
	Conflict string `json:"conflict,omitempty"`
	Refused  string `json:"refused,omitempty"`
	Merged   string `json:"merged,omitempty"`
	Waits    string `json:"waits,omitempty"`
	// Beside is where the sandbox's side of a conflict goes.
	Beside string `json:"beside,omitempty"`
}

// Entries describes the changes that are not folded.
func (s Style) Entries(changes []*workspace.Change) []Entry {
	entries := []Entry{}
	for _, c := range changes {
		if s.Shown(c) {
			entries = append(entries, entryOf(c))
		}
	}
	return entries
}

func entryOf(c *workspace.Change) Entry {
	mode := func(e tree.Entry) string {
		if e.Kind != tree.File && e.Kind != tree.Dir {
			return ""
		}
		return fmt.Sprintf("%04o", e.Mode)
	}
	edit := c.Edit()
	e := Entry{
		Path: c.Name(), Status: "changed", Kind: c.New.Kind, OldMode: mode(edit.Before.Entry), NewMode: mode(c.New), Target: c.New.Target,
		Flag: c.Flag, Held: c.Held, Refused: c.Refused, Waits: c.Waits,
	}
	if c.Waits == "" {
		e.Conflict, e.Merged, e.Beside = c.Conflict, c.Merged, c.Beside()
	}
	switch {
	case c.Refused != "":
		e.Status = "refused"
		return e
	case c.Deleted():
		e.Status, e.Kind = "deleted", c.Old.Kind
	case c.Partner != nil:
		e.Status, e.From = "renamed", c.Partner.Name()
	case edit.Before.Kind == tree.None:
		e.Status = "added"
	}
	old, now := versions(edit, true)
	if e.Binary = old.err != nil || now.err != nil || old.binary() || now.binary(); !e.Binary {
		for _, d := range compare(splitLines(old.data), splitLines(now.data)) {
			e.Added, e.Removed = e.Added+d.ReplEnd-d.ReplStart, e.Removed+d.End-d.Start
		}
	}
	return e
}

// Stat writes the notes, and then a line for each change.
func (p *Printer) Stat(part workspace.Part) {
	p.notes(part, true)
	for _, e := range p.Entries(part.Changes) {
		name, size := plain.Line(e.Path), ""
		switch {
		case e.From != "":
			name = plain.Line(e.From) + " -> " + name
		case e.Kind == tree.Dir:
			name += "/"
		}
		switch {
		case e.Target != "":
			size = "  link to " + plain.Line(e.Target)
		case e.Binary:
			size = "  binary"
		case e.Added+e.Removed > 0:
			size = "  " + p.paint(green, fmt.Sprint("+", e.Added)) + " " + p.paint(red, fmt.Sprint("-", e.Removed))
		case e.OldMode != e.NewMode && e.OldMode != "" && e.NewMode != "":
			size = "  " + e.OldMode + " -> " + e.NewMode
		}
		fmt.Fprintf(p.out, "%-8s %s%s\n", e.Status, name, size)
	}
}
