package fleet

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/base/filelock"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/account"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/keys"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/templates"
	"github.com/glassroom-sandbox/glassroom/policy"
)

const (
	// BuildTimeout bounds a build, from when it has its turn.
	BuildTimeout = time.Hour
	// maxBuilding is how many builds of one key a server works on at once.
	maxBuilding = 4
	// What older SDKs ask for when their caller chose nothing. It is cut to fit the policy.
	usualCPUs, usualMemory = 2, 1 << 30
	leastMemory            = 128 << 20
)

// BuildRequest is what a client says of a build before its uploads. A size of zero is the policy's.
type BuildRequest struct {
	Name         string
	Tags         []string
	CPUs         int
	Memory, Disk int64
}

// RequestBuild notes a build that waits for StartBuild.
func (f *Fleet) RequestBuild(key keys.Key, req BuildRequest) (account.Template, *account.Build, error) {
	p, err := f.Policy(templates.Template{})
	if err == nil {
		err = req.check(p)
	}
	if err != nil {
		return account.Template{}, nil, err
	}
	size := templates.Template{CPUs: req.CPUs, Memory: req.Memory}
	return f.Account(key).AddBuild(account.ParseRef(req.Name), req.Tags, size, key.Quota.Templates)
}

func (r BuildRequest) check(p *policy.Policy) error {
	over := func(what string, most fmt.Stringer, key string) error {
		return refusal.New(http.StatusForbidden, "the server's policy gives a sandbox at most %s of %s (%s); ask for less", most, what, key)
	}
	switch limits := p.Limits; {
	case r.CPUs < 0 || r.Disk < 0 || r.Memory != 0 && r.Memory < leastMemory:
		return refusal.New(http.StatusBadRequest, "cpuCount is at least 1, memoryMB at least %d, and minFreeDiskMb at least 0", leastMemory>>20)
	case p.User != policy.UserRoot || p.Filesystem.Root != policy.RootEphemeral:
		return refusal.New(http.StatusForbidden, "a build needs root in a writable root, which the server's policy does not give "+
			"(user, filesystem.root); its operator can add a template with `glassroom template create`")
	case limits.CPUs > 0 && float64(r.CPUs) > limits.CPUs && r.CPUs > usualCPUs:
		return refusal.New(http.StatusForbidden, "the server's policy gives a sandbox at most %g CPUs (limits.cpus); ask for fewer", limits.CPUs)
	case limits.Memory > 0 && r.Memory > int64(limits.Memory) && r.Memory != usualMemory:
		return over("memory", limits.Memory, "limits.memory")
	case limits.Disk > 0 && r.Disk > int64(limits.Disk):
		return over("disk", limits.Disk, "limits.disk")
	}
	return nil
}

// Order is the rest of a build. FromTemplate, if set, takes the place of the recipe's image.
type Order struct {
	Recipe       templates.Recipe
	FromTemplate string
	Start, Ready string
}

// vendorImages are what E2B's own templates are made from. They stand in for the host's system folders, which are no image.
var vendorImages = map[string]string{
	templates.Base: "e2bdev/base", templates.Interpreter: "e2bdev/code-interpreter", templates.Desktop: "e2bdev/desktop",
}

// resolveBase fills in what a build takes over from the template that it starts from.
func (f *Fleet) resolveBase(key keys.Key, order *Order, t *templates.Template) error {
	t.Start, t.Ready = order.Start, order.Ready
	if order.FromTemplate == "" {
		return nil
	}
	b, err := f.findTemplate(key, order.FromTemplate)
	if err != nil {
		return err
	}
	from := b.Template
	p, err := f.Policy(from)
	if err != nil {
		return err
	}
	if t.Policy = from.Policy; t.Start == "" && t.Ready == "" {
		t.Start, t.Ready = from.Start, from.Ready
		t.StartUser, t.StartDir = cmp.Or(from.StartUser, templates.DefaultUser), from.StartDir
	}
	if from.Image = cmp.Or(from.Image, p.Image); from.Image != policy.HostImage {
		order.Recipe.From = &templates.Template{Name: from.Name, Owner: from.Owner, Image: from.Image, User: from.User, Dir: from.Dir}
	} else if order.Recipe.Image = vendorImages[from.Name]; order.Recipe.Image == "" {
		return refusal.New(http.StatusBadRequest, "template %s is the host's system folders, and has no image to build on; use fromImage", from.Name)
	}
	return nil
}

// StartBuild builds in the background.
func (f *Fleet) StartBuild(key keys.Key, template, id string, order Order) error {
	a := f.Account(key)
	b, err := a.FindBuild(template, id)
	if err != nil {
		return err
	}
	if err := cmp.Or(templates.CheckSteps(order.Recipe.Steps), f.resolveBase(key, &order, &b.Template)); err != nil {
		return err
	}
	for i, step := range order.Recipe.Steps {
		if step.Type == templates.Copy && !a.UseUpload(step.FilesHash) {
			return refusal.New(http.StatusBadRequest, "the files of step %d have not been uploaded", i+1)
		}
	}
	errStarted := refusal.New(http.StatusBadRequest, "build %s has been started already; request another", b.ID)
	log, err := a.OpenLog(b.ID)
	if errors.Is(err, filelock.ErrBusy) {
		return errStarted
	} else if err != nil {
		return err
	}
	err = a.ChangeBuild(template, id, func(stored *account.Build) error {
		if stored.Status != account.Waiting {
			return errStarted
		}
		stored.Status = account.Building
		return nil
	})
	j := &job{Fleet: f, key: key, build: *b, log: log.Add}
	if err == nil && !f.background(func() { defer log.Close(); j.run(order.Recipe) }) {
		err = ErrShuttingDown
	}
	if err != nil {
		log.Close()
	}
	return err
}

// job is the work on one build, whose log is open.
type job struct {
	*Fleet
	key   keys.Key
	build account.Build
	log   templates.Log
}

func (j *job) run(recipe templates.Recipe) {
	ctx, cancel := j.watch()
	defer cancel()
	started, a := time.Now(), j.Account(j.key)
	err := j.inTurn(ctx, func(ctx context.Context) error { return j.make(ctx, recipe) })
	if err == nil {
		j.log.Printf(templates.Info, "", "template %s is built, in %s", j.build.Template.Name, time.Since(started).Round(time.Millisecond))
		err = a.FinishBuild(j.build)
	}
	if err != nil {
		failure := j.explain(cmp.Or(context.Cause(ctx), err))
		j.log.Printf(templates.Error, failure.Step, "%s", failure.Message)
		_ = a.FailBuild(j.build.Template.ID, j.build.ID, failure) // it has been deleted, or will be found abandoned
	}
	j.tidyLater(j.key.ID)
}

var (
	errDeleted     = &templates.Failure{Message: "the template was deleted, or its key revoked"}
	errInterrupted = &templates.Failure{Message: account.Interrupted}
	errTooSlow     = &templates.Failure{Message: "the build took over an hour; build again, and the finished steps come from the cache"}
)

// watch returns a context that ends when the server stops, or when the build is deleted at any front.
func (j *job) watch() (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(context.Background())
	go func() {
		for tick := time.Tick(time.Second); ctx.Err() == nil; {
			select {
			case <-j.closing.Done():
				cancel(errInterrupted)
			case <-tick:
				if _, err := j.Account(j.key).FindBuild(j.build.Template.ID, j.build.ID); refusal.Is(err, http.StatusNotFound) {
					cancel(errDeleted)
				}
			}
		}
	}()
	return ctx, func() { cancel(nil) }
}

// inTurn waits until the key has few enough other builds.
func (j *job) inTurn(ctx context.Context, work func(context.Context) error) error {
	stored, _ := j.turns.LoadOrStore(j.key.ID, make(chan struct{}, maxBuilding))
	turns := stored.(chan struct{})
	if len(turns) == cap(turns) {
		j.log.Printf(templates.Info, "", "waiting for one of the key's %d other builds to end", maxBuilding)
	}
	select {
	case turns <- struct{}{}:
		defer func() { <-turns }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, BuildTimeout, errTooSlow)
	defer cancel()
	if err := work(ctx); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}

func (j *job) make(ctx context.Context, recipe templates.Recipe) (err error) {
	t := &j.build.Template
	recipe.Build = buildName(&j.build)
	if recipe.Room, err = j.roomToBuild(ctx, j.key); err != nil {
		return err
	}
	var image templates.Image
	err = j.whenThereIsRoom(ctx, func() (err error) {
		image, err = j.BuildImage(ctx, j.key, templates.Template{Name: t.Name, Policy: t.Policy}, recipe, j.log)
		return err
	})
	if err != nil {
		return err
	}
	t.Image, t.User, t.Dir, j.build.ImageSize = image.Name, image.User, image.Dir, image.Size
	if t.StartUser == "" {
		t.StartUser, t.StartDir = t.User, t.Dir
	}
	if t.Start == "" && t.Ready == "" {
		return nil
	}
	return j.startAndSave(ctx)
}

// buildName is that of Recipe.Build and Snapshot.Build.
func buildName(b *account.Build) string { return b.Template.ID + ":" + b.ID }

// whenThereIsRoom repeats what needs a place among the running sandboxes.
func (j *job) whenThereIsRoom(ctx context.Context, attempt func() error) error {
	for told := false; ; told = true {
		err := attempt()
		if !IsLackOfRoom(err) {
			return err
		}
		if !told {
			j.log.Printf(templates.Warn, "", "waiting, as a build counts as a running sandbox: %v", err)
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(time.Second):
		}
	}
}

// explain keeps an error that may have details of the host from the client.
func (j *job) explain(err error) *templates.Failure {
	if failure, ok := errors.AsType[*templates.Failure](err); ok {
		return failure
	}
	if refused, ok := errors.AsType[*refusal.Error](err); ok {
		return &templates.Failure{Message: refused.Message}
	}
	mark := rand.Text()[:8]
	j.notice(fmt.Sprintf("%s: building template %s: %v", mark, j.build.Template.Name, err))
	return &templates.Failure{Message: "the server failed; its log has the cause under " + mark}
}
