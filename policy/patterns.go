package policy

import (
	"strings"

	"go.yaml.in/yaml/v3"
)

// patterns reads a block as a .gitignore, and refuses what was probably meant as several patterns or as
// another path. Any text is a valid pattern, so such a slip would hide nothing and go unnoticed.
func (d *decoder) patterns(items []*yaml.Node, key string) (patterns []*yaml.Node) {
	for _, item := range items {
		item = resolved(item)
		if item.Kind == yaml.ScalarNode && item.Style&yaml.LiteralStyle != 0 {
			patterns = append(patterns, linesOf(item)...)
		} else {
			patterns = append(patterns, item)
		}
	}
	for _, item := range patterns {
		if slip := likelyMistake(item); slip != "" {
			d.fail(item, key, "%.80q %s", item.Value, slip)
		}
	}
	return patterns
}

func linesOf(block *yaml.Node) (lines []*yaml.Node) {
	for i, line := range strings.Split(block.Value, "\n") {
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
			lines = append(lines, &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: line, Line: block.Line + 1 + i, Column: 1})
		}
	}
	return lines
}

// likelyMistake takes quotes for a sign that a pattern is meant as it stands.
func likelyMistake(item *yaml.Node) string {
	text, quoted := strings.TrimSpace(item.Value), item.Style&(yaml.SingleQuotedStyle|yaml.DoubleQuotedStyle) != 0
	outsideBraces := text
	if from, to := strings.IndexByte(text, '{'), strings.LastIndexByte(text, '}'); 0 <= from && from < to {
		outsideBraces = text[:from] + text[to:]
	}
	// Double quotes make one write a backslash twice, which nobody does by mistake.
	_, escaped, hasBackslash := strings.Cut(text, `\`)
	switch {
	case item.Kind != yaml.ScalarNode:
		return ""
	case hasBackslash && item.Style&yaml.DoubleQuotedStyle == 0 && (escaped == "" || !strings.Contains(`[]{}!# ,\`, escaped[:1])):
		return "has a backslash, which only escapes the next character; separate folders with /"
	case quoted:
		return ""
	case strings.HasPrefix(text, "-"):
		return "starts with a dash; for an item of a list put a space after it, and for such a name put it in quotes"
	case strings.ContainsAny(outsideBraces, ",;"), strings.ContainsAny(strings.ReplaceAll(text, `\ `, ""), " \t\n"):
		return "could be one pattern or several; write a list such as [a, b], or put a name that has a space or comma in quotes"
	}
	return ""
}
