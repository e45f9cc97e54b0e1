package supervisor

import (
	"github.com/glassroom-sandbox/glassroom/internal/gateway"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/supervisor/limits"
)

// Assign notes which key of a server the run belongs to, and as which sandbox.
func (s *Sandbox) Assign(owner, sandbox string) error {
	return s.run.Update(func(info *store.Info) { info.Owner, info.Sandbox = owner, sandbox })
}

// Narrow limits the network further than the policy does. It drops open connections.
func (s *Sandbox) Narrow(n gateway.Narrowing) {
	if s.gateway != nil {
		s.gateway.Narrow(n)
	}
}

// Sample measures the sandbox from the host.
func (s *Sandbox) Sample() limits.Sample { return s.limits.group.Load().Sample() }

// Savable says why Snapshot would be unsupported, if it would.
func (s *Sandbox) Savable() error { return s.unsavable() }

// Ended reports whether the run has ended, though it may not be gone yet.
func (s *Sandbox) Ended() bool { return s.alive.Err() != nil }

// Ending is closed once the run has Ended.
func (s *Sandbox) Ending() <-chan struct{} { return s.alive.Done() }

// Cause is the Result's status and reason, as soon as the run has Ended.
func (s *Sandbox) Cause() (status int, reason string) {
	end := s.ending()
	return end.Status, end.Reason
}
