package container

import (
	"path"
	"slices"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/seccomp"

	"github.com/glassroom-sandbox/glassroom/internal/wire/filter"
	"github.com/glassroom-sandbox/glassroom/internal/wire/syscalls"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/overlay"
)

// followed matches the calls that must wait until the overlays are in step with the
// host. Calls that only ask about a file are many, so they wait only if there is a
// read-only folder.
func followed(shares []wall.Share) seccomp.SyscallRules {
	readOnly := slices.ContainsFunc(shares, func(share wall.Share) bool {
		var stat unix.Stat_t
		return share.Mode == wall.ReadOnly && unix.Stat(share.Source, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFDIR
	})
	writable := slices.ContainsFunc(shares, func(share wall.Share) bool { return share.Mode != wall.ReadOnly && !share.Private })
	rules := seccomp.NewSyscallRules()
	for name, paths := range syscalls.NamingCalls() {
		switch first := paths[0]; {
		case !readOnly && (!writable || first.Effect == syscalls.Asks):
		case first.Effect == syscalls.Asks && first.Flags != 0:
			// With this flag it is how C libraries spell fstat.
			rules.Merge(filter.Only(name, filter.Arg(first.Flags, seccomp.MaskedEqual(unix.AT_EMPTY_PATH, 0))))
		case name == "utimensat":
			// With no path it is futimens, which installers call for each file that they write.
			rules.Merge(filter.Only(name, filter.Arg(first.Name, seccomp.NotEqual(0))))
		default:
			rules.Merge(filter.Every(name))
		}
	}
	return rules
}

// follow brings the overlays in step with the host, and reports whether the call may
// go on. If not, it has been answered.
func (w *watcher) follow(c *call) (bool, error) {
	w.following.Lock()
	defer w.following.Unlock()
	number := uintptr(c.number)
	if number == unix.SYS_EXECVE || number == unix.SYS_EXECVEAT {
		return true, w.overlays.BeforeProgram()
	}
	paths := w.naming[number]
	for i := range paths {
		named := &paths[i]
		name, ok := w.path(c, named.PathArg)
		if !ok {
			continue
		}
		name = thread(c.thread).own(name)
		opens := named.Effect == syscalls.Opens
		refusal, instead, err := w.overlays.Before(overlay.Call{Path: name, Use: useOf(named, c), Follow: named.FollowsIn(&c.args), Opens: opens})
		if err != nil {
			return false, err
		}
		if instead != nil && opens && w.listener.openInstead(c, instead, c.args[named.Flags]) {
			w.report(w.identify(thread(c.thread)), wall.Observation{Action: wall.Read, Path: path.Clean(name), Known: true})
			return false, nil
		} else if refusal != 0 {
			w.fail(c, name, refusal)
			return false, nil
		}
	}
	return true, nil
}

func useOf(named *syscalls.Named, c *call) wall.Use {
	const fresh = unix.O_CREAT | unix.O_EXCL
	flags := c.args[named.Flags]
	switch named.Effect {
	case syscalls.Opens:
		if flags&fresh == fresh {
			return wall.UseCreate
		} else if flags&syscalls.WriteFlags != 0 {
			return wall.UseChange
		}
	case syscalls.Creates:
		return wall.UseCreate
	case syscalls.Changes:
		return wall.UseChange
	case syscalls.ChangesMode:
		return wall.UseChmod
	case syscalls.Removes:
		return wall.UseRemove
	case syscalls.Watches:
		return wall.UseWatch
	case syscalls.Asks:
		return wall.UseLook
	case syscalls.Enters:
	}
	return wall.UseRead
}
