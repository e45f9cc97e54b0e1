package gitsettings

import (
	"fmt"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
)

// brokenFilter is a filter's command that cannot run in the sandbox.
type brokenFilter struct {
	gitfile.Setting
	problem problem
}

// checkFilters sees that no filter is skipped in silence, which would commit a
// raw blob in place of an LFS pointer, or plaintext in place of ciphertext.
func (c *carrier) checkFilters() {
	// A credential in any of a filter's commands decides for all of them.
	slices.SortStableFunc(c.filters, func(a, b brokenFilter) int { return strings.Compare(a.problem.missing, b.problem.missing) })
	done := map[string]bool{}
	for _, f := range c.filters {
		name := f.Subsection
		if done[name] {
			continue
		}
		done[name] = true
		effect := "git there fails on the files that use it"
		switch {
		case f.problem.missing == "":
			c.dropFilter(name)
			c.config = append(c.config, gitfile.Setting{Section: "filter", Subsection: name, Name: "required", Value: "true"})
		case isTrue(c.config.Get("filter." + name + ".required")):
			// With its commands, git names the missing program, and works once that is installed.
			for _, other := range c.filters {
				if other.Subsection == name {
					c.config = append(c.config, other.Setting)
				}
			}
		default:
			c.dropFilter(name)
			effect = "git there commits the files that use it unfiltered"
		}
		if c.usesFilter(name) {
			c.warn(fmt.Sprintf("your git filter %q %s; %s", name, f.problem, effect))
		}
	}
}

func (c *carrier) dropFilter(name string) {
	c.config = slices.DeleteFunc(c.config, func(s gitfile.Setting) bool { return s.Section == "filter" && s.Subsection == name })
}

// usesFilter looks at the attributes files that can be found without scanning the project.
func (c *carrier) usesFilter(name string) bool {
	repo := c.user.repo
	if repo.gitDir == "" {
		return false
	}
	texts := []string{
		readText(repo.top + "/.gitattributes"), readText(c.user.Project + "/.gitattributes"), readText(repo.commonDir + "/info/attributes"),
	}
	for _, f := range c.files {
		if f.Path == attributesFile {
			texts = append(texts, string(f.Data))
		}
	}
	for line := range strings.Lines(strings.Join(texts, "\n")) {
		if !strings.HasPrefix(line, "#") && slices.Contains(strings.Fields(line), "filter="+name) {
			return true
		}
	}
	return false
}
