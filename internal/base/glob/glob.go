// Package glob matches the wildcard patterns of policies. It runs on the host.
// No match costs more than the pattern's length times the text's, so text from
// a sandbox cannot make one slow.
package glob

import "strings"

// Text reports whether s matches pattern, in which * stands for any run of
// characters and nothing else is special.
func Text(pattern, s string) bool {
	head, pattern, wild := strings.Cut(pattern, "*")
	s, ok := strings.CutPrefix(s, head)
	if !ok || !wild {
		return ok && s == ""
	}
	for {
		part, rest, more := strings.Cut(pattern, "*")
		if !more {
			return strings.HasSuffix(s, part)
		}
		if _, s, ok = strings.Cut(s, part); !ok {
			return false
		}
		pattern = rest
	}
}

// Segments reports whether path matches pattern. The segment ** stands for
// any number of segments, or none; match judges the others.
func Segments(pattern, path []string, match func(pattern, segment string) bool) bool {
	p, s := 0, 0
	star, resume := -1, 0
	for s < len(path) {
		switch {
		case p < len(pattern) && pattern[p] == "**":
			star, resume = p, s
			p++
		case p < len(pattern) && match(pattern[p], path[s]):
			p++
			s++
		case star >= 0:
			resume++
			p, s = star+1, resume
		default:
			return false
		}
	}
	for p < len(pattern) && pattern[p] == "**" {
		p++
	}
	return p == len(pattern)
}

// Path is Segments for slash-separated text, with Text for each segment.
func Path(pattern, path string) bool {
	return Segments(strings.Split(pattern, "/"), strings.Split(path, "/"), Text)
}
