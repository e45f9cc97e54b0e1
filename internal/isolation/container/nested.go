package container

import (
	"os"

	"gvisor.dev/gvisor/pkg/seccomp"

	"github.com/glassroom-sandbox/glassroom/internal/base/fsmount"
	"github.com/glassroom-sandbox/glassroom/internal/helper"
	"github.com/glassroom-sandbox/glassroom/internal/isolation"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/jail"
	"github.com/glassroom-sandbox/glassroom/internal/wire/filter"
	"github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"
	"github.com/glassroom-sandbox/glassroom/internal/wire/setup"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/hide"
)

// Nested is a container inside a sandbox's own machine. The machine's process 1
// stands where the supervisor would, and the host has already hidden what must
// be hidden, so shares are plain mounts. It may have many users.
type Nested struct {
	*jail.Group
	watcher *watcher
}

// PlanNest runs on the host.
func PlanNest(spec *wall.Spec, mounts []setup.NestedMount) (*setup.Nest, error) {
	program, err := filter.Compile(seccomp.UserNotify, filterRules(spec, true)...)
	nest := &setup.Nest{Spec: *spec, Filter: program, Mounts: mounts}
	nest.Spec.Root, nest.Spec.Spill, nest.Spec.Shares = rootfs.Plan{Home: spec.Root.Home}, "", nil
	nest.Spec.Hiding = hide.Rules{}
	for _, granted := range spec.Shares {
		nest.Spec.Shares = append(nest.Spec.Shares, wall.Share{Target: granted.Target, Mode: granted.Mode})
	}
	return nest, err
}

// LaunchNested starts the jail, which sees the mounts that the machine has by then.
func LaunchNested() (*Nested, error) {
	g, err := jail.StartGroup(jail.NestedIdentity(), isolation.Options{}, helper.Nested)
	return &Nested{Group: g}, err
}

// Boot builds the container and starts its guest init on control, which it takes over.
func (n *Nested) Boot(nest *setup.Nest, control *os.File, observe func(wall.Observation)) error {
	p := n.Jails[0]
	s := setup.Nested{Nest: *nest, Control: p.Parcel.Add(control)}
	for _, mount := range nest.Mounts {
		tree, err := fsmount.Clone(mount.Source)
		if err != nil {
			return err
		}
		s.Trees = append(s.Trees, p.Parcel.Add(os.NewFile(uintptr(tree), mount.Target)))
	}
	if err := jail.Configure(p, &s); err != nil {
		return err
	}
	_, fds, err := p.Recv()
	if err != nil || len(fds) != 1 {
		return p.Cause()
	}
	n.watcher, err = startWatcher(n.Group, &nest.Spec, nil, fds[0], -1, observe)
	n.Watch(p)
	return err
}

// Destroy returns when no process is left and all observations are delivered.
func (n *Nested) Destroy() {
	n.Stop()
	n.watcher.stop()
}
