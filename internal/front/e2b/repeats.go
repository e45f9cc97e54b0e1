package e2b

import (
	"sync"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/fleet"
)

// repeats makes creates with one Idempotency-Key give one sandbox, while that lasts.
type repeats struct {
	mu   sync.Mutex
	made map[[2]string]*attempt // by key and Idempotency-Key
}

type attempt struct {
	done chan struct{}
	id   string // set before done closes; empty after a failure
}

func (r *repeats) once(f *fleet.Fleet, name [2]string, create func() (*fleet.Sandbox, error)) (*fleet.Sandbox, error) {
	if name[1] == "" {
		return create()
	}
	for {
		a, first := r.join(f, name)
		if first {
			defer close(a.done)
			sandbox, err := create()
			if err == nil {
				a.id = sandbox.Info().ID
			}
			return sandbox, err
		}
		<-a.done
		if sandbox := f.Find(a.id); sandbox != nil {
			return sandbox, nil
		}
	}
}

// join returns the attempt under a name, and whether the caller is to make it.
func (r *repeats) join(f *fleet.Fleet, name [2]string) (*attempt, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for name, a := range r.made {
		select {
		case <-a.done:
			if f.Find(a.id) == nil {
				delete(r.made, name)
			}
		default:
		}
	}
	if a := r.made[name]; a != nil {
		return a, false
	}
	if r.made == nil {
		r.made = map[[2]string]*attempt{}
	}
	r.made[name] = &attempt{done: make(chan struct{})}
	return r.made[name], true
}
