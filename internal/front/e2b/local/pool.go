package local

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/runner"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/templates"
	"github.com/glassroom-sandbox/glassroom/policy"
)

const (
	// refillDelay keeps a start from competing with the first command of the
	// sandbox that it replaces.
	refillDelay = 100 * time.Millisecond
	// idleLimit is how long a template other than base stays warm without a create.
	idleLimit = time.Hour
	// emptyFor is how long maintain leaves the pool empty after memory ran short.
	emptyFor = time.Minute
	// maxGroups bounds the templates that are kept warm at once.
	maxGroups = 8
)

// pool keeps runs that no client has reached. One that leaves never comes back.
type pool struct {
	backend *Backend
	mu      sync.Mutex
	closed  bool
	groups  map[string]*group // by Template.PoolID
}

// group is the warm runs of one template.
type group struct {
	template templates.Template
	policy   *policy.Policy
	runs     []*runner.Run
	filling  bool
	wanted   time.Time
	// failures counts the starts that failed in a row, and retry is when maintain may try again.
	failures int
	retry    time.Time
}

// startFirst starts a sandbox of the base template, to show that the policy works,
// and fills the pool behind it.
func (p *pool) startFirst(ctx context.Context) error {
	t, err := p.backend.templates.Get(templates.Base)
	if err != nil {
		return err
	}
	of, err := p.backend.Policy(t)
	if err != nil {
		return err
	}
	r, err := p.backend.startRun(ctx, t, of, runner.Origin{}, true)
	if err != nil {
		return err
	}
	if why := r.CheckSnapshot(); why != nil {
		p.backend.config.Notice("under this policy a restart of the server ends its sandboxes: " + why.Error())
	}
	r.WarmUp(ctx)
	p.mu.Lock()
	defer p.mu.Unlock()
	if g := p.group(t, of); g != nil {
		g.runs = append(g.runs, r)
		p.fill(g)
	} else {
		r.Kill(runner.ReasonUnused)
	}
	return nil
}

// group returns nil for a template that is not kept warm. The caller has locked mu.
func (p *pool) group(t templates.Template, of *policy.Policy) *group {
	for _, secret := range of.Secrets {
		if secret.TTL > 0 {
			return nil // it would run out in the pool
		}
	}
	g := p.groups[t.PoolID()]
	if p.closed || p.backend.config.Warm == 0 || g == nil && len(p.groups) >= maxGroups {
		return nil
	}
	if g == nil {
		g = &group{template: t, policy: of}
		p.groups[t.PoolID()] = g
	}
	g.wanted = time.Now()
	return g
}

// take returns a warm run, or nil, and has the template's group filled.
func (p *pool) take(t templates.Template, of *policy.Policy) (r *runner.Run) {
	p.mu.Lock()
	defer p.mu.Unlock()
	g := p.group(t, of)
	if g == nil {
		return nil
	}
	if g.runs = slices.DeleteFunc(g.runs, (*runner.Run).Ended); len(g.runs) > 0 {
		r = g.runs[0]
		g.runs = slices.Delete(g.runs, 0, 1)
	}
	p.fill(g)
	return r
}

// fill starts runs one at a time until the group is whole. After a failure it
// waits for maintain or the next create. The caller has locked mu.
func (p *pool) fill(g *group) {
	if g.filling || len(g.runs) >= p.backend.config.Warm {
		return
	}
	g.filling = true
	p.backend.work.Go(func() {
		time.Sleep(refillDelay)
		r, err := p.backend.startRun(p.backend.closing, g.template, g.policy, runner.Origin{}, false)
		if err == nil {
			r.WarmUp(p.backend.closing)
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		g.filling = false
		switch {
		case errors.Is(err, errShortOfMemory):
		case err != nil && p.backend.closing.Err() == nil:
			p.backend.warn("warming a sandbox of template "+g.template.Name, err)
			g.retry = time.Now().Add(time.Second << min(g.failures, 10))
			g.failures++
		case err != nil:
		case p.groups[g.template.PoolID()] != g:
			r.Kill(runner.ReasonUnused)
		default:
			g.runs, g.failures = append(g.runs, r), 0
			p.fill(g)
		}
	})
}

// maintain drops the groups of templates that were replaced, removed or long unused,
// and makes up for runs that died or failed to start.
func (p *pool) maintain() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for id, g := range p.groups {
		now, err := p.backend.templates.Get(g.template.Name)
		if err != nil || now.PoolID() != id || g.template.Name != templates.Base && time.Since(g.wanted) > idleLimit {
			p.drop(id)
		} else if time.Now().After(g.retry) {
			g.runs = slices.DeleteFunc(g.runs, (*runner.Run).Ended)
			p.fill(g)
		}
	}
}

func (p *pool) drop(id string) {
	for _, r := range p.groups[id].runs {
		r.Kill(runner.ReasonUnused)
	}
	delete(p.groups, id)
}

// empty returns when the warm runs are gone, and reports whether there were any. They come back when there is room.
func (p *pool) empty() bool {
	var runs []*runner.Run
	p.mu.Lock()
	for _, g := range p.groups {
		runs, g.runs, g.retry = append(runs, g.runs...), nil, time.Now().Add(emptyFor)
	}
	p.mu.Unlock()
	for _, r := range runs {
		r.End(runner.ReasonUnused)
	}
	return len(runs) > 0
}

func (p *pool) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	for id := range p.groups {
		p.drop(id)
	}
}

func (p *pool) size() (n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, g := range p.groups {
		for _, r := range g.runs {
			if !r.Ended() {
				n++
			}
		}
	}
	return n
}
