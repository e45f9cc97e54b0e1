package patch

import (
	"fmt"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/workspace"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
)

// maxRefs keeps a fetch of a thousand tags from burying the rest.
const maxRefs = 20

// Repo writes the refs and commits that a run made in a repository.
func (p *Printer) Repo(r *workspace.Repo) {
	if r.New {
		p.note(bold, "git: %s (a new repository)", r.Name())
	} else {
		p.note(bold, "git: %s", r.Name())
	}
	listed, more := map[string]bool{}, 0
	for i, ref := range r.Refs {
		if i >= maxRefs && !p.Unfold && ref.Conflict == "" && !ref.Rewritten && ref.New != "" {
			more++
			continue
		}
		p.note(cyan, "  %s: %s", ref.Name, move(ref))
		shown := 0
		for _, commit := range ref.Commits {
			if !listed[commit.ID] {
				listed[commit.ID], shown = true, shown+1
				p.note(none, "    %s %s", short(commit.ID), commit.Subject)
			}
		}
		if shown > 0 && ref.Count > len(ref.Commits) {
			p.note(none, "    and %d more", ref.Count-len(ref.Commits))
		}
		if ref.Conflict != "" {
			p.note(alarm, "conflict: %s %s: %s", r.Name(), ref.Name, ref.Conflict)
		}
	}
	if more > 0 {
		p.note(cyan, "  and %d more refs, which --all shows", more)
	}
	if r.Staged > 0 {
		p.note(cyan, "  index: %s", Count(r.Staged, "path"))
	}
	for _, note := range r.Notes {
		p.note(yellow, "flagged: %s: %s", r.Name(), note)
	}
	if r.Refused != "" {
		p.note(alarm, "refused: %s: %s", r.Name(), r.Refused)
	} else if r.Held != "" {
		p.note(alarm, "held back: %s: %s", r.Name(), r.Held)
	}
}

func move(ref *workspace.Ref) string {
	text := short(ref.Old) + " -> " + short(ref.New)
	switch {
	case ref.New == "":
		return "deleted, was " + short(ref.Old)
	case ref.Old == "":
		text = "new, at " + short(ref.New)
	}
	if ref.Count > 0 {
		text += ", " + Count(ref.Count, "commit")
	}
	if ref.Rewritten && ref.Conflict == "" && !strings.HasSuffix(ref.Name, "HEAD") {
		text += ", history rewritten"
	}
	return text
}

func short(value string) string {
	if name, symbolic := strings.CutPrefix(value, gitfile.SymbolicPrefix); symbolic {
		return name
	}
	return fmt.Sprintf("%.7s", value)
}

// Count returns a number with its noun, in the plural where need be.
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
