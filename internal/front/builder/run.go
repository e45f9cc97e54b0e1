package builder

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/front/builder/layers"
	"github.com/glassroom-sandbox/glassroom/internal/front/builder/tree"
	"github.com/glassroom-sandbox/glassroom/internal/image"
	"github.com/glassroom-sandbox/glassroom/internal/image/dockerfile"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/standin"
)

// RunError is a RUN that did not succeed.
type RunError struct{ Result glassroom.Result }

func (e *RunError) Error() string {
	if e.Result.Reason != "" {
		return fmt.Sprintf("RUN was ended: %s (run %s)", plain.Line(e.Result.Reason), e.Result.ID)
	}
	return fmt.Sprintf("RUN exited %d (run %s)", e.Result.Status, e.Result.ID)
}

// StartError is a RUN whose sandbox did not start.
type StartError struct{ error }

func (e *StartError) Unwrap() error { return e.error }

func (b *build) run(ctx context.Context, parent string, step dockerfile.Step) (outcome, error) {
	seen, whole, err := b.policyKeys()
	if err != nil {
		return outcome{}, err
	}
	m := b.planMounts(ctx, step.Run)
	defer m.close()
	keys, result, err := b.lookUp(ctx, fmt.Sprintf("%s %#v %s %s", parent, step.Run.Command, m.key(), seen), whole, m.inputs()...)
	if err != nil || result.cached {
		return result, err
	}
	if parent == "" && len(m.inputs()) == 0 {
		return result, errors.New("the stage starts from scratch and has no program to run; COPY one first")
	}
	var blocked bool
	if result.digest, blocked, err = b.execute(ctx, parent, step, m); err != nil {
		return result, err
	}
	// A command may shrug off a refusal, as `apt-get update` does. Its result must not outlast the policy that caused it.
	valid := []string{b.withVariant(keys, keys.byContent), b.withVariant(keys, keys.byVersion)}
	if !blocked {
		valid = append(valid, keys.byContent, keys.byVersion)
	}
	return b.remember(result, valid...)
}

// execute runs a step in a sandbox, and stores what it changed.
func (b *build) execute(ctx context.Context, parent string, step dockerfile.Step, m *mounts) (digest string, blocked bool, err error) {
	run := step.Run
	below, err := tree.OpenImage(ctx, b.Images, parent)
	if err != nil {
		return "", false, err
	}
	defer below.Close()
	user, err := layers.FindAccount(below, run.User)
	if err != nil {
		return "", false, fmt.Errorf("USER: %w", err)
	}
	p, err := b.prepare(run, below, user)
	if err != nil {
		return "", false, err
	}
	if p.Image, err = m.setUp(ctx, parent, below, user, p.homeFolders); err != nil {
		return "", false, err
	}
	output := &lineWriter{b: b}
	config := b.Sandbox
	config.Policy, config.Notice = p.Policy, b.notice
	config.ImageAsIs, config.Build = true, &glassroom.BuildStep{Env: run.Env, Caches: m.folders}
	config.Main = &glassroom.Command{Args: p.args, Dir: run.Dir, User: cmp.Or(run.User, "0"), Stdout: output, MergeOutput: true}
	hooks := standin.From(ctx)
	hooks.ImageState = b.Images
	sandbox, err := glassroom.Start(standin.With(ctx, hooks), config)
	if err != nil {
		return "", false, errors.Join(&StartError{err}, m.keepCaches(glassroom.Result{}))
	}
	result, err := sandbox.Wait()
	output.flush()
	b.report(Event{Kind: Ran, Result: result})
	saved := b.state.Path("runs", result.ID, image.RootChanges)
	defer os.Remove(saved) // it has what no image may, so `image commit` must not find it
	if err = errors.Join(err, m.keepCaches(result)); err == nil && (result.Status != 0 || result.Reason != "") {
		err = &RunError{result}
	}
	if err != nil {
		return "", false, err
	}
	provided := sandbox.Provided()
	foreign := layers.Foreign{
		Mounts: m.targets, Folders: m.made, Files: provided.Files, Authority: provided.CA, Placeholders: provided.Placeholders,
	}
	digest, err = b.keepChanges(ctx, parent, below, saved, foreign, step.Text)
	return digest, result.BlockedCount > 0, err
}

func (b *build) keepChanges(ctx context.Context, parent string, below tree.Tree, saved string, foreign layers.Foreign, text string) (string, error) {
	f, err := os.Open(saved)
	if err != nil {
		return "", fmt.Errorf("its changes were not kept: %w", err)
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return "", err
	}
	changes, err := layers.ReadChanges(ctx, io.NewSectionReader(f, 0, info.Size()), below, foreign)
	if err != nil {
		return "", err
	}
	for _, note := range changes.Notes {
		b.notice(note)
	}
	if changes.Empty() {
		return parent, nil
	}
	return b.addLayer(ctx, image.Derivation{Parent: parent, Dialect: image.Overlay, CreatedBy: text}, changes.Write)
}
