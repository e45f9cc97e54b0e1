// Package build makes a template's image from the steps that E2B's clients send. It runs on the
// host: in a server, or in a pod of its own. Each RUN is a sandbox under the server's policy.
package build

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/internal/base/environ"
	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/front/builder"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/runner"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/templates"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/upstream"
	"github.com/glassroom-sandbox/glassroom/internal/image"
	"github.com/glassroom-sandbox/glassroom/internal/image/identity"
	"github.com/glassroom-sandbox/glassroom/internal/record/timeline"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

// Config is what a build needs besides its recipe. Its policy is the template's.
type Config struct {
	runner.Config
	// Owner is the key's id, Images the state folder that has its images, and Uploads the folder of its uploads.
	Owner, Images, Uploads string
	// Registries are those that a client may name its base in, besides the policy's.
	Registries []string
	// Repository, if set, has every key's below it. The image and its steps are pushed to the owner's.
	Repository string
	// Network is the real one unless a test replaces it.
	Network upstream.Network
	Log     templates.Log
	// Ran, if set, is given the id of each RUN's run when that has ended.
	Ran func(id string)
}

// NamePrefix, with Recipe.Build after it, is a built image's name in its key's store.
const NamePrefix = "glassroom.invalid/template/"

type build struct {
	Config
	recipe templates.Recipe
	images *image.Store
	steps  *builder.Steps
	// limit is the most that images may take.
	limit int64
	// step is the name of the one under way.
	step string

	// The state that steps change. An empty dir is the user's home.
	config    v1.Config
	user, dir string
}

// Image builds a recipe. An error is for its client only if it is a *templates.Failure.
func Image(ctx context.Context, config Config, recipe templates.Recipe) (templates.Image, error) {
	b := &build{Config: config, recipe: recipe, step: templates.BaseStep, user: identity.ServedUser}
	if recipe.From != nil {
		b.user, b.dir = cmp.Or(recipe.From.User, b.user), recipe.From.Dir
	}
	built, err := b.build(ctx)
	if err != nil && ctx.Err() == nil && !b.isHosts(err) {
		err = &templates.Failure{Step: b.step, Message: plain.Line(err.Error())}
	}
	return built, err
}

// hostError is a failure of the server's, whose text may have its details.
type hostError struct{ error }

func (e hostError) Unwrap() error { return e.error }

func (b *build) isHosts(err error) bool {
	_, marked := errors.AsType[hostError](err)
	_, ofStart := errors.AsType[*builder.StartError](err)
	return marked || ofStart || errors.Is(err, syscall.ENOSPC) || strings.Contains(err.Error(), b.Store.Dir())
}

func (b *build) build(ctx context.Context) (templates.Image, error) {
	if err := b.begin(ctx); err != nil {
		return templates.Image{}, hostError{err}
	}
	defer b.steps.Close()
	base, err := b.openBase(ctx)
	if err != nil {
		return templates.Image{}, err
	}
	defer base.Close()
	b.steps.Digest, b.config = base.Info.Digest, v1.Config{Env: base.Info.Config.Env, Labels: base.Info.Config.Labels}
	if _, err := b.steps.Write(ctx, "add the user and sudo", b.provision); err != nil {
		return templates.Image{}, err
	}
	b.steps.NoCache = b.recipe.Force
	for i, step := range b.recipe.Steps {
		if _, err := b.room(); err != nil {
			return templates.Image{}, err
		}
		b.step, b.steps.NoCache = strconv.Itoa(i+1), b.steps.NoCache || step.Force
		if err := b.take(ctx, step); err != nil {
			return templates.Image{}, err
		}
	}
	return b.finish(ctx)
}

func (b *build) begin(ctx context.Context) error {
	state, err := store.Open(b.Images)
	if err != nil {
		return err
	}
	b.images = image.NewStore(state)
	used, err := b.images.Usage()
	if err != nil {
		return err
	}
	b.limit = used + b.recipe.Room
	options := builder.Options{
		Name: NamePrefix + b.recipe.Build, Images: b.Images, Progress: b.report,
		Sandbox: glassroom.Config{Policy: b.Policy, PolicyFile: b.PolicyFile, StateDir: b.Store.Dir(), Environ: b.Environ, Owner: b.Owner},
	}
	if b.Repository != "" {
		options.Shared = registryCache{ctx, b}
	}
	b.steps, err = builder.Begin(ctx, options)
	return err
}

var errNoRoom = errors.New("the key has no room left for templates; delete some, or ask the operator for a larger --template-storage")

// room is how many bytes may yet be added.
func (b *build) room() (int64, error) {
	used, err := b.images.Usage()
	if err != nil {
		return 0, hostError{err}
	}
	if used >= b.limit {
		return 0, errNoRoom
	}
	return b.limit - used, nil
}

func (b *build) take(ctx context.Context, step templates.Step) error {
	place, started := fmt.Sprintf("[%s/%d]", b.step, len(b.recipe.Steps)), time.Now()
	b.Log.Printf(templates.Info, b.step, "%s %s %.500s", place, step.Type, plain.Line(describe(step)))
	cached, err := map[string]func(context.Context, []string, string) (bool, error){
		templates.Run: b.run, templates.Copy: b.copy, templates.Env: b.setEnv, templates.Workdir: b.setDir, templates.User: b.setUser,
	}[step.Type](ctx, step.Args, step.FilesHash)
	switch {
	case err != nil:
		return fmt.Errorf("step %s, %s %.200s: %w", b.step, step.Type, describe(step), err)
	case step.Type != templates.Run && step.Type != templates.Copy:
	case cached:
		b.Log.Printf(templates.Info, b.step, "%s CACHED", place)
	default:
		b.Log.Printf(templates.Info, b.step, "%s done in %s", place, timeline.Span(time.Since(started)))
	}
	return nil
}

func describe(step templates.Step) string {
	words := step.Args[:1]
	switch step.Type {
	case templates.Copy:
		words = step.Args[:2]
	case templates.Env: // a value may be a credential
		words = nil
		for i := 0; i < len(step.Args); i += 2 {
			words = append(words, step.Args[i])
		}
	}
	return strings.Join(strings.Fields(strings.Join(words, " ")), " ")
}

func (b *build) report(e builder.Event) {
	switch e.Kind {
	case builder.Output:
		b.Log.Printf(templates.Output, b.step, "%s", e.Text)
	case builder.Notice:
		b.Notice(fmt.Sprintf("build %s: %s", b.recipe.Build, e.Text))
	case builder.Ran:
		for _, blocked := range e.Result.Blocked {
			b.Log.Printf(templates.Warn, b.step, "blocked by the server's policy: %s", timeline.Describe(blocked))
		}
		if b.Ran != nil {
			b.Ran(e.Result.ID)
		}
	}
}

// finish unpacks the image, so that no create has to.
func (b *build) finish(ctx context.Context) (templates.Image, error) {
	b.config.User, b.config.WorkingDir = b.user, b.dir
	info, err := b.steps.Finish(ctx, b.config)
	if err != nil {
		return templates.Image{}, err
	}
	b.steps.Digest = info.Digest
	files, err := b.steps.Files(ctx)
	if err != nil {
		return templates.Image{}, err
	}
	defer files.Close()
	if _, err := b.room(); err != nil {
		return templates.Image{}, err
	}
	built := templates.Image{Name: info.Digest, Dir: b.dir, Size: info.Size}
	if built.User, err = accountName(files, b.user); err != nil || b.Repository == "" {
		return built, err
	}
	b.Log.Printf(templates.Info, templates.FinalizeStep, "pushing the image")
	built.Name, err = b.push(ctx, info.Digest, "build-"+strings.ReplaceAll(b.recipe.Build, ":", "-"))
	return built, err
}

// operator is whose logins and proxy are used for the images that the operator has named.
func (b *build) operator() image.Caller {
	return image.Caller{Env: b.Environ, Home: environ.Get(b.Environ, "HOME")}
}
