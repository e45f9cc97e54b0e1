// Package limits enforces a policy's limits on a sandbox's host processes. It runs
// on the host. A cgroup enforces what it can, as hard limits; a watchdog that
// reads /proc enforces the rest, as soft ones.
package limits

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"sync/atomic"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/base/errclass"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// Spec is what to limit.
type Spec struct {
	// Run names the cgroup. It has only letters, digits and dashes.
	Run    string
	Limits policy.Limits
	// PIDs are the caller's children from which all the sandbox's processes
	// descend. Each is process 1 of a PID namespace.
	PIDs []int
	// OwnKernel says that the workload runs on a kernel whose threads are on the
	// host and whose file server enforces the disk limits.
	OwnKernel bool
	// Machine, if set, says that this kernel is a virtual machine's, which enforces
	// Limits.Memory and Limits.Processes. It is what the whole may take of the host's memory.
	Machine policy.Size
	// RuntimeDir is $XDG_RUNTIME_DIR, where systemd's user manager listens.
	// Empty means /run/user/UID.
	RuntimeDir string
	// Killed, if set, says that the sandbox can lose any process but those in PIDs. At a
	// limit the offender is then killed and reported, where otherwise the Breach is raised.
	Killed func(Kill)
}

// Breach is a limit that the sandbox has run into.
type Breach struct {
	Limit  string // a key of the policy's limits: Memory, or a Disk's Name
	Detail string
}

// Memory is the Limit of a Breach when memory has run out.
const Memory = "memory"

// Sample is what a sandbox uses.
type Sample struct {
	CPU    time.Duration // so far
	Memory int64         // bytes, without file caches
	// Processes are the host's. On gVisor they only approximate the workload's.
	Processes int
	// Read and Written are the bytes of disk traffic so far.
	Read, Written int64
	// Throttled counts the times that it was stopped to keep to a rate. A cgroup that limits I/O keeps no such count.
	Throttled int64
}

// Group is the processes of one sandbox. It is safe for concurrent use.
type Group struct {
	spec   Spec // with Machine as its memory limit, if both are set
	cgroup cgroup
	tree   *tree

	// stated is the policy's memory limit, and memory is what the host enforces for it. RaiseMemory changes them.
	stated, memory atomic.Int64

	ctx      context.Context // ends at Close
	cancel   func()
	watchers sync.WaitGroup
	breaches chan Breach
	// throttled counts the watchdog's stops.
	throttled atomic.Int64
	kills     kernelKills

	mu      sync.Mutex
	breach  *Breach
	frozen  bool // by Freeze
	stopped []process
	stops   int // reasons to keep them stopped
}

// Start puts the limits in force, before it returns. It is quickest, and has
// no process to miss, when the jails have not yet forked.
func Start(ctx context.Context, spec Spec) (*Group, error) {
	return start(ctx, spec, findHierarchies())
}

func start(ctx context.Context, spec Spec, mounts hierarchies) (*Group, error) {
	stated := spec.Limits.Memory
	if stated > 0 && spec.Machine > 0 {
		spec.Limits.Memory = spec.Machine
	}
	if !validRun(spec.Run) || len(spec.PIDs) == 0 {
		return nil, fmt.Errorf("limiting run %q: it needs a plain name and a process", spec.Run)
	}
	t, err := newTree(spec.PIDs)
	if err != nil {
		return nil, fmt.Errorf("limiting the sandbox: %w", err)
	}
	t.ownKernel = spec.OwnKernel
	g := &Group{spec: spec, tree: t, breaches: make(chan Breach, 1)}
	g.stated.Store(int64(stated))
	g.memory.Store(int64(spec.Limits.Memory))
	g.ctx, g.cancel = context.WithCancel(context.Background())
	g.cgroup = mounts.confine(ctx, spec, t)
	if err := g.watch(); err != nil {
		return nil, errors.Join(err, g.stop(), removeFolders(g.cgroup.folders, 0))
	}
	return g, nil
}

func (g *Group) watch() error {
	l := g.spec.Limits
	if l.Memory > 0 && g.cgroup.memory != "" {
		if err := g.listenForOOM(); err != nil {
			return fmt.Errorf("watching the sandbox's memory: %w", err)
		}
		if g.spec.Killed != nil {
			g.watchers.Go(g.watchSuspects)
		}
	} else if l.Memory > 0 {
		g.watchers.Go(g.watchMemory)
	}
	var cpu, io float64
	if !g.cgroup.cpu {
		cpu = l.CPUs
	}
	if !g.cgroup.io && l.IO > 0 {
		// A container's init may have closed itself to us by now; its commands have not.
		if _, _, err := readIO(g.spec.PIDs[0]); err != nil && !errors.Is(err, fs.ErrPermission) {
			return errclass.Unsupported("limits.io cannot be enforced here, with neither a cgroup for it nor I/O accounting (%w); "+
				"remove it from the policy", err)
		}
		io = float64(l.IO)
	}
	if cpu > 0 || io > 0 {
		g.watchers.Go(func() { g.throttle(cpu, io) })
	}
	return nil
}

// Breaches yields the first breach that should end the sandbox.
// After one of memory, some or all of the
// sandbox's processes have been killed; after one of disk, none has.
func (g *Group) Breaches() <-chan Breach { return g.breaches }

// Breached returns the first breach so far. Ask it when the workload or its
// wall has died, as the kernel's killing may be seen before its reason.
func (g *Group) Breached() (Breach, bool) {
	g.CountKills()
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.breach == nil {
		return Breach{}, false
	}
	return *g.breach, true
}

func (g *Group) raise(b Breach) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.breach == nil {
		g.breach = &b
		g.breaches <- b
	}
}

// OutOfMemory raises that breach. It is for a wall that enforces the limit itself.
func (g *Group) OutOfMemory() { g.raise(g.memoryBreach()) }

func (g *Group) memoryBreach() Breach { return MemoryBreach(policy.Size(g.stated.Load())) }

// MemoryBreach describes running into a memory limit.
func MemoryBreach(limit policy.Size) Breach {
	return Breach{Memory, fmt.Sprintf("out of memory (limits.memory is %v)", limit)}
}

// Sample measures the sandbox. It reads a few files for each process, unless the sandbox is at rest.
func (g *Group) Sample() Sample {
	// Asking often keeps a neighbour's kill from being taken for a vanished scope's.
	if g.cgroup.sliceKills != nil {
		g.CountKills()
	}
	s, r := g.tree.totals()
	s.Memory, s.Throttled = g.measure(r)
	s.Throttled += g.throttled.Load()
	return s
}

// Cgroups are the folders to give Sweep if this process dies.
func (g *Group) Cgroups() []string { return g.cgroup.folders }

// Close ends the watching and removes the cgroups. Call it once the sandbox's
// processes have been killed.
func (g *Group) Close() error {
	return errors.Join(g.stop(), removeFolders(g.cgroup.folders, 2*time.Second))
}

func (g *Group) stop() error {
	g.cancel()
	g.watchers.Wait()
	return g.Thaw()
}

// sleep waits, and reports whether the group is still open.
func (g *Group) sleep(d time.Duration) bool {
	select {
	case <-g.ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
