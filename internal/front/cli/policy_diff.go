package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom/internal/authoring/policydiff"
	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/project"
	"github.com/glassroom-sandbox/glassroom/policy"
)

func policyDiffCommand() *cobra.Command {
	return withJSON("print JSON", &cobra.Command{
		Use:   "diff OLD [NEW]",
		Short: "Say whether a policy allows more than another",
		Long: `Say whether NEW, by default the project's glassroom.yaml, allows more than OLD.

It exits 0 if NEW allows nothing more, 1 if it does or may, and 2 on an error.`,
		Example:     "  git show main:glassroom.yaml | glassroom policy diff /dev/stdin",
		Annotations: map[string]string{answersByStatus: ""},
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 || len(args) > 2 {
				return errors.New("name one file or two: glassroom policy diff OLD [NEW]")
			}
			changes, err := diffPolicyFiles(cmd.Context(), args[0], runArg(args[1:]))
			if err != nil {
				return err
			}
			widens := slices.ContainsFunc(changes, func(c policydiff.Change) bool { return c.Effect == policydiff.Widens })
			var rows []string
			for _, c := range changes {
				rows = append(rows, fmt.Sprintf("%s\t%s\t%s", c.Effect, plain.Line(c.Key), plain.Line(c.Detail)))
			}
			rows = append(rows, map[bool]string{true: "The change widens access.", false: "The change allows nothing more."}[widens])
			err = printResult(cmd, struct {
				Widens  bool                `json:"widens"`
				Changes []policydiff.Change `json:"changes"`
			}{widens, append([]policydiff.Change{}, changes...)}, table(rows))
			if err == nil && widens {
				return exitStatus(1)
			}
			return err
		},
	})
}

func diffPolicyFiles(ctx context.Context, oldName, newName string) ([]policydiff.Change, error) {
	at, err := findPlace()
	if err != nil {
		return nil, err
	}
	oldFile, err := at.readPolicy(oldName)
	if err != nil {
		return nil, err
	}
	newFile, err := at.openPolicy(newName)
	if err != nil {
		return nil, err
	} else if newFile == nil {
		return nil, errNoPolicyFile
	}
	// The old version is usually a copy kept somewhere else.
	oldDir := oldFile.options.Dir
	oldFile.options.Dir = newFile.options.Dir
	before, err := oldFile.parse("")
	if err != nil {
		return nil, err
	}
	after, err := newFile.parse("")
	if err != nil {
		return nil, err
	}
	changes := slices.Concat(changedReferences(after, oldDir, newFile.options.Dir), at.diffPresets(ctx, before, after))
	rest, err := policydiff.Compare(before, after)
	return append(changes, rest...), err
}

// diffPresets applies the presets that work on this host, since their rules
// combine with a policy's own, and judges the others by name.
func (at place) diffPresets(ctx context.Context, before, after *policy.Policy) (changes []policydiff.Change) {
	var unusable []string
	for _, name := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(before.Use, after.Use)))) {
		had, has := slices.Contains(before.Use, name), slices.Contains(after.Use, name)
		trial := policy.Default(policy.Standard)
		trial.Use = []string{name}
		usable := at.expandPresets(ctx, trial) == nil
		if !usable {
			unusable = append(unusable, name)
		}
		switch {
		case has && !had:
			changes = append(changes, policydiff.Change{Effect: policydiff.Widens, Key: "use", Detail: "uses preset " + name})
		case had && !has && !usable && len(after.Network.Allow) > 0:
			changes = append(changes, policydiff.Change{Effect: policydiff.Widens, Key: "use",
				Detail: "drops preset " + name + ", whose restrictions on allowed hosts cannot be read on this host"})
		case had && !has:
			changes = append(changes, policydiff.Change{Effect: policydiff.Narrows, Key: "use", Detail: "no longer uses preset " + name})
		}
	}
	for _, p := range []*policy.Policy{before, after} {
		p.Use = slices.DeleteFunc(p.Use, func(name string) bool { return slices.Contains(unusable, name) })
		if err := at.expandPresets(ctx, p); err != nil {
			p.Use = nil
			changes = append(changes, policydiff.Change{Effect: policydiff.Widens, Key: "use", Detail: err.Error()})
		}
	}
	return changes
}

// changedReferences compares the schemas and roots beside the new file with
// those beside the old one, where it has them.
func changedReferences(p *policy.Policy, oldDir, newDir string) (changes []policydiff.Change) {
	files := slices.Clone(p.Network.CA)
	for _, rule := range p.Network.Allow {
		for _, request := range rule.Requests {
			files = append(files, request.BodySchema, request.ResponseSchema)
		}
	}
	slices.Sort(files)
	for _, file := range slices.Compact(files) {
		rel, beside := strings.CutPrefix(file, newDir+"/")
		if !beside {
			continue
		}
		const most = 16 << 20
		old, err := project.ReadFile(filepath.Join(oldDir, rel), most)
		if now, _ := project.ReadFile(file, most); err == nil && !bytes.Equal(old, now) {
			changes = append(changes, policydiff.Change{Effect: policydiff.Widens, Key: rel, Detail: "the file has changed"})
		}
	}
	return changes
}
