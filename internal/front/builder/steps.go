package builder

import (
	"context"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/glassroom-sandbox/glassroom/internal/front/builder/layers"
	"github.com/glassroom-sandbox/glassroom/internal/front/builder/tree"
	"github.com/glassroom-sandbox/glassroom/internal/image"
	"github.com/glassroom-sandbox/glassroom/internal/image/dockerfile"
)

// Steps is a build that its caller leads step by step, for a recipe that is no Dockerfile. It has no context.
type Steps struct {
	// Digest is the image so far. The caller sets the first.
	Digest string
	// NoCache makes the next steps afresh.
	NoCache bool

	build   *build
	release func()
}

// Begin starts a build, which Close ends.
func Begin(ctx context.Context, opts Options) (*Steps, error) {
	b, err := newBuild(ctx, opts)
	if err != nil {
		return nil, err
	}
	release, err := b.images.KeepSteps(ctx)
	return &Steps{build: b, release: release}, err
}

// Close lets the steps be pruned.
func (s *Steps) Close() { s.release() }

// Files opens the image so far.
func (s *Steps) Files(ctx context.Context) (*tree.Image, error) {
	return tree.OpenImage(ctx, s.build.Images, s.Digest)
}

func (s *Steps) advance(result outcome, err error) (bool, error) {
	if err == nil {
		s.Digest = result.digest
	}
	return result.cached, err
}

// Run takes a RUN, which text describes in the image's history.
func (s *Steps) Run(ctx context.Context, text string, command dockerfile.Command) (cached bool, err error) {
	step := dockerfile.Step{Text: text, Run: &dockerfile.Run{Command: command}}
	if err := s.build.checkRun(step.Run); err != nil {
		return false, err
	}
	s.build.NoCache = s.NoCache
	return s.advance(s.build.run(ctx, s.Digest, step))
}

// Change writes a layer. It is nil for none.
type Change func(*layers.Writer) error

// Write takes a step that runs nothing. Its text must say all that the change depends on, besides the image so far.
func (s *Steps) Write(ctx context.Context, text string, plan func(below tree.Tree) (Change, error)) (cached bool, err error) {
	b := s.build
	b.NoCache = s.NoCache
	key := b.key("write", s.Digest, text)
	if result, ok := b.cached(key); ok {
		return s.advance(result, nil)
	}
	below, err := s.Files(ctx)
	if err != nil {
		return false, err
	}
	defer below.Close()
	change, err := plan(below)
	digest := s.Digest
	if err == nil && change != nil {
		digest, err = b.addFiles(ctx, s.Digest, below, text, change)
	}
	if err != nil {
		return false, err
	}
	return s.advance(b.remember(outcome{digest: digest}, key))
}

// Finish gives the image its configuration and its name.
func (s *Steps) Finish(ctx context.Context, config v1.Config) (image.Info, error) {
	return s.build.finish(ctx, s.Digest, config)
}
