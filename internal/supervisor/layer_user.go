package supervisor

import (
	"errors"

	"github.com/glassroom-sandbox/glassroom/internal/isolation"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/checkpoint"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// layerUser is the sandbox as its checkpoints see it.
type layerUser struct{ *Sandbox }

func (u layerUser) Pause(read func() error) error {
	return u.WhilePaused(func() error {
		if err := u.wall.(isolation.LayerUser).FlushLayers(); err != nil {
			return err
		}
		return read()
	})
}

func (u layerUser) Edit(edit func(evict func(checkpoint.Place, bool)) error) error {
	return u.Pause(func() error {
		return u.wall.(isolation.LayerUser).EditLayers(func(evict isolation.Evict) error {
			if evict == nil {
				return edit(nil)
			}
			targets := *u.checkpoints.targets.Load()
			return edit(func(p checkpoint.Place, isFolder bool) { evict(targets[p.Root], p.Path, isFolder) })
		})
	})
}

// LetsGo is false where the host cannot tell what is in use: a kernel overlay keeps the names of working folders, and a machine its handles.
func (u layerUser) LetsGo() bool { return u.policy.Isolation == policy.GVisor }

// WhilePaused calls work while no process of the sandbox runs. The run does not end meanwhile.
func (s *Sandbox) WhilePaused(work func() error) error {
	s.pausing.Lock()
	defer s.pausing.Unlock()
	if s.alive.Err() != nil {
		return s.ending()
	}
	if s.paused {
		return work()
	}
	// A container's own Unpause would also wake the jobs that the workload has stopped.
	stop, resume := s.wall.Pause, s.wall.Unpause
	if s.policy.Isolation == policy.Container {
		stop, resume = s.freeze, s.thaw
	}
	err := stop()
	if err == nil {
		err = work()
	}
	return errors.Join(err, resume())
}
