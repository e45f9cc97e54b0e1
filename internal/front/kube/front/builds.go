package front

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/fleet"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/keys"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/templates"
	"github.com/glassroom-sandbox/glassroom/internal/front/kube/wire"
)

var errNoRepository = &templates.Failure{
	Message: "this cluster has no registry for templates; its operator can name one as builds.repository in settings.yaml",
}

// BuildImage has a pod build, and push. The pod has a record that stays in the phase starting,
// so it counts against the key's quota, and is cleaned up like any start if this front dies.
func (f *Front) BuildImage(
	ctx context.Context, key keys.Key, _ templates.Template, recipe templates.Recipe, log templates.Log,
) (templates.Image, error) {
	p, err := f.config()
	if err != nil {
		return templates.Image{}, err
	} else if p.Builds.Repository == "" {
		return templates.Image{}, errNoRepository
	}
	detached := context.WithoutCancel(ctx)
	about := fleet.About{V: fleet.Version, ID: fleet.NewID(), Owner: key.ID, Building: true}
	r, err := f.insert(detached, record{Phase: starting, Since: time.Now(), About: about, RunTicket: rand.Text()})
	if err != nil {
		return templates.Image{}, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer func() {
		cancel(nil)
		_, err := ignoreChanged(f.remove(detached, r, always))
		f.warn("ending a build", err)
	}()
	go f.sendHeartbeats(ctx, cancel, r, always, fleet.BuildTimeout)
	if err := f.checkTicket(ctx, key, r, runQuota, fleet.CheckRunning); err != nil {
		return templates.Image{}, err
	}
	ref, _, err := f.acquirePod(ctx, p, podNeeds{id: about.ID, template: p.base(), timeout: fleet.BuildTimeout})
	if err != nil {
		return templates.Image{}, err
	}
	defer f.deleteJob(detached, ref)
	var uploads []string
	for _, step := range recipe.Steps {
		if step.Type == templates.Copy {
			uploads = append(uploads, step.FilesHash)
		}
	}
	if err := f.volume.link(f.accounts.Of(key.ID).UploadsDir(), uploads, ref.ID, wire.UploadsFolder); err != nil {
		return templates.Image{}, err
	}
	order := wire.Build{Owner: key.ID, Recipe: recipe, Registries: p.Builds.Registries, Repository: p.Builds.Repository}
	return f.followBuild(ctx, ref, order, log)
}

// followBuild passes on the pod's log. The pod gives up its build when the stream closes.
func (f *Front) followBuild(ctx context.Context, ref podRef, order wire.Build, log templates.Log) (templates.Image, error) {
	stream, reply, err := f.connTo(ref).open(ctx, wire.Request{Op: wire.OpBuild, Build: &order})
	if err != nil {
		return templates.Image{}, err
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, func() { _ = stream.SetDeadline(time.Now()) })() // it never fails
	for err == nil && reply.Log != nil {
		log(*reply.Log)
		reply, err = wire.Read[wire.Reply](stream)
	}
	switch err = cmp.Or(context.Cause(ctx), err, reply.Err()); {
	case err != nil:
		return templates.Image{}, fmt.Errorf("the pod %s: %w", ref.Name, err)
	case reply.BuildFailure != nil:
		step, message := reply.BuildFailure.Step, plain.Line(reply.BuildFailure.Message)
		return templates.Image{}, &templates.Failure{Step: fmt.Sprintf("%.20s", step), Message: fmt.Sprintf("%.2000s", message)}
	case !strings.HasPrefix(reply.Image.Name, order.Repository+"/"+order.Owner+"@"):
		return templates.Image{}, errors.New("the pod named an image outside its key's repository")
	}
	return reply.Image, nil
}

// TidyImages removes nothing: the registry's own rules decide how long it keeps an image.
func (f *Front) TidyImages(context.Context, string, func(string) bool, bool) error { return nil }

func (f *Front) ImageBytes(string) (int64, error) { return 0, nil }
