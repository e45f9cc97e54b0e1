package web

import (
	"sync"

	"github.com/glassroom-sandbox/glassroom/internal/store"
)

// perRun keeps a value for each of the runs last asked about, so that a poll reads only what is new.
type perRun[T any] struct {
	most int

	mu     sync.Mutex
	values map[string]*kept[T]
	asks   int64
}

type kept[T any] struct {
	value   T
	lastAsk int64
}

// of returns a run's value, which starts as the zero T.
func (p *perRun[T]) of(run *store.Run) *T {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.values == nil {
		p.values = map[string]*kept[T]{}
	}
	key := run.ID + run.Info().Started.String() // an id can come again after rm
	if p.values[key] == nil {
		if len(p.values) == p.most {
			p.dropOldest()
		}
		p.values[key] = &kept[T]{}
	}
	p.asks++
	p.values[key].lastAsk = p.asks
	return &p.values[key].value
}

func (p *perRun[T]) dropOldest() {
	oldest := ""
	for key, k := range p.values {
		if oldest == "" || k.lastAsk < p.values[oldest].lastAsk {
			oldest = key
		}
	}
	delete(p.values, oldest)
}
