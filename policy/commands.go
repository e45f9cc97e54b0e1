package policy

import (
	"path"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/glob"
)

// CommandRules decides on executables. It is safe for concurrent use.
type CommandRules struct {
	allow, deny []commandRule
	any         bool
}

type commandRule struct {
	rule, entry string
	files       []string
	// byName also matches any executable whose own name is the entry.
	byName bool
}

// Restricted reports whether any command is refused.
func (c Commands) Restricted() bool { return c.Allow != nil || len(c.Deny) > 0 }

// Resolve ties the entries to a sandbox's files. locate is given each name or
// path that is not a pattern, and returns the executables that it stands for
// inside, free of symbolic links. With a nil locate, a name stands for any
// executable of that name, which suits explanations but not enforcement.
func (c Commands) Resolve(locate func(entry string) []string) *CommandRules {
	compile := func(list string, entries []string, byName bool) (rules []commandRule) {
		for i, entry := range entries {
			rule := commandRule{rule: indexed(list, i), entry: entry, byName: byName}
			if locate != nil && !strings.Contains(entry, "*") {
				rule.files = locate(entry)
			}
			rules = append(rules, rule)
		}
		return rules
	}
	return &CommandRules{
		allow: compile("commands.allow", c.Allow, locate == nil),
		deny:  compile("commands.deny", c.Deny, true),
		any:   c.Allow == nil,
	}
}

func (r commandRule) matches(exe string) bool {
	return slices.Contains(r.files, exe) || r.byName && r.entry == path.Base(exe) || path.IsAbs(r.entry) && glob.Path(r.entry, exe)
}

// Exec decides on an executable, given as an absolute path free of symbolic
// links. For a script, ask about its interpreter too.
func (c *CommandRules) Exec(exe string) Decision {
	exe = path.Clean(exe)
	for _, rule := range c.deny {
		if rule.matches(exe) {
			return deny(rule.rule, "in commands.deny")
		}
	}
	if c.any {
		return allow(DefaultRule)
	}
	for _, rule := range c.allow {
		if rule.matches(exe) {
			return allow(rule.rule)
		}
	}
	return deny(DefaultRule, "not in commands.allow")
}
