package observe

import (
	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/wire/docker"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

// dockerSearch judges a client's failed search for a Docker engine, and reports whether the observation is one.
func (j *Judge) dockerSearch(e *audit.Event, o *wall.Observation) bool {
	if o.Action != wall.Connect && o.Action != wall.Look || j.Spec.Docker || !docker.IsUsualSocket(o.Path) {
		return false
	}
	if e.Kind, e.Protocol = audit.NetConnect, "unix"; o.Action == wall.Look {
		e.Kind, e.Protocol, e.Op = audit.FileRead, "", "stat"
	}
	block(e, "docker.engine", "the sandbox has no Docker engine")
	return true
}
