package supervisor

import (
	"cmp"
	"sync"
	"sync/atomic"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/base/errclass"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/secrets"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// steeringPart is what the user has changed since the start. Changes come only through the
// run's socket, which lies in the state folder, where no sandbox and no server's client can reach.
type steeringPart struct {
	// mu is held for a whole change.
	mu sync.Mutex
	// policy is s.policy with the changes. It is replaced, and never edited.
	policy atomic.Pointer[policy.Policy]
	// secrets is the broker for that policy, once it differs.
	secrets atomic.Pointer[secrets.Broker]
	// env is what presets have added, for the commands that start later.
	env atomic.Pointer[[]string]
	// links are the names in the home that lead to those presets' files.
	links []string
}

func (s *Sandbox) openSteering() error {
	s.steering.policy.Store(s.policy)
	return nil
}

// current is the policy as the user has changed it.
func (s *Sandbox) current() *policy.Policy { return s.steering.policy.Load() }

// steer makes one change at a time. A run that ends waits for it, so that it is in the record.
func (s *Sandbox) steer(change func() error) error {
	s.steering.mu.Lock()
	defer s.steering.mu.Unlock()
	if s.alive.Err() != nil {
		return s.ending()
	}
	if end := s.closing.Load(); end != nil {
		return end
	}
	if s.config.Daemon {
		return errclass.Unsupported("run %s is a sandbox of `glassroom serve`, which takes its rights from the server's policy", s.run.ID)
	}
	return change()
}

// endSteering comes after the wall has gone.
func (s *Sandbox) endSteering() {
	s.steering.mu.Lock()
	defer s.steering.mu.Unlock()
	s.removePresetLinks()
}

func (s *Sandbox) recordSteering(op, target, via string) {
	s.events.Record(audit.Event{Kind: audit.Steer, Op: op, Target: target, Reason: "by the user, " + cmp.Or(via, "through the Go API")})
}
