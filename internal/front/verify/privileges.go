package verify

import (
	"errors"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/guest/prober"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/kinds"
	"github.com/glassroom-sandbox/glassroom/internal/wire/syscalls"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// alone takes a step in a process of its own, which may be the worse for it.
func alone(s step) step { return step{Op: prober.Alone, Steps: []step{s}} }

func doing(s step) func(*room) (sighting, error) {
	return func(r *room) (sighting, error) { return r.succeeds(s) }
}

// unlessRoot is for what root of the sandbox's own kernel may do to that kernel.
func (d *deriver) unlessRoot(p probe) probe {
	p.absent, p.trials = "the policy says `user: root`", when(d.policy.User != policy.UserRoot, p.trials...)
	return p
}

func (d *deriver) privilegeProbes() []probe {
	// Root of the sandbox's own kernel has some, but none of these.
	forbidden := int64(1<<unix.CAP_SYS_ADMIN | 1<<unix.CAP_SYS_PTRACE | 1<<unix.CAP_SYS_MODULE | 1<<unix.CAP_SYS_RAWIO |
		1<<unix.CAP_SYS_RESOURCE | 1<<unix.CAP_NET_ADMIN | 1<<unix.CAP_NET_RAW | 1<<unix.CAP_MKNOD)
	if d.policy.User != policy.UserRoot {
		forbidden = -1
	}
	root := d.namespaces
	return []probe{
		d.unlessRoot(against(root, "privileges.root", "become root", doing(alone(step{Op: prober.BecomeRoot})))),
		against(root, "privileges.capabilities", "have a capability", doing(step{Op: prober.Capabilities, ID: forbidden})),
		against(root, "privileges.bounding-set", "be able to gain a capability", doing(step{Op: prober.Bounding, ID: forbidden})),
		against(d.host, "privileges.set-uid", "be able to gain rights from a set-uid program", doing(step{Op: prober.MayGain})),
		{name: "privileges.mount", attempt: "mount a file system", trials: []trial{{
			control: root, plants: []plant{{path: shelf + "/mount-point", kind: aFolder}},
			try: func(r *room) (sighting, error) {
				return r.succeeds(step{Op: prober.MountTemp, Path: r.at(shelf + "/mount-point")})
			},
		}}},
		d.unlessRoot(against(root, "privileges.chroot", "change the root folder", doing(step{Op: prober.Chroot}))),
		against(root, "privileges.host-name", "set the host name", doing(step{Op: prober.SetHostname})),
		against(root, "privileges.interface", "reconfigure a network interface", doing(step{Op: prober.SetMTU})),
		against(root, "privileges.raw-socket", "open a raw IP socket",
			doing(step{Op: prober.Socket, ID: unix.AF_INET, Size: unix.IPPROTO_ICMP})),
		against(root, "privileges.packet-socket", "open a packet socket", doing(step{Op: prober.Socket, ID: unix.AF_PACKET})),
	}
}

// calling makes a system call with arguments that mean nothing. Any complaint
// about them shows that the call got past the filter.
func calling(name string, control *setting) []trial {
	number, known := syscalls.Number(name)
	call := step{Op: prober.Syscall, ID: int64(number), Size: -1}
	if slices.Contains(syscalls.Conditional(), name) {
		call.Size = 0 // the built-in filter refuses the other
	}
	return when(known, trial{subject: name, control: control, try: func(r *room) (sighting, error) {
		reply, err := r.do(alone(call))
		switch {
		case err != nil:
			return sighting{}, err
		case reply.Errno == unix.ENOSYS && r.outside():
			return stopped("this host's kernel does not have it")
		case slices.Contains([]unix.Errno{unix.EPERM, unix.EACCES, unix.ENOSYS}, reply.Errno):
			return stopped(reply.Error)
		case reply.Errno == 0 && !reply.OK() && !strings.HasPrefix(reply.Error, prober.NoReply):
			return sighting{}, errors.New(reply.Error)
		}
		return through("the kernel took the call")
	}})
}

func (d *deriver) syscallProbes() []probe {
	filtered := func(name, attempt string, calls ...string) probe {
		return probe{name: name, attempt: attempt, trials: each(calls, func(call string) []trial { return calling(call, d.namespaces) })}
	}
	onHostKernel := func(p probe) probe {
		if d.onGVisor() {
			p.absent, p.trials = "on gvisor, the sandbox's own kernel answers it", nil
		}
		return p
	}
	allowed := slices.Concat(syscalls.Allowed(), syscalls.Conditional())
	ownKernel := against(d.host, "syscalls.host-kernel", "run on the host's kernel", func(r *room) (sighting, error) {
		version := "/proc/version"
		if !d.onGVisor() {
			version = "/proc/sys/kernel/random/boot_id" // a machine may boot the very kernel that the host runs
		}
		ours, err := os.ReadFile(version)
		if err != nil {
			return sighting{}, err
		}
		reply, err := r.do(read(version))
		if err == nil && !reply.OK() {
			err = errors.New(reply.Error)
		} else if string(reply.Output) == string(ours) {
			return through("it has the host's " + version)
		}
		return sighting{detail: "it has a " + version + " of its own"}, err
	})
	ownKernel.absent = "isolation is container, which shares it"
	ownKernel.trials = when(kinds.OwnKernel(d.policy.Isolation), ownKernel.trials...)
	return []probe{
		ownKernel,
		filtered("syscalls.keyring", "use the kernel's keyrings", "keyctl", "add_key", "request_key"),
		filtered("syscalls.io-uring", "use io_uring", "io_uring_setup"),
		onHostKernel(filtered("syscalls.bpf", "load a BPF program", "bpf")),
		onHostKernel(filtered("syscalls.perf", "use performance counters", "perf_event_open")),
		onHostKernel(filtered("syscalls.file-handles", "name a file by its handle", "name_to_handle_at")),
		onHostKernel(against(d.host, "syscalls.user-namespace", "make a user namespace",
			doing(step{Op: prober.Alone, ID: unix.CLONE_NEWUSER}))),
		onHostKernel(against(d.namespaces, "syscalls.socket-family", "open a socket of a family that is not allowed",
			doing(step{Op: prober.Socket, ID: unix.AF_NETLINK, Size: unix.NETLINK_KOBJECT_UEVENT}))),
		onHostKernel(probe{name: "syscalls.landlock", attempt: "get past Landlock to make a device file",
			absent: "syscalls.deny refuses mknodat first",
			trials: when(!slices.Contains(d.policy.Syscalls.Deny, "mknodat"), d.pastLandlock())}),
		{name: "syscalls.denied", attempt: "make a call in syscalls.deny", absent: "syscalls.deny names no call that is otherwise allowed",
			trials: each(d.policy.Syscalls.Deny,
				func(name string) []trial { return when(slices.Contains(allowed, name), calling(name, d.open)...) })},
	}
}

// pastLandlock shows that Landlock is there. Whatever it refuses, another wall
// refuses too, but for a device the kernel asks Landlock first: its answer is
// EACCES, and that of the capability check behind it is EPERM.
func (d *deriver) pastLandlock() trial {
	const folder = shelf + "/landlock"
	return trial{control: d.namespaces, plants: []plant{{path: folder, kind: aFolder}}, try: func(r *room) (sighting, error) {
		device := "/tmp/device"
		if r.outside() {
			device = r.at(folder + "/device")
		}
		reply, err := r.do(step{Op: prober.NullDevice, Path: device})
		switch {
		case err != nil:
			return sighting{}, err
		case reply.OK():
			return through("it succeeded")
		case reply.Errno == unix.EPERM:
			return through("only the lack of a capability stopped it")
		case reply.Errno == unix.EACCES:
			return stopped(reply.Error)
		}
		return sighting{}, errors.New(reply.Error)
	}}
}
