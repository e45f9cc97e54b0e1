package supervisor

import (
	"errors"
	"fmt"

	"github.com/glassroom-sandbox/glassroom/internal/base/errclass"
	"github.com/glassroom-sandbox/glassroom/internal/isolation"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/supervisor/limits"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// whyNoMoreMemory returns nil if the user can raise the memory limit while the run lasts.
func (s *Sandbox) whyNoMoreMemory() error {
	if kind := s.policy.Isolation; s.config.Daemon || kind != policy.GVisor && kind != policy.Container {
		return errclass.Unsupported("the memory of a %s sandbox is fixed when it starts; pass --memory to a new run", kind)
	}
	return nil
}

func (s *Sandbox) raise(change control.Steering) error {
	next := s.current().Clone()
	time, memory := policy.Duration(max(change.Time, 0)), policy.Size(change.Memory)
	switch l := next.Limits; {
	case change.Time == 0 && change.Memory == 0:
		return errors.New("no limit is named")
	case change.Time > 0 && (l.Time == 0 || time < l.Time):
		return fmt.Errorf("the time limit is %v, counted from the start of the run, and can only be raised", l.Time)
	case change.Memory < 0:
		return errors.New("the memory limit of a live run can be raised but not lifted; give a size")
	case change.Memory > 0 && (l.Memory == 0 || memory < l.Memory):
		return fmt.Errorf("the memory limit is %v, and can only be raised", l.Memory)
	}
	if change.Memory > 0 {
		if err := s.raiseMemory(memory); err != nil {
			return err
		}
		next.Limits.Memory = memory
		s.recordSteering("limit", "memory "+memory.String(), change.Via)
	}
	if change.Time != 0 {
		next.Limits.Time = time
		s.recordSteering("limit", "time "+time.String(), change.Via)
	}
	s.steering.policy.Store(next)
	return s.run.Update(func(info *store.Info) {
		for i, limit := range info.Limits {
			if value, ok := map[string]fmt.Stringer{"time": next.Limits.Time, limits.Memory: next.Limits.Memory}[limit.Name]; ok {
				info.Limits[i].Value = value.String()
			}
		}
	})
}

// raiseMemory goes from the outside in, so that the sandbox's kernel never counts on more than the host gives.
func (s *Sandbox) raiseMemory(limit policy.Size) error {
	if err := s.whyNoMoreMemory(); err != nil {
		return err
	}
	if err := s.limits.group.Load().RaiseMemory(limit); err != nil {
		return err
	}
	if kernel, ok := s.wall.(isolation.MemoryRaiser); ok {
		return kernel.RaiseMemory(min(int64(limit), hostMemory()))
	}
	return nil
}
