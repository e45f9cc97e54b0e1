// Package audittest collects events for tests. It runs on the host.
package audittest

import (
	"sync"

	"github.com/glassroom-sandbox/glassroom/audit"
)

// Sink keeps what it is given. The zero Sink is ready to use.
type Sink struct {
	mu     sync.Mutex
	events []audit.Event
}

// Record implements event.Sink.
func (s *Sink) Record(e audit.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.events = append(s.events, e)
}

// Of returns the events of one kind so far, oldest first.
func (s *Sink) Of(kind audit.Kind) (found []audit.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range s.events {
		if e.Kind == kind {
			found = append(found, e)
		}
	}
	return found
}
