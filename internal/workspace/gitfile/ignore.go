package gitfile

import (
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// Ignore is the rules of one ignore file.
type Ignore []ignoreRule

type ignoreRule struct {
	pattern           string
	anchored, exempts bool
}

// ParseIgnore parses an ignore file. Rules that would be slow to match are dropped.
func ParseIgnore(data []byte) (rules Ignore) {
	for line := range strings.Lines(string(data)) {
		line = strings.TrimRight(line, " \r\n")
		if line == "" || line[0] == '#' || strings.Count(line, "*") > 8 {
			continue
		}
		line, exempts := strings.CutPrefix(line, "!")
		line = strings.ReplaceAll(strings.TrimSuffix(line, "/"), "{", `\{`)
		// To doublestar, but not to git, "a/**" matches the folder a itself.
		if strings.HasSuffix(line, "/**") {
			line += "/*"
		}
		rules = append(rules, ignoreRule{strings.TrimPrefix(line, "/"), strings.Contains(line, "/"), exempts})
	}
	return rules
}

// Folder says whether the rules ignore a folder, given relative to their file,
// and whether any of them speaks of it.
func (rules Ignore) Folder(path string) (ignored, decided bool) {
	name := path[strings.LastIndexByte(path, '/')+1:]
	for _, rule := range slices.Backward(rules) {
		subject := name
		if rule.anchored {
			subject = path
		}
		if ok, _ := doublestar.Match(rule.pattern, subject); ok {
			return !rule.exempts, true
		}
	}
	return false, false
}
