package wire

import (
	"errors"
	"fmt"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// CheckPolicy refuses the keys of a policy that a pod could not enforce.
func CheckPolicy(p *policy.Policy) error {
	var errs []error
	refuse := func(set bool, key, why string) {
		if set {
			errs = append(errs, p.Fault(key, why))
		}
	}
	refuse(p.Isolation != policy.GVisor, "isolation", "a pod needs gvisor; for a virtual machine around it, set the pod's runtimeClassName")
	refuse(p.Image != policy.HostImage, "image", "the sandbox sees its pod's image; name that in a template, or with --image")
	refuse(p.Workspace.Path != "", "workspace.path", "a pod has no project folder; put the project in the image")
	refuse(p.Home != "", "home", "a named home would end with its pod; remove it")
	refuse(p.Cache, "cache", "a cache would end with its pod; remove it")
	const noDocker = "Docker inside a sandbox is not supported on Kubernetes; remove it"
	refuse(p.Docker.Engine, "docker.engine", noDocker)
	for i, name := range p.Use {
		refuse(name == "docker" || strings.HasPrefix(name, "docker:"), fmt.Sprintf("use[%d]", i), noDocker)
	}
	refuse(len(p.Network.Publish) > 0, "network.publish", "nothing can reach a pod's loopback; remove it")
	for key, paths := range map[string][]string{"filesystem.read": p.Filesystem.Read, "filesystem.write": p.Filesystem.Write} {
		for i, path := range paths {
			refuse(subpath.Within(path, Home) || path == "/", fmt.Sprintf("%s[%d]", key, i),
				Home+" has the pod's keys, and relative paths start there; name another path of the pod")
		}
	}
	return errors.Join(errs...)
}

// ParsePolicy checks a policy file as far as can be done outside its pod, which
// applies the presets and finds the files.
func ParsePolicy(text []byte, name string) (*policy.Policy, error) {
	p, err := policy.Parse(text, policy.ParseOptions{Name: name, Dir: SetupDir})
	if err != nil {
		return nil, err
	}
	if err = CheckPolicy(p); err == nil && len(p.Use) == 0 {
		err = p.Validate()
	}
	return p, err
}
