package container

import (
	"math"
	"os"

	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/guest"
	"github.com/glassroom-sandbox/glassroom/internal/isolation"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/jail"
	"github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/hide"
)

const (
	nestedRole = "glassroom-nested"
	ownExe     = "/proc/self/exe"
)

// SystemFolders must exist in the root of a nested container, as must the places of its other mounts.
var SystemFolders = []string{"/proc", "/dev", cpuFolder}

// Nested is a container inside a sandbox's own machine. The machine's process 1
// stands where the supervisor would, and the host has already hidden what must
// be hidden, so shares are plain mounts. It may have many users.
type Nested struct {
	*jail.Process
	Alarm   *jail.Alarm
	watcher *watcher
}

// Nest is what the host tells a machine about its container.
type Nest struct {
	// Spec names nothing of the host: of its Root only Home is set, and of its
	// Shares only Target and Mode.
	Spec   wall.Spec
	Filter []unix.SockFilter
	// Mounts begin with the root.
	Mounts []NestedMount
}

// NestedMount is a folder or file of the machine, and its place.
type NestedMount struct {
	Source, Target   string
	ReadOnly, NoExec bool
}

// PlanNest runs on the host.
func PlanNest(spec *wall.Spec, mounts []NestedMount) (*Nest, error) {
	filter, err := compileFilter(filterRules(spec, true))
	nest := &Nest{Spec: *spec, Filter: filter, Mounts: mounts}
	nest.Spec.Root, nest.Spec.Spill, nest.Spec.Shares = rootfs.Plan{Home: spec.Root.Home}, "", nil
	nest.Spec.Hiding = hide.Rules{}
	for _, granted := range spec.Shares {
		nest.Spec.Shares = append(nest.Spec.Shares, wall.Share{Target: granted.Target, Mode: granted.Mode})
	}
	return nest, err
}

// LaunchNested starts the jail, which sees the mounts that the machine has by then.
func LaunchNested() (*Nested, error) {
	process, err := jail.Start(nestedRole, jail.NestedIdentity(), isolation.Labels{})
	return &Nested{Process: process, Alarm: jail.NewAlarm()}, err
}

type nestedSettings struct {
	Nest
	// Trees are the sources of Mounts.
	Trees   []jail.FD
	Control jail.FD
}

// Boot builds the container and starts its guest init on control, which it takes over.
func (n *Nested) Boot(nest *Nest, control *os.File, observe func(wall.Observation)) error {
	var parcel jail.Parcel
	defer parcel.Close()
	s := nestedSettings{Nest: *nest, Control: parcel.Add(control)}
	for _, mount := range nest.Mounts {
		tree, err := jail.Clone(mount.Source)
		if err != nil {
			return err
		}
		s.Trees = append(s.Trees, parcel.Add(os.NewFile(uintptr(tree), mount.Target)))
	}
	if err := jail.Send(n.Process, &s, &parcel); err != nil {
		return err
	}
	_, fds, err := n.Hear()
	if err != nil || len(fds) != 1 {
		return n.Cause()
	}
	n.watcher, err = startWatcher(n.Process, &nest.Spec, nil, fds[0], -1, observe, n.Alarm)
	n.Alarm.Watch(n.Process)
	return err
}

// Destroy returns when no process is left and all observations are delivered.
func (n *Nested) Destroy() {
	n.Process.Destroy()
	n.watcher.stop()
}

func init() { jail.Play(nestedRole, insideMachine) }

func insideMachine(cell *jail.Cell) error {
	s, err := jail.Receive[nestedSettings](cell)
	if err != nil {
		return err
	}
	spec := &s.Spec
	common := &settings{NoExecScratch: spec.NoExecScratch, Commands: spec.Commands, Limits: spec.Limits, CPUs: jail.Source{Path: cpuFolder}}
	for _, granted := range spec.Shares {
		common.Shares = append(common.Shares, jail.Share{Share: granted})
	}
	if err := s.buildRoot(cell, common); err != nil {
		return err
	}
	// The host holds the quota, and says so with ENOSPC.
	if err := setLimits(spec.Limits.Processes, math.MaxInt64); err != nil {
		return err
	}
	// These two come while it has capabilities, since sudo must be able to regain some.
	if err := restrictPaths(s.pathRights(common)); err != nil {
		return err
	}
	listener, err := installFilter(s.Filter)
	if err != nil {
		return err
	}
	if err := cell.Tell(0, listener); err != nil {
		return err
	}
	unix.Close(listener)
	if err := s.settle(cell); err != nil {
		return err
	}
	cell.Close()
	guest.Main(cell.FD(s.Control))
	return nil
}

func (s *nestedSettings) buildRoot(cell *jail.Cell, common *settings) error {
	if !s.Spec.AsRoot {
		// What is made here is the user's, as in any container. Neither call can fail.
		_, _ = unix.Setfsgid(rootfs.GID), unix.Setfsuid(rootfs.UID)
	}
	var home string
	if s.Spec.ScratchHome {
		home = s.Spec.Root.Home
	}
	placements, err := systemMounts(cell, common, home)
	if err != nil {
		return err
	}
	var trees []jail.Placement
	for i, mount := range s.Mounts {
		attributes := uint64(unix.MOUNT_ATTR_NOSUID)
		if mount.ReadOnly {
			attributes |= jail.ReadOnly
		}
		if mount.NoExec {
			attributes |= jail.NoExec
		}
		tree, err := cell.Open(jail.Source{Path: mount.Target, Tree: s.Trees[i]}, attributes)
		if err != nil {
			return err
		}
		trees = append(trees, jail.Placement{Mount: tree, Target: mount.Target})
	}
	if err := jail.Pivot(trees[0].Mount); err != nil {
		return err
	}
	if err := jail.Place(append(placements, trees[1:]...)); err != nil {
		return err
	}
	return finishSystemMounts()
}

func (s *nestedSettings) pathRights(common *settings) map[string]uint64 {
	rights := pathRights(common)
	if s.Spec.Ephemeral {
		rights["/"] |= makeRights | writeRights
	}
	if s.Spec.ScratchHome {
		rights[s.Spec.Root.Home] |= makeRights | writeRights
	}
	if s.Spec.Daemon {
		rights[ownExe] = ll.AccessFSReadFile | ll.AccessFSExecute
	}
	return rights
}

// settle leaves the jail with the rights of its workload.
func (s *nestedSettings) settle(cell *jail.Cell) error {
	if !s.Spec.AsRoot {
		return cell.StepDown()
	}
	if err := cell.Bequeath(wall.RootCapabilities...); err != nil || s.Spec.Daemon {
		return err
	}
	return cell.GainNothing()
}
