// Package builder builds an image from a Dockerfile, with no Docker. It runs on the host.
// Each RUN is a sandbox under the policy; COPY and ADD are made outside, and run nothing.
package builder

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/internal/base/environ"
	"github.com/glassroom-sandbox/glassroom/internal/front/builder/tree"
	"github.com/glassroom-sandbox/glassroom/internal/image"
	"github.com/glassroom-sandbox/glassroom/internal/image/dockerfile"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// Options describe a build.
type Options struct {
	// Context is the folder that COPY and ADD read.
	Context string
	// Dockerfile is the file's content, and File its name in messages.
	Dockerfile []byte
	File       string
	// Ignore, unless nil, takes the place of the context's .dockerignore.
	Ignore []byte
	// Name is the new image's.
	Name string
	// Target, if set, is the stage to build in place of the last.
	Target string
	Args   map[string]string

	// Scope names the cache. Builds share steps and cache mounts only within one scope.
	Scope string
	// NoCache makes every step afresh, and empties the cache mounts that they use.
	NoCache bool
	// Images, if set, is the state folder that has the images and the cache, in place of the sandbox's.
	Images string
	// Shared, if set, is a cache behind that one.
	Shared SharedCache

	// Sandbox is what each RUN's own starts from. Policy and StateDir are required. The policy's
	// workspace says what is hidden in the context, and Environ has the registries' logins.
	Sandbox glassroom.Config
	// Progress, if set, is told what happens. Calls do not overlap.
	Progress func(Event)
}

// SharedCache keeps steps for builds on other machines.
type SharedCache interface {
	// Find brings a step's image into the build's store.
	Find(key string) (digest string, found bool)
	Keep(key, digest string) error
}

// keyVersion changes when the same step would give another layer.
const keyVersion = 1

type build struct {
	Options
	policy  *policy.Policy
	state   *store.Store
	images  *image.Store
	context *tree.Context
	// bases has the images that the Dockerfile names, which stay until the build ends.
	bases map[string]*image.Content
	// built has the digest of each finished stage's files. That of no files is empty.
	built map[*dockerfile.Stage]string
	// emptied has the cache mounts that NoCache has emptied.
	emptied map[string]bool
	// told has the files that the user has heard were withheld.
	told map[string]bool

	reporting sync.Mutex
	step      Step
}

// Build builds an image and gives it its name. If it fails, the name stays as it was, and the steps that
// succeeded stay in the cache. A fault of the Dockerfile or of a step is a *dockerfile.Error.
func Build(ctx context.Context, opts Options) (info image.Info, err error) {
	b, err := newBuild(ctx, opts)
	if err != nil {
		return info, err
	}
	if b.context, err = b.openContext(); err != nil {
		return info, err
	}
	defer b.context.Close()
	release, err := b.images.KeepSteps(ctx)
	if err != nil {
		return info, err
	}
	defer release()
	defer func() {
		for _, base := range b.bases {
			base.Close()
		}
	}()
	plan, err := dockerfile.Read(b.Dockerfile, dockerfile.Options{
		Name: b.File, Target: b.Target, Args: b.Args,
		Resolve: func(name string) (string, v1.Config, error) { return b.resolve(ctx, name) },
	})
	if err != nil {
		return info, err
	}
	if len(plan.Unused) > 0 {
		b.notice("no ARG takes the build argument " + strings.Join(plan.Unused, ", "))
	}
	return b.carryOut(ctx, plan)
}

func newBuild(ctx context.Context, opts Options) (b *build, err error) {
	b = &build{
		Options: opts, bases: map[string]*image.Content{}, built: map[*dockerfile.Stage]string{},
		emptied: map[string]bool{}, told: map[string]bool{},
	}
	b.File = cmp.Or(b.File, "Dockerfile")
	if err := image.CheckName(b.Name); err != nil {
		return nil, err
	}
	if b.policy, err = stepPolicy(ctx, b.Sandbox); err != nil {
		return nil, err
	}
	if b.state, err = store.Open(b.Sandbox.StateDir); err != nil {
		return nil, err
	}
	images, err := store.Open(cmp.Or(b.Images, b.state.Dir()))
	if err != nil {
		return nil, err
	}
	b.Images, b.images = images.Dir(), image.NewStore(images)
	return b, nil
}

// resolve pulls an image only if the store lacks it, as a run does.
func (b *build) resolve(ctx context.Context, name string) (string, v1.Config, error) {
	if base := b.bases[name]; base != nil {
		return base.Info.Digest, base.Info.Config, nil
	}
	base, err := b.images.Content(ctx, name)
	if errors.Is(err, image.ErrNotFound) && !strings.HasPrefix(name, "sha256:") {
		var pulled image.Info
		b.report(Event{Kind: Pulling, Text: name})
		pulled, err = b.images.Fetch(ctx, name, image.Options{
			Caller:   image.Caller{Env: b.Sandbox.Environ, Home: environ.Get(b.Sandbox.Environ, "HOME")},
			Progress: func(done, total int64) { b.report(Event{Kind: Pulling, Text: name, Done: done, Total: total}) },
		})
		if err == nil {
			base, err = b.images.Content(ctx, pulled.Digest)
		}
	}
	if err != nil {
		return "", v1.Config{}, err
	}
	b.bases[name] = base
	return base.Info.Digest, base.Info.Config, nil
}

func (b *build) carryOut(ctx context.Context, plan *dockerfile.Plan) (image.Info, error) {
	count, number := 0, 0
	for _, stage := range plan.Stages {
		count += len(stage.Steps)
		for _, step := range stage.Steps {
			if err := b.checkRun(step.Run); err != nil {
				return image.Info{}, &dockerfile.Error{File: b.File, Line: step.Line, Err: err}
			}
		}
	}
	for _, stage := range plan.Stages {
		digest := b.digestOf(stage.Base)
		for _, step := range stage.Steps {
			number++
			b.begin(stage, step, number, count, len(plan.Stages) > 1)
			var err error
			if digest, err = b.take(ctx, digest, step); err != nil {
				return image.Info{}, &dockerfile.Error{File: b.File, Line: step.Line, Err: cmp.Or(ctx.Err(), err)}
			}
		}
		b.built[stage] = digest
	}
	target := plan.Stages[len(plan.Stages)-1]
	return b.finish(ctx, b.built[target], target.Config)
}

// digestOf is for any source but the context.
func (b *build) digestOf(source dockerfile.Source) string {
	if source.Stage != nil {
		return b.built[source.Stage]
	}
	return source.Image
}

// outcome is the image that a step leaves.
type outcome struct {
	digest string
	cached bool
}

func (b *build) take(ctx context.Context, parent string, step dockerfile.Step) (string, error) {
	started, take := time.Now(), b.workdir
	if step.Run != nil {
		take = b.run
	} else if step.Copy != nil {
		take = b.copy
	}
	result, err := take(ctx, parent, step)
	b.reportWithheld()
	if err != nil {
		return "", err
	}
	b.report(Event{Kind: Finished, Cached: result.cached, Duration: time.Since(started)})
	return result.digest, nil
}

// finish adds the configuration. The steps have none, so that a change to a label or to CMD makes none of them again.
func (b *build) finish(ctx context.Context, files string, config v1.Config) (image.Info, error) {
	encoded, err := json.Marshal(config)
	if err != nil {
		return image.Info{}, err
	}
	key := b.key("config", files, string(encoded))
	if info, ok := b.images.Cached(key); ok && b.images.Tag(ctx, info.Digest, b.Name) == nil {
		return b.describe(ctx)
	}
	return b.images.Derive(ctx, image.Derivation{
		Parent: files, Config: config, CreatedBy: "glassroom image build", Name: b.Name, CacheKey: key,
	})
}

func (b *build) describe(ctx context.Context) (image.Info, error) {
	content, err := b.images.Content(ctx, b.Name)
	if err != nil {
		return image.Info{}, err
	}
	return content.Info, content.Close()
}

// key names a step by all that its result depends on.
func (b *build) key(parts ...string) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%d %q %q", keyVersion, b.Scope, parts)))
}

// cached looks for a step under some keys, of which an empty one stands for nothing.
func (b *build) cached(keys ...string) (outcome, bool) {
	for _, key := range keys {
		if key == "" || b.NoCache {
			continue
		}
		if info, ok := b.images.Cached(key); ok {
			return outcome{info.Digest, true}, true
		}
		if b.Shared != nil {
			if digest, ok := b.Shared.Find(key); ok {
				return outcome{digest, true}, true
			}
		}
	}
	return outcome{}, false
}

func (b *build) remember(result outcome, keys ...string) (outcome, error) {
	for _, key := range keys {
		if key == "" || result.digest == "" {
			continue
		}
		if err := b.images.Remember(key, result.digest); err != nil {
			return result, err
		}
		if b.Shared != nil {
			if err := b.Shared.Keep(key, result.digest); err != nil {
				return result, err
			}
		}
	}
	return result, nil
}
