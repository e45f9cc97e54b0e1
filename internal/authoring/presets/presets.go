// Package presets turns the names under `use` into rules, secrets and settings.
// It runs on the host. It reads the caller's own tool configuration, and never
// reads configuration from the project or runs a program in it.
package presets

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/imagename"
	"github.com/glassroom-sandbox/glassroom/internal/base/spelling"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// Preset is a named set of additions to a policy.
type Preset struct {
	Name    string
	Summary string
	// Markers are files that show that a project wants the preset.
	Markers []string
	apply   func(*builder) error
}

// All lists the presets.
func All() []Preset {
	return []Preset{
		{"npm", "downloads from your npm registry", []string{"package.json"}, npm},
		{"go", "downloads from your Go module proxy", []string{"go.mod", "go.work"}, golang},
		{"pip", "downloads from your Python package index", []string{"pyproject.toml", "requirements.txt", "setup.py"}, pip},
		{"cargo", "downloads from your Cargo registries", []string{"Cargo.toml"}, cargo},
		{"maven", "downloads for Maven and Gradle, and from your mirror", mavenMarkers, maven},
		{"huggingface", "downloads from the Hugging Face Hub, with your token", nil, huggingface},
		{"apt", "downloads from this host's apt sources", nil, apt},
		{"conda", "downloads from your conda channels", []string{"environment.yml", "environment.yaml"}, conda},
		dockerWith(""),
		{"github", "git and Git LFS on this project's remotes, and issues and pull requests on your own, with your token", nil, github},
		{"anthropic", "the Anthropic API, with your key", nil, anthropicAPI.apply},
		{"openai", "the OpenAI API, with your key", nil, openaiAPI.apply},
		{"gemini", "the Gemini API, with your key", nil, geminiAPI.apply},
		{"bedrock", "model calls on Amazon Bedrock, signed with your AWS credentials", nil, bedrock},
		{"vertex", "model calls on Vertex AI in your project, with your Google credentials", nil, vertex},
		{"s3", "the S3 buckets that you allow, or else reads of any, signed with your AWS credentials", nil, s3},
		{"claude", "Claude Code, with your key or login, your set-up, and a home kept for this project", nil, claude},
		{"codex", "Codex, with your key or login, your set-up, and a home kept for this project", nil, codex},
		{"gemini-cli", "Gemini CLI, with your key, your set-up, and a home kept for this project", nil, geminiCLI},
		{"opencode", "OpenCode, with your providers' keys, your set-up, and a home kept for this project", nil, opencode},
	}
}

// Names lists the presets' names.
func Names() (names []string) {
	for _, preset := range All() {
		names = append(names, preset.Name)
	}
	return names
}

// Find returns the preset of a name. Docker's takes a registry, as in docker:ghcr.io/acme.
func Find(name string) (Preset, error) {
	if registry, ok := strings.CutPrefix(name, dockerPreset+":"); ok {
		scope, err := imagename.ParseScope(registry)
		if err != nil {
			return Preset{}, fmt.Errorf("preset docker:REGISTRY: %w", err)
		}
		return dockerWith(scope.String()), nil
	}
	all := All()
	if i := slices.IndexFunc(all, func(preset Preset) bool { return preset.Name == name }); i >= 0 {
		return all[i], nil
	}
	covering := map[string]string{
		"yarn": "npm", "pnpm": "npm", "uv": "pip", "gradle": "maven", "gh": "github", "compose": "docker", "testcontainers": "docker",
	}
	if other := covering[name]; other != "" {
		return Preset{}, fmt.Errorf("unknown preset %q; %s covers it", name, other)
	}
	return Preset{}, fmt.Errorf("unknown preset %q; %s", name, spelling.Hint(name, Names()))
}

// Apply adds what the presets in p.Use stand for, and empties the list. A value
// that the policy already has is kept, as if presets had been merged first.
// Their rules go last, so that a rule's index is its place in the user's file.
func Apply(ctx context.Context, p *policy.Policy, caller Caller) error {
	b := &builder{ctx: ctx, Caller: caller, policy: p, own: len(p.Network.Allow), ownFiles: slices.Collect(maps.Keys(p.Filesystem.Files))}
	b.ownVariables = slices.AppendSeq(slices.Collect(maps.Keys(p.Env)), maps.Keys(p.Secrets))
	for i, name := range p.Use {
		preset, err := Find(name)
		if err != nil {
			return err
		}
		if slices.Contains(p.Use[:i], name) {
			continue
		}
		if p.Level == policy.Strict && !IsDocker(name) {
			return fmt.Errorf("preset %s needs the network, and level strict has none; use level standard", name)
		}
		b.preset = name
		if err := preset.apply(b); err != nil {
			return fmt.Errorf("preset %s: %w", name, err)
		}
	}
	p.Use = nil
	return nil
}
