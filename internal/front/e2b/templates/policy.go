package templates

import (
	"cmp"
	"errors"
	"net/http"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/authoring/policydiff"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/kinds"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// SetDefaults gives a server's policy E2B's defaults, where neither its file nor its level has chosen.
func SetDefaults(p *policy.Policy) {
	if !p.IsInFile("filesystem.root") {
		p.Filesystem.Root = policy.RootEphemeral
	}
	if !p.IsInFile("user") {
		p.User = policy.UserRoot
	}
	if !p.IsInFile("limits.time") && p.Limits.Time == policy.Default(policy.Standard).Limits.Time {
		p.Limits.Time = policy.Duration(24 * time.Hour)
	}
}

// Check refuses the keys of a policy that a server could not enforce.
func Check(p *policy.Policy) error {
	var errs []error
	refuse := func(set bool, key, why string) {
		if set {
			errs = append(errs, p.Fault(key, why))
		}
	}
	refuse(!kinds.OwnKernel(p.Isolation), "isolation", "a server needs gvisor or microvm, for users and a writable root")
	refuse(p.Home != "", "home", "a named home would be shared by every key's sandboxes; remove it, and pause them to keep their files")
	refuse(p.Cache, "cache", "a cache would let one key's sandbox attack the next; remove it, and put what they need in a template")
	refuse(len(p.Network.Publish) > 0, "network.publish", "a server routes to every port itself; remove it")
	refuse(p.Guard.ScrubOutput, "guard.scrub_output", "a server cannot scrub its sandboxes' output; set it to false")
	return errors.Join(errs...)
}

// PolicyWithin returns the policy of the template's sandboxes on a server, and refuses
// a template that allows more than the server does.
func (t Template) PolicyWithin(ceiling *policy.Policy) (*policy.Policy, error) {
	p := cmp.Or(t.Policy, ceiling).Clone()
	if t.Policy != nil {
		p.Image = ceiling.Image
		changes, err := policydiff.Compare(ceiling, p)
		if err != nil {
			return nil, err
		}
		if len(changes) > 0 && changes[0].Effect == policydiff.Widens {
			// The detail may have a host's path, so the client gets only the key.
			return nil, refusal.New(http.StatusForbidden,
				"template %s allows more than the server's policy, in %s; its operator can compare them with `glassroom policy diff`",
				t.Name, changes[0].Key)
		}
	}
	p.Image = cmp.Or(t.Image, p.Image)
	if t.CPUs > 0 {
		p.Limits.CPUs = min(float64(t.CPUs), cmp.Or(p.Limits.CPUs, float64(t.CPUs)))
	}
	if t.Memory > 0 {
		p.Limits.Memory = min(policy.Size(t.Memory), cmp.Or(p.Limits.Memory, policy.Size(t.Memory)))
	}
	return p, nil
}
