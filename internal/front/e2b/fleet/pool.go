package fleet

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/templates"
	"github.com/glassroom-sandbox/glassroom/policy"
)

const (
	// refillDelay keeps a start from competing with the first command of the
	// sandbox that it replaces.
	refillDelay = 100 * time.Millisecond
	// shelfLife is how long a template other than base stays warm without a create.
	shelfLife = time.Hour
	// warmRecipes bounds the templates that are kept warm at once.
	warmRecipes = 8
)

// pool holds runs that no client has reached. One that leaves never comes back.
type pool struct {
	mu     sync.Mutex
	closed bool
	stocks map[string]*stock // by Template.Recipe
}

type stock struct {
	template templates.Template
	policy   *policy.Policy
	runs     []*Run
	filling  bool
	wanted   time.Time
	// failures counts the starts that failed in a row, and retry is when tend may try again.
	failures int
	retry    time.Time
}

// Prime starts a sandbox of the base template, to show that the policy works,
// and fills the pool behind it.
func (f *Fleet) Prime(ctx context.Context) error {
	t, err := f.templates.Get(templates.Base)
	if err != nil {
		return err
	}
	p, err := t.Under(f.config.Policy)
	if err != nil {
		return err
	}
	r, err := f.start(ctx, t, p, saved{}, nil)
	if err != nil {
		return err
	}
	if why := r.Savable(); why != nil && f.solo == nil {
		f.config.Notice("under this policy a restart of the server ends its sandboxes: " + why.Error())
	}
	r.warmUp(ctx, p)
	f.pool.mu.Lock()
	defer f.pool.mu.Unlock()
	if s := f.pool.stock(f, t, p); s != nil {
		s.runs = append(s.runs, r)
		f.pool.fill(f, s)
	} else {
		r.Kill(unused)
	}
	return nil
}

const unused = "it was never used"

// stock returns nil for a template that is not kept warm. The caller holds mu.
func (p *pool) stock(f *Fleet, t templates.Template, of *policy.Policy) *stock {
	for _, secret := range of.Secrets {
		if secret.TTL > 0 {
			return nil // it would run out in the pool
		}
	}
	s := p.stocks[t.Recipe()]
	if p.closed || f.config.Warm == 0 || s == nil && len(p.stocks) >= warmRecipes {
		return nil
	}
	if s == nil {
		if p.stocks == nil {
			p.stocks = map[string]*stock{}
		}
		s = &stock{template: t, policy: of}
		p.stocks[t.Recipe()] = s
	}
	s.wanted = time.Now()
	return s
}

// take returns a warm run, or nil, and has the template's stock filled.
func (p *pool) take(f *Fleet, t templates.Template, of *policy.Policy) (r *Run) {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.stock(f, t, of)
	if s == nil {
		return nil
	}
	if s.runs = slices.DeleteFunc(s.runs, (*Run).Ended); len(s.runs) > 0 {
		r = s.runs[0]
		s.runs = slices.Delete(s.runs, 0, 1)
	}
	p.fill(f, s)
	return r
}

// fill starts runs one at a time until the stock is whole. After a failure it
// waits for tend or the next create. The caller holds mu.
func (p *pool) fill(f *Fleet, s *stock) {
	if s.filling || f.solo != nil || len(s.runs) >= f.config.Warm {
		return
	}
	s.filling = true
	f.work.Go(func() {
		time.Sleep(refillDelay)
		r, err := f.start(f.closing, s.template, s.policy, saved{}, nil)
		if err == nil {
			r.warmUp(f.closing, s.policy)
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		s.filling = false
		switch {
		case err != nil && f.closing.Err() == nil:
			f.warn("warming a sandbox of template "+s.template.Name, err)
			s.retry = time.Now().Add(time.Second << min(s.failures, 10))
			s.failures++
		case err != nil:
		case p.stocks[s.template.Recipe()] != s:
			r.Kill(unused)
		default:
			s.runs, s.failures = append(s.runs, r), 0
			p.fill(f, s)
		}
	})
}

// tend drops the stocks of templates that were replaced, removed or long unused,
// and makes up for runs that died or failed to start.
func (p *pool) tend(f *Fleet) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for recipe, s := range p.stocks {
		now, err := f.templates.Get(s.template.Name)
		if err != nil || now.Recipe() != recipe || s.template.Name != templates.Base && time.Since(s.wanted) > shelfLife {
			p.drop(recipe)
		} else if time.Now().After(s.retry) {
			s.runs = slices.DeleteFunc(s.runs, (*Run).Ended)
			p.fill(f, s)
		}
	}
}

func (p *pool) drop(recipe string) {
	for _, r := range p.stocks[recipe].runs {
		r.Kill(unused)
	}
	delete(p.stocks, recipe)
}

func (p *pool) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	for recipe := range p.stocks {
		p.drop(recipe)
	}
}

func (p *pool) size() (n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range p.stocks {
		for _, r := range s.runs {
			if !r.Ended() {
				n++
			}
		}
	}
	return n
}
