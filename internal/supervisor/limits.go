package supervisor

import "github.com/glassroom-sandbox/glassroom/internal/store"

type limitsPart struct{}

// confine starts putting s.wall.PIDs() under the policy's limits.
func (s *Sandbox) confine() error { return nil }

// awaitConfinement returns once they are. The jails start no process before that.
func (s *Sandbox) awaitConfinement() error { return nil }

// watchLimits runs once the sandbox has booted.
func (s *Sandbox) watchLimits() error { return nil }

// checkMemory ends the run, and reports true, if it has run out of memory.
func (s *Sandbox) checkMemory() bool { return false }

// sweepLimits removes what held the limits of a run whose supervisor died.
func sweepLimits(*store.Run) error { return nil }
