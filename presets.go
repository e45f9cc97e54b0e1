package glassroom

import (
	"context"
	"path/filepath"

	"github.com/glassroom-sandbox/glassroom/internal/authoring/presets"
	"github.com/glassroom-sandbox/glassroom/internal/base/environ"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/project"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// ExpandPresets returns a copy of config.Policy with rules in place of the presets in
// its Use, as Start makes it. Presets read the settings of the caller's own tools, which
// config.Environ locates, and never those of the project. config.StateDir may be empty.
func ExpandPresets(ctx context.Context, config Config) (*policy.Policy, error) {
	if config.Policy == nil {
		return nil, errNoPolicy
	}
	p := config.Policy.Clone()
	if len(p.Use) == 0 {
		return p, nil
	}
	caller := presets.Caller{
		Env: config.Environ, Home: withoutLinks(environ.Get(config.Environ, "HOME")),
		Project: withoutLinks(p.Workspace.Path), Etc: "/etc", StateDir: config.StateDir,
	}
	// The project around the caller's folder is untrusted even if it is not shared.
	if dir := withoutLinks(config.Dir); caller.Project == "" && dir != "" {
		if root := project.Root(dir, caller.Home); !project.TooWide(root, caller.Home) {
			caller.Project = root
		}
	}
	if err := presets.Apply(ctx, p, caller); err != nil {
		return nil, err
	}
	return p, nil
}

// expandForRunning is ExpandPresets for a sandbox whose root and running programs can no longer be given settings.
func expandForRunning(ctx context.Context, config Config) (*policy.Policy, error) {
	p, err := ExpandPresets(ctx, config)
	if err != nil {
		return nil, err
	}
	return p, presets.ForRunning(p, config.Policy)
}

// withoutLinks resolves an absolute path as far as it can. For any other it returns "".
func withoutLinks(path string) string {
	if !filepath.IsAbs(path) {
		return ""
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	return path
}
