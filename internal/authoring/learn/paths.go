package learn

import (
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/policy"
)

const (
	// maxSiblings is how many names one place in a path may have before it is
	// taken for a parameter.
	maxSiblings = 4
	// maxPatterns bounds the patterns for one method of one host.
	maxPatterns = 8
	maxDepth    = 12
)

// generalise returns a few rules that allow all of the requests.
func generalise(requests []request) (rules []policy.RequestRule) {
	byMethod := map[string][][]string{}
	for _, r := range requests {
		if !slices.Contains([]string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"}, r.method) {
			r.method = "" // a rule for any method
		}
		byMethod[r.method] = append(byMethod[r.method], segmentsOf(r.path))
	}
	for _, method := range sortedKeys(byMethod) {
		var patterns []string
		for depth := maxDepth; depth == maxDepth || len(patterns) > maxPatterns; depth-- {
			patterns = patternsOf(byMethod[method], depth)
		}
		for _, pattern := range patterns {
			i := slices.IndexFunc(rules, func(rule policy.RequestRule) bool { return rule.Path == pattern })
			switch {
			case i < 0:
				rules = append(rules, policy.RequestRule{Method: strings.Fields(method), Path: pattern})
			case len(rules[i].Method) > 0:
				rules[i].Method = append(rules[i].Method, method)
			}
		}
	}
	return rules
}

// segmentsOf splits a path, with * for what looks like an identifier. It ends
// in ** at a segment that servers could read in more than one way.
func segmentsOf(path string) (segments []string) {
	for segment := range strings.SplitSeq(strings.TrimPrefix(path, "/"), "/") {
		switch {
		case segment != "" && !isPlainSegment(segment):
			return append(segments, "**")
		case isIdentifier(segment):
			segment = "*"
		}
		segments = append(segments, segment)
	}
	return segments
}

func isPlainSegment(segment string) bool {
	return strings.Trim(segment, ".") != "" && !strings.ContainsFunc(segment, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune("-_.~@:+=", r)
	})
}

// isIdentifier knows numbers, dates, versions, hashes and keys. Keeping keys out
// of the policy also keeps them out of the repository.
func isIdentifier(segment string) bool {
	digits := 0
	for _, c := range segment {
		if c >= '0' && c <= '9' {
			digits++
		}
	}
	return digits > 0 && (digits == len(segment) || digits >= 3 || len(segment) >= 16) || len(segment) >= 32
}

// patternsOf returns patterns of at most depth segments, and ** after them,
// that match all of the paths.
func patternsOf(paths [][]string, depth int) (patterns []string) {
	below := map[string][][]string{}
	for _, path := range paths {
		switch {
		case len(path) == 0:
			patterns = []string{""}
		case depth == 0 || path[0] == "**":
			return []string{"/**"}
		default:
			below[path[0]] = append(below[path[0]], path[1:])
		}
	}
	if len(below) > maxSiblings {
		for _, name := range sortedKeys(below) {
			if name != "*" && name != "" {
				below["*"] = append(below["*"], below[name]...)
				delete(below, name)
			}
		}
	}
	for _, name := range sortedKeys(below) {
		for _, rest := range patternsOf(below[name], depth-1) {
			patterns = append(patterns, "/"+name+rest)
		}
	}
	return patterns
}
