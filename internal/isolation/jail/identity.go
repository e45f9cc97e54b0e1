package jail

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/errclass"
	"github.com/glassroom-sandbox/glassroom/internal/base/fault"
	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/helper"
)

// Identity is who a jail is on the host.
type Identity struct {
	UID, GID int
	// Spare says that root is the caller, and that these ids belong to nobody.
	// Root's own id would own every system file, with or without capabilities.
	Spare bool
	// Nested says that the host is a sandbox's own machine. The jail then has many
	// ids, from UID and GID up, starts as its root, and uses the machine's network.
	Nested bool

	mu    sync.Mutex
	views map[owner]*os.File // user namespaces for idmapped mounts
}

type owner struct{ uid, gid int }

// spareBase starts a range that neither shadow-utils nor systemd hands out.
const spareBase = 2_000_000_000

// NewIdentity chooses the identity for one sandbox's jails.
func NewIdentity() (*Identity, error) {
	if os.Geteuid() != 0 || fault.Off("spare-user") {
		return &Identity{UID: os.Geteuid(), GID: os.Getegid()}, nil
	}
	wanted := spareBase + os.Getpid()
	uid, uidErr := spareID("/proc/self/uid_map", wanted)
	gid, gidErr := spareID("/proc/self/gid_map", wanted)
	if err := errors.Join(uidErr, gidErr); err != nil {
		return nil, err
	}
	if uid == 0 || gid == 0 {
		// Root in name only: an ordinary user's namespace with a single id.
		return &Identity{}, nil
	}
	return &Identity{UID: uid, GID: gid, Spare: true, views: map[owner]*os.File{}}, nil
}

// A nested jail has NestedIDs users and groups. On its machine they start at
// NestedBase, so that its root is not the machine's.
const (
	NestedBase = 1 << 20
	NestedIDs  = 1 << 16
)

// NestedIdentity is the identity of a jail inside a machine.
func NestedIdentity() *Identity { return &Identity{UID: NestedBase, GID: NestedBase, Nested: true} }

// spareID returns wanted if our own user namespace has it, or else its highest id.
func spareID(mapFile string, wanted int) (int, error) {
	text, err := os.ReadFile(mapFile)
	if err != nil {
		return 0, errclass.Unsupported("this kernel has no user namespaces, which Glassroom needs: %w", err)
	}
	highest := 0
	for line := range strings.Lines(string(text)) {
		var first, outside, count int
		if _, err := fmt.Sscan(line, &first, &outside, &count); err != nil {
			return 0, fmt.Errorf("reading %s: %w", mapFile, err)
		}
		if count == 1 && first == 0 && outside == 0 && strings.Count(string(text), "\n") == 1 {
			return 0, errclass.Unsupported("the only user here is the host's root, which no sandbox may be; run Glassroom as an ordinary user")
		}
		if first <= wanted && wanted < first+count {
			return wanted, nil
		}
		highest = max(highest, first+count-1)
	}
	return highest, nil
}

// attributes maps one user and group of a new namespace to the identity.
func (id *Identity) attributes(uid, gid int) *syscall.SysProcAttr {
	size := 1
	if id.Nested {
		size = NestedIDs
	}
	return &syscall.SysProcAttr{
		Cloneflags:                 unix.CLONE_NEWUSER,
		UidMappings:                []syscall.SysProcIDMap{{ContainerID: uid, HostID: id.UID, Size: size}},
		GidMappings:                []syscall.SysProcIDMap{{ContainerID: gid, HostID: id.GID, Size: size}},
		GidMappingsEnableSetgroups: id.Spare || id.Nested,
	}
}

// view returns a user namespace through which files of one owner belong to the identity.
func (id *Identity) view(of owner, program helper.File) (*os.File, error) {
	id.mu.Lock()
	defer id.mu.Unlock()
	return id.viewLocked(of, program)
}

// prepareView makes the view of root's own files in the background. Nearly every sandbox that root starts needs it.
func (id *Identity) prepareView(program helper.File) {
	id.mu.Lock()
	go func() {
		defer id.mu.Unlock()
		_, _ = id.viewLocked(owner{}, program) // view tries again
	}()
}

func (id *Identity) viewLocked(of owner, program helper.File) (*os.File, error) {
	if view, ok := id.views[of]; ok {
		return view, nil
	}
	if of == (owner{}) {
		return id.rootView(program)
	}
	view, err := id.newView(of, program)
	if err == nil {
		id.views[of] = view
	}
	return view, err
}

// rootViews stay open, one for each spare identity, of which a process has one. A view is only a mapping
// of ids with no process in it, and making one costs a fork, which is slow in a large server.
var rootViews = struct {
	sync.Mutex
	of map[owner]*os.File
}{of: map[owner]*os.File{}}

func (id *Identity) rootView(program helper.File) (*os.File, error) {
	rootViews.Lock()
	defer rootViews.Unlock()
	spare := owner{id.UID, id.GID}
	if view, ok := rootViews.of[spare]; ok {
		return view, nil
	}
	view, err := id.newView(owner{}, program)
	if err == nil {
		rootViews.of[spare] = view
	}
	return view, err
}

func (id *Identity) newView(of owner, program helper.File) (*os.File, error) {
	// A namespace needs a process to be born in. A traced one stops at its exec
	// and never runs; its tracer is this thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	attr := id.attributes(of.uid, of.gid)
	attr.Ptrace, attr.Pdeathsig = true, syscall.SIGKILL
	start := func() (*os.Process, error) {
		process := &os.ProcAttr{Env: []string{}, Files: []*os.File{program.File}, Sys: attr}
		return os.StartProcess(rawfs.ProcPath(0), []string{string(helper.Probe)}, process)
	}
	holder, err := start()
	if errors.Is(err, unix.EPERM) {
		// We are being traced ourselves. It then runs and finds itself in no jail, but stays ours until waited for.
		attr.Ptrace = false
		holder, err = start()
	}
	if err != nil {
		return nil, explainStart(err, id, program)
	}
	view, err := os.Open(fmt.Sprintf("/proc/%d/ns/user", holder.Pid))
	_ = holder.Kill() // it may have ended already
	go func() {
		for state, err := holder.Wait(); err == nil && state.Sys().(syscall.WaitStatus).Stopped(); {
			state, err = holder.Wait()
		}
	}()
	return view, err
}

// Close releases what sharing folders needed. Mounts already made keep working.
func (id *Identity) Close() {
	id.mu.Lock()
	defer id.mu.Unlock()
	for of, view := range id.views {
		view.Close()
		delete(id.views, of)
	}
}
