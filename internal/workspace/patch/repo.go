package patch

import (
	"fmt"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/workspace"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
)

// maxRefs keeps a fetch of a thousand tags from burying the rest.
const maxRefs = 20

// Repo writes the refs and commits that a run made in a repository, and perhaps the files of each commit.
func (p *Printer) Repo(r *workspace.Repo, withFiles bool) {
	if r.New {
		p.note(bold, "git: %s (a new repository)", r.Name())
	} else {
		p.note(bold, "git: %s", r.Name())
	}
	more := 0
	for i, ref := range r.Refs {
		fetched := strings.HasPrefix(ref.Name, "refs/remotes/") || strings.HasPrefix(ref.Name, "refs/tags/")
		if i >= maxRefs && !p.Unfold && fetched && len(ref.Brings) == 0 && ref.Conflict+ref.Held == "" && !ref.Rewritten && ref.New != "" {
			more++
		} else {
			p.ref(r, ref, withFiles)
		}
	}
	if more > 0 {
		p.note(cyan, "  and %d more refs with no commits of their own, which --all shows", more)
	}
	if r.Staged > 0 {
		p.note(cyan, "  index: %s", Count(r.Staged, "path"))
	}
	if withFiles {
		p.files("    ", r.StagedEdits())
	}
	if why := r.HeldIndex(); why != "" && r.Held == "" {
		p.note(alarm, "held back: %s index: %s", r.Name(), why)
	}
	for _, c := range r.Diverted() {
		if c.Reported() {
			p.note(alarm, "left alone: %s: the run's work goes to %s", c.Name(), c.Branch)
		} else {
			p.note(alarm, "left alone: %s: %s; the run's work goes to %s", c.Name(), c.Stays, c.Branch)
		}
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

func (p *Printer) ref(r *workspace.Repo, ref *workspace.Ref, withFiles bool) {
	p.note(cyan, "  %s: %s", ref.Name, move(ref))
	for _, commit := range ref.Brings {
		if p.err != nil || p.folds(r) {
			break
		}
		p.note(none, "    %s %s", short(commit.ID), commit.Subject)
		if withFiles {
			p.files("      ", commit.Edits())
		}
	}
	for _, id := range ref.Dropped {
		p.note(yellow, "    stash %s is dropped", short(id))
	}
	switch name := r.Name() + " " + ref.Name; {
	case ref.Refused != "":
		p.note(alarm, "refused: %s: %s", name, ref.Refused)
	case ref.Beside != "":
		p.note(alarm, "conflict: %s: %s; the sandbox's version goes to %s", name, ref.Conflict, ref.Beside)
	case ref.Conflict != "":
		p.note(alarm, "conflict: %s: %s", name, ref.Conflict)
	}
	if ref.Held != "" && r.Held == "" {
		p.note(alarm, "held back: %s %s: %s", r.Name(), ref.Name, ref.Held)
	}
}

// folds reports whether a repository is part of an installed package, whose commits are only counted.
func (s Style) folds(r *workspace.Repo) bool { return r.Folded != "" && !s.Unfold }

func (p *Printer) files(indent string, edits []workspace.GitEdit) {
	for _, e := range edits {
		p.file(indent, e, "")
	}
}

func (p *Printer) file(indent string, e workspace.GitEdit, remark string) {
	file := fileOf(e)
	switch text := fmt.Sprintf("%s%-8s %s%s", indent, file.Status, file.Path, remark); {
	case file.Held != "":
		p.note(alarm, "%s (held back: %s)", text, file.Held)
	case file.Flag != "":
		p.note(yellow, "%s (flagged: %s)", text, file.Flag)
	default:
		p.note(none, "%s", text)
	}
}

// Commits writes the message, the files and the patch of each new commit, and what is only staged.
func (p *Printer) Commits(r *workspace.Repo) {
	if p.folds(r) {
		return
	}
	for _, ref := range r.Refs {
		for _, commit := range slices.Backward(ref.Brings) {
			if p.err != nil {
				return
			}
			author, message := commit.Details()
			p.note(bold, "commit %s on %s %s, by %s", short(commit.ID), r.Name(), ref.Name, author)
			for line := range strings.Lines(message) {
				p.note(none, "    %s", strings.TrimSuffix(line, "\n"))
			}
			p.gitEdits(commit.Edits())
		}
	}
	if edits := r.StagedEdits(); len(edits) > 0 {
		p.note(bold, "staged in %s, and in no commit or file", r.Name())
		p.gitEdits(edits)
	}
}

// gitEdits leaves out a patch that the project's files have shown, unless Unfold is set.
func (p *Printer) gitEdits(edits []workspace.GitEdit) {
	for _, e := range edits {
		if p.err != nil {
			return
		}
		if e.AsFile && !p.Unfold {
			p.file("  ", e, ", as in the project's file")
			continue
		}
		p.file("  ", e, "")
		p.edit(e.Edit, true)
	}
}

func move(ref *workspace.Ref) string {
	text := short(ref.Old) + " -> " + short(ref.New)
	switch {
	case ref.Replayed:
		return Count(ref.Count, "commit") + ", to go on top of yours"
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
