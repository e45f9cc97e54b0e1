package supervisor

import (
	"cmp"

	"github.com/glassroom-sandbox/glassroom/internal/base/errclass"
	"github.com/glassroom-sandbox/glassroom/internal/helper"
	"github.com/glassroom-sandbox/glassroom/policy"
)

func (s *Sandbox) cacheState() string { return cmp.Or(s.hooks.CacheState, s.store.Dir()) }

// checkBuild refuses a sandbox that would have to start a helper where the host's C library is not.
func (s *Sandbox) checkBuild() error {
	const fix = "this program is linked to the host's C library, so it cannot run %s; build it again with CGO_ENABLED=0"
	switch {
	case !helper.NeedsLibc():
	case s.policy.Isolation == policy.MicroVM:
		return errclass.Unsupported(fix, "a microVM")
	case s.policy.Isolation == policy.GVisor && s.policy.Image != policy.HostImage:
		return errclass.Unsupported(fix, "an image on gvisor")
	}
	return nil
}
