package learn

import (
	"bytes"
	"maps"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/authoring/policytext"
	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/project"
	"github.com/glassroom-sandbox/glassroom/policy"
)

const heading = "# Learned by \"glassroom learn\"."

// Wrote reports whether a file is one that learn wrote, and may write again.
func Wrote(data []byte) bool {
	return bytes.HasPrefix(bytes.TrimPrefix(data, []byte("\ufeff")), []byte(heading))
}

// File returns the policy as the text of a file that lies where options says.
func (r Result) File(options policy.ParseOptions) []byte {
	p := r.Policy.Clone()
	shortenPaths(p, options)
	base := policy.Default(p.Level)
	base.Version, base.Level = 0, policy.Standard
	comments := map[string]string{
		"use":             "Presets; \"glassroom policy show\" prints what they add.",
		"filesystem.read": "Read-only. Check that none contains a credential.",
		"network.allow":   "In paths, * is one segment and ** is any number of them.",
		"commands.allow":  "An interpreter here can do whatever the sandbox may.",
		"limits":          "Learned limits are at least four times what was measured.",
	}
	if r.forProject {
		delete(comments, "limits")
	} else if p.Workspace.Mode == policy.WorkspaceReadOnly {
		comments["workspace.mode"] = "No run wrote to the project."
	}
	text := heading + " Another run of it adds to this file,\n# and keeps your edits but not your comments.\n" +
		policytext.Beyond(p, base, comments)
	if p.Commands.Allow == nil && !r.forProject && !r.hasDocker {
		text += "# Commands are not listed, since a run executed a file that the sandbox can write"
		if r.Unlistable != "" {
			text += ":\n# " + plain.Line(r.Unlistable)
		}
		text += "\n"
	}
	return []byte(text)
}

// shortenPaths makes paths relative to the file or to the home folder, so that
// the file fits other checkouts.
func shortenPaths(p *policy.Policy, options policy.ParseOptions) {
	shorten := func(path *string) {
		switch {
		case project.Contains(options.Dir, *path) && options.Dir != "/":
			*path = "." + strings.TrimPrefix(*path, options.Dir)
		case project.Contains(options.Home, *path) && options.Home != "/":
			*path = "~" + strings.TrimPrefix(*path, options.Home)
		}
	}
	shorten(&p.Workspace.Path)
	for _, list := range [][]string{p.Filesystem.Read, p.Filesystem.Write, p.Network.CA, p.Commands.Allow, p.Commands.Deny} {
		for i := range list {
			shorten(&list[i])
		}
	}
	for _, rule := range p.Network.Allow {
		for i := range rule.Requests {
			shorten(&rule.Requests[i].BodySchema)
			shorten(&rule.Requests[i].ResponseSchema)
		}
	}
	for name, secret := range maps.Clone(p.Secrets) {
		if file, ok := strings.CutPrefix(secret.From, "file:"); ok {
			shorten(&file)
			secret.From = "file:" + file
			p.Secrets[name] = secret
		}
	}
}
