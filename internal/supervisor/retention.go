package supervisor

import "context"

// expireRuns enforces the user's retention beside the workload, until the run ends.
// It comes after the run has taken what it continues from.
func (s *Sandbox) expireRuns() error {
	ctx, cancel := context.WithCancel(s.alive)
	done := make(chan error, 1)
	go func() { done <- s.store.Expire(ctx) }()
	s.onClose(func() error {
		cancel()
		s.warn(<-done)
		return nil
	})
	return nil
}
