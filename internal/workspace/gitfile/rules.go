package gitfile

import (
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// pattern is a pattern of an ignore or attributes file.
type pattern struct {
	glob     string
	anchored bool
}

// parsePattern refuses what would be slow to match.
func parsePattern(text string) (p pattern, ok bool) {
	text = strings.ReplaceAll(strings.TrimSuffix(text, "/"), "{", `\{`)
	// To doublestar, but not to git, "a/**" matches the folder a itself.
	if strings.HasSuffix(text, "/**") {
		text += "/*"
	}
	return pattern{strings.TrimPrefix(text, "/"), strings.Contains(text, "/")}, text != "" && text[0] != '#' &&
		strings.Count(text, "*") <= 8
}

func (p pattern) matches(path string) bool {
	if !p.anchored {
		path = path[strings.LastIndexByte(path, '/')+1:]
	}
	ok, _ := doublestar.Match(p.glob, path)
	return ok
}

// Rules say one thing of the paths that they match. The last that matches counts.
type Rules []rule

type rule struct {
	pattern
	value string
}

// Ignored is what the rules of an ignore file say of a folder that git ignores.
const Ignored = "ignored"

// ParseIgnore parses an ignore file, for matching folders.
func ParseIgnore(data []byte) (rules Rules) {
	for line := range strings.Lines(strings.TrimPrefix(string(data), "\ufeff")) {
		line, exempts := strings.CutPrefix(strings.TrimRight(line, " \r\n"), "!")
		if p, ok := parsePattern(line); ok && exempts {
			rules = append(rules, rule{p, ""})
		} else if ok {
			rules = append(rules, rule{p, Ignored})
		}
	}
	return rules
}

// ParseMergeDrivers parses an attributes file for the merge driver that it gives to files.
func ParseMergeDrivers(data []byte) (rules Rules) {
	for line := range strings.Lines(strings.TrimPrefix(string(data), "\ufeff")) {
		fields := strings.Fields(line)
		for i := 1; i < len(fields); i++ {
			driver, named := strings.CutPrefix(fields[i], "merge=")
			switch {
			case driver == "binary" || driver == "-merge":
				driver = "binary"
			case driver == "merge" || driver == "!merge":
				driver = ""
			case !named:
				continue
			}
			if p, ok := parsePattern(fields[0]); ok {
				rules = append(rules, rule{p, driver})
			}
		}
	}
	return rules
}

// Of returns what the rules say of a path, given relative to their file, and whether any of them speaks of it.
func (rules Rules) Of(path string) (value string, decided bool) {
	for _, rule := range slices.Backward(rules) {
		if rule.matches(path) {
			return rule.value, true
		}
	}
	return "", false
}
