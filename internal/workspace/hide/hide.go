// Package hide decides by their names which files a sandbox may not read as they are:
// by the patterns of workspace.hide and workspace.show, and by a list of the places where
// tools keep credentials. It is pure, and runs on the host and in the jails that serve files.
package hide

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/glassroom-sandbox/glassroom/internal/base/glob"
)

// Rules is what the policy says about hiding.
type Rules struct {
	// Workspace is the folder that Hide and Show, the patterns of New, are relative to. It may be empty.
	Workspace  string
	Hide, Show []string
	// Named files are shared one by one, which is how a user says that the sandbox may have a credential.
	Named []string
	// MadeUp has the content that stands in for some files, whatever they contain.
	MadeUp map[string][]byte
}

// Hider decides which paths of the workspace are hidden. It is safe for
// concurrent use.
//
// Patterns read as in .gitignore: one without a slash matches a name at any
// depth, one with a slash matches from the top of the workspace, and a match
// covers all below it. Of the hide patterns the last to match wins, and one
// that starts with "!" exempts. Show beats hide, but only a show pattern with a
// slash reaches into a hidden folder.
type Hider struct {
	hide, show []filePattern
	// By a name's first byte and by its last, these have a bit for each pattern that may cover it.
	// Every lookup asks about every name on its path, and they rule most out at a glance.
	byFirst, byLast [256]uint64
}

type filePattern struct {
	rule string
	// segments has one element when the pattern is not anchored, and ends in
	// ** when it is.
	segments []string
	anchored bool
	exempts  bool
	match    func(pattern, name string) bool
	// head and tail, unless empty, are how a name must start and end.
	head, tail string
}

// Error is a pattern that cannot be used.
type Error struct {
	// Rule is the pattern's place in a policy, such as workspace.hide[2].
	Rule string
	Err  error
}

func (e *Error) Error() string { return e.Rule + ": " + e.Err.Error() }

// New prepares the patterns. Its error is an *Error.
func New(hide, show []string) (*Hider, error) {
	h := &Hider{}
	for i, text := range slices.Concat(hide, show) {
		list, rule := &h.hide, fmt.Sprintf("workspace.hide[%d]", i)
		if i >= len(hide) {
			list, rule = &h.show, fmt.Sprintf("workspace.show[%d]", i-len(hide))
		}
		pattern, err := parseFilePattern(text)
		if err == nil && pattern.exempts && list == &h.show {
			err = errors.New(`only hide takes a pattern that starts with "!"`)
		}
		if err != nil {
			return nil, &Error{Rule: rule, Err: err}
		}
		pattern.rule = rule
		*list = append(*list, pattern)
		for b := range 256 {
			if pattern.mayStart(byte(b)) {
				h.byFirst[b] |= 1 << (i % 64)
			}
			if pattern.mayEnd(byte(b)) {
				h.byLast[b] |= 1 << (i % 64)
			}
		}
	}
	return h, nil
}

func parseFilePattern(text string) (filePattern, error) {
	p := filePattern{match: glob.Text}
	body, exempts := strings.CutPrefix(text, "!")
	body = strings.TrimRight(body, "/")
	p.exempts, p.anchored = exempts, strings.Contains(body, "/")
	if strings.ContainsAny(body, `?[{\`) {
		p.match = doublestar.MatchUnvalidated
	}
	for segment := range strings.SplitSeq(body, "/") {
		switch {
		case segment == "" || segment == ".":
		case segment == ".." || segment == "~" && len(p.segments) == 0:
			return p, fmt.Errorf("%q leaves the workspace; patterns are relative to it", text)
		case !doublestar.ValidatePattern(segment) || strings.Count(segment, "{") > 4:
			return p, fmt.Errorf("%q is not a valid pattern; check its brackets and braces", text)
		default:
			p.segments = append(p.segments, segment)
		}
	}
	if len(p.segments) == 0 {
		return p, fmt.Errorf("%q names no file", text)
	}
	if p.anchored {
		p.segments = append(p.segments, "**")
	} else if name := p.segments[0]; !strings.ContainsAny(name, `?[{\`) {
		p.head, _, _ = strings.Cut(name, "*")
		p.tail = name[strings.LastIndexByte(name, '*')+1:]
	}
	return p, nil
}

// covers reports whether the pattern matches the path or a folder above it.
func (p *filePattern) covers(names []string) bool {
	if p.anchored {
		return glob.Segments(p.segments, names, p.match)
	}
	return p.match(p.segments[0], names[len(names)-1])
}

func (p *filePattern) mayStart(b byte) bool { return p.head == "" || p.head[0] == b }
func (p *filePattern) mayEnd(b byte) bool   { return p.tail == "" || p.tail[len(p.tail)-1] == b }

func (p *filePattern) mayCover(name string) bool {
	return p.mayStart(name[0]) && p.mayEnd(name[len(name)-1])
}

// leadsThrough reports whether the pattern could match something in a folder.
func (p *filePattern) leadsThrough(folder []string) bool {
	for i, name := range folder {
		if !p.anchored || p.segments[i] == "**" {
			return p.anchored
		}
		if !p.match(p.segments[i], name) {
			return false
		}
	}
	return true
}

// Hidden reports whether a path, relative to the workspace, is hidden. A hidden
// folder is visible when a show pattern leads through it, so isDir matters;
// false is the safe answer when it is not known.
func (h *Hider) Hidden(rel string, isDir bool) bool {
	_, hidden := h.By(rel, isDir)
	return hidden
}

// By is Hidden with the rule that hides the path. A path that leaves the
// workspace is hidden by none.
func (h *Hider) By(rel string, isDir bool) (rule string, hidden bool) {
	rule, hidden, _ = h.match(rel, isDir)
	return rule, hidden
}

// Class joins the patterns and the list of credentials, to which they make exceptions too.
func (h *Hider) Class(rel string, isDir bool) Class {
	switch _, hidden, exempt := h.match(rel, isDir); {
	case hidden:
		return Always
	case exempt || isDir:
		return Ordinary
	}
	return ByName(rel)
}

// ShowsName is Exempts for a file of another share, by its full path. Only show patterns without a slash apply there.
func (h *Hider) ShowsName(file string) bool {
	for i := range h.show {
		for name := range strings.SplitSeq(file, "/") {
			if show := &h.show[i]; !show.anchored && name != "" && show.match(show.segments[0], name) {
				return true
			}
		}
	}
	return false
}

// Exempts reports whether a pattern makes an exception for a file.
func (h *Hider) Exempts(rel string) bool {
	_, _, exempt := h.match(rel, false)
	return exempt
}

func (h *Hider) match(rel string, isDir bool) (rule string, hidden, exempt bool) {
	if len(h.hide)+len(h.show) == 0 && !strings.Contains(rel, "..") {
		return "", false, false
	}
	var room [16]string
	names := room[:0]
	for name := range strings.SplitSeq(path.Clean(rel), "/") {
		if name == ".." {
			return "", true, false
		}
		if name != "" && name != "." {
			names = append(names, name)
		}
	}
	var hiddenBy *filePattern
	for depth := 1; depth <= len(names); depth++ {
		if name := names[depth-1]; h.byFirst[name[0]]&h.byLast[name[len(name)-1]] == 0 {
			continue
		}
		for i := range h.show {
			if show := &h.show[i]; (show.anchored || hiddenBy == nil) && show.mayCover(names[depth-1]) && show.covers(names[:depth]) {
				return "", false, true
			}
		}
		for i := len(h.hide) - 1; i >= 0 && hiddenBy == nil; i-- {
			if hide := &h.hide[i]; hide.mayCover(names[depth-1]) && hide.covers(names[:depth]) {
				if !hide.exempts {
					hiddenBy = hide
				}
				exempt = hide.exempts && depth == len(names)
				break
			}
		}
	}
	if hiddenBy == nil {
		return "", false, exempt
	}
	for i := range h.show {
		if isDir && h.show[i].leadsThrough(names) {
			return "", false, false
		}
	}
	return hiddenBy.rule, true, false
}
