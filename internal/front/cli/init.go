package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom/internal/authoring/presets"
	"github.com/glassroom-sandbox/glassroom/internal/base/atomicfile"
	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/project"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// cachedPresets are those whose tools gain from a cache.
var cachedPresets = []string{"npm", "go", "pip", "cargo", "maven"}

func initCommand() *cobra.Command {
	var force bool
	var level string
	var use []string
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Write a commented glassroom.yaml fitted to this project, and accept it",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			at, err := findPlace()
			if err != nil {
				return err
			}
			if project.TooWide(at.root, at.home) {
				return fmt.Errorf("%s is not a project folder; run init in one", at.dir)
			}
			p := policy.Default(policy.Level(cmp.Or(strings.ToLower(level), string(policy.Standard))))
			if p.Level != policy.Strict {
				p.Use = at.fittingPresets(cmd, true)
			}
			for _, name := range use {
				if err := (flagMerger{p, at}).use(name); err != nil {
					return err
				}
			}
			p.Cache = p.Level != policy.Strict && slices.ContainsFunc(p.Use, func(name string) bool { return slices.Contains(cachedPresets, name) })
			data := []byte(starterPolicy(p))
			if err := at.examine(cmd.Context(), p.Clone()); err != nil {
				return err
			}
			file := at.newPolicyFile(policyFileName, filepath.Join(at.dir, policyFileName), data)
			if err := writePolicyFile(file.path, data, force); err != nil {
				return err
			}
			if _, err := at.accept(cmd, file); err != nil {
				return err
			}
			fitted := ""
			if len(p.Use) > 0 {
				fitted = ", using " + strings.Join(p.Use, ", ")
			}
			if p.Cache {
				fitted += ", with caches kept between runs"
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "Wrote and accepted %s%s. After editing it, run `glassroom trust`.\n", file.name,
				fitted)
			return err
		},
	}
	cmd.Flags().BoolVarP(&force, "force", "f", false, "replace an existing file")
	cmd.Flags().StringVar(&level, "level", "", "`LEVEL` to start from: strict, standard, light or minimal")
	cmd.Flags().StringSliceVar(&use, "use", nil, "add a `PRESET` besides those that fit the project")
	return cmd
}

// fittingPresets names the package presets that the project's files call for
// and that work on this host.
func (at place) fittingPresets(cmd *cobra.Command, sayWhyNot bool) (names []string) {
	for _, preset := range presets.All() {
		if !slices.ContainsFunc(preset.Markers, func(marker string) bool {
			_, inDir := os.Lstat(filepath.Join(at.dir, marker))
			_, inRoot := os.Lstat(filepath.Join(at.root, marker))
			return inDir == nil || inRoot == nil
		}) {
			continue
		}
		trial := policy.Default(policy.Standard)
		trial.Use = []string{preset.Name}
		if err := at.complete(cmd.Context(), trial); err == nil {
			names = append(names, preset.Name)
		} else if sayWhyNot {
			fmt.Fprintln(cmd.ErrOrStderr(), "glassroom: leaving out", plain.Line(err.Error()))
		}
	}
	return names
}

// writePolicyFile never writes through a link, which a project could aim at any
// of the caller's files.
func writePolicyFile(path string, data []byte, replace bool) error {
	if _, err := os.Lstat(path); !replace && err == nil {
		return fmt.Errorf("%s exists; edit it and run `glassroom trust`, or pass --force to replace it", path)
	}
	err := atomicfile.Options{NoSync: true}.Fill(path, func(f *os.File) error {
		_, err := f.Write(data)
		return errors.Join(err, f.Chmod(0o644))
	})
	if err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	return nil
}

func starterPolicy(p *policy.Policy) string {
	return fmt.Sprintf(`# What a sandbox in this project may do. Anything not granted here is denied.
# After an edit, run "glassroom trust". "glassroom policy show" prints the whole.
version: 1

# strict (no network) | standard | light | minimal
level: %s

# Packages (downloads only): npm, go, pip, cargo, maven, apt, conda, huggingface
# Services: github, anthropic, openai, gemini, bedrock, vertex, s3. Agents: claude, codex
use: [%s]

# true keeps this project's build and package caches between runs, which is far quicker.
# A run can then affect later ones, until "glassroom discard" drops what it added.
cache: %t

workspace:
  # review holds changes back until "glassroom apply". Or: direct, readonly, none
  mode: %s
  # .env files, keys and the tokens in tools' settings are hidden already.
  # hide: ["secrets/**"]

network:
  # "glassroom why" prints the rule for whatever a run was denied.
  allow:
    # - docs.example.com
    # - host: api.example.com
    #   requests:
    #     - {method: GET, path: /v1/**}

# The sandbox sees a placeholder, and the value goes only to these hosts.
# secrets:
#   API_TOKEN: {from: "env:API_TOKEN", hosts: [api.example.com]}

# limits: {memory: %s, time: %s}
# budget: {usd: 5, per: day}
`, p.Level, strings.Join(p.Use, ", "), p.Cache, p.Workspace.Mode, p.Limits.Memory, p.Limits.Time)
}
