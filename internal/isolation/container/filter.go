package container

import (
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/seccomp"

	"github.com/glassroom-sandbox/glassroom/internal/base/fault"
	"github.com/glassroom-sandbox/glassroom/internal/wire/filter"
	"github.com/glassroom-sandbox/glassroom/internal/wire/syscalls"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

const socketTypeMask = 0xf

// filterRules is the workload's seccomp filter. The first set of rules that
// matches a call decides. A call that is sent to the supervisor without being
// one that it watches is recorded and refused, and if the supervisor is gone,
// the kernel refuses it. A nested container shares its kernel with no host, and so
// needs none of the rules about the host's sockets and files.
func filterRules(spec *wall.Spec, nested bool) []seccomp.RuleSet {
	if fault.Off("seccomp") {
		all := seccomp.NewSyscallRules()
		for number := range uintptr(512) {
			all.Add(number, seccomp.MatchAll{})
		}
		return []seccomp.RuleSet{{Rules: watched(spec, nested), Action: seccomp.UserNotify}, {Rules: all, Action: seccomp.Allow}}
	}
	sets := []seccomp.RuleSet{
		{Rules: filter.Every(spec.DeniedSyscalls...), Action: seccomp.UserNotify},
		// Their arguments lie in memory, out of a filter's sight. Callers expect
		// old kernels to lack them, and fall back to calls that it can judge.
		{Rules: filter.Every("clone3", "openat2", "io_uring_setup"), Action: filter.Refuse(unix.ENOSYS)},
		{Rules: filter.Only("ioctl", filter.Either(1, unix.TIOCSTI, unix.TIOCLINUX)), Action: seccomp.UserNotify},
	}
	if !nested && sharesHostFolder(spec.Shares) {
		sets = append(sets,
			seccomp.RuleSet{Rules: setIDModes(), Action: filter.Refuse(unix.EPERM)},
			seccomp.RuleSet{Rules: unixDatagrams(), Action: filter.Refuse(unix.EACCES)})
	}
	if spec.Commands.Restricted {
		sets = append(sets,
			// Landlock does not govern a memfd, so it must be one that can never run.
			seccomp.RuleSet{Rules: filter.Only("memfd_create", filter.Arg(1, seccomp.MaskedEqual(unix.MFD_NOEXEC_SEAL, 0))), Action: filter.Refuse(unix.ENOSYS)},
			// A dynamic loader that was run by itself shows when it maps its program.
			seccomp.RuleSet{Rules: filter.Only("mmap", seccomp.PerArg{
				2: seccomp.MaskedEqual(unix.PROT_EXEC, unix.PROT_EXEC), 3: seccomp.MaskedEqual(unix.MAP_ANONYMOUS, 0),
			}), Action: seccomp.UserNotify})
	}
	if spec.AsRoot {
		sets = append(sets, seccomp.RuleSet{Rules: filter.Every("chroot"), Action: seccomp.Allow}) // as package managers do
	}
	return append(sets,
		seccomp.RuleSet{Rules: watched(spec, nested), Action: seccomp.UserNotify},
		seccomp.RuleSet{Rules: filter.Every(syscalls.Allowed()...).Merge(conditional()), Action: seccomp.Allow},
		// As if the kernel lacked the other families: VSOCK would reach a hypervisor.
		seccomp.RuleSet{Rules: filter.Every("socket", "socketpair"), Action: filter.Refuse(unix.EAFNOSUPPORT)})
}

func watched(spec *wall.Spec, nested bool) seccomp.SyscallRules {
	rules := filter.Every("execve", "execveat")
	if !nested {
		rules.Merge(filter.Every("connect")).Merge(followed(spec.Shares))
	}
	for _, call := range syscalls.FileCalls {
		if call.OpenFlags != 0 && !spec.WatchReads {
			rules.Merge(filter.Only(call.Name, filter.AnyBit(call.OpenFlags, syscalls.WriteFlags, seccomp.PerArg{})))
		} else {
			rules.Merge(filter.Every(call.Name))
		}
	}
	return rules
}

func conditional() seccomp.SyscallRules {
	families := seccomp.Or{
		filter.Either(0, unix.AF_UNIX, unix.AF_INET, unix.AF_INET6),
		seccomp.PerArg{0: seccomp.EqualTo(unix.AF_NETLINK), 2: seccomp.EqualTo(unix.NETLINK_ROUTE)},
		seccomp.PerArg{0: seccomp.EqualTo(unix.AF_NETLINK), 2: seccomp.EqualTo(unix.NETLINK_SOCK_DIAG)},
	}
	const perLinux, perLinux32, noRandomize, query = 0, 8, 0x40000, 0xffffffff
	return filter.Every("ioctl").
		// In clone, the low byte is the exit signal.
		Merge(filter.Only("clone", filter.Arg(0, seccomp.MaskedEqual(filter.NewNamespaces&^unix.CLONE_NEWTIME, 0)))).
		Merge(filter.Only("unshare", filter.Arg(0, seccomp.MaskedEqual(filter.NewNamespaces, 0)))).
		Merge(filter.Only("socket", families)).
		Merge(filter.Only("socketpair", filter.Either(0, unix.AF_UNIX))).
		Merge(filter.Only("personality", filter.Either(0, perLinux, perLinux32, noRandomize, query)))
}

// setIDModes matches the ways to make a file that would run as its owner on the host.
func setIDModes() seccomp.SyscallRules {
	const setID = unix.S_ISUID | unix.S_ISGID
	rules := seccomp.NewSyscallRules()
	for name, mode := range map[string]int{"chmod": 1, "fchmod": 1, "fchmodat": 2, "fchmodat2": 2, "creat": 1, "mknod": 1, "mknodat": 2} {
		rules.Merge(filter.Only(name, filter.AnyBit(mode, setID, seccomp.PerArg{})))
	}
	for name, flags := range map[string]int{"open": 1, "openat": 2} {
		for _, creates := range []uintptr{unix.O_CREAT, unix.O_TMPFILE &^ unix.O_DIRECTORY} {
			rules.Merge(filter.Only(name, filter.AnyBit(flags+1, setID, filter.Arg(flags, seccomp.MaskedEqual(creates, creates)))))
		}
	}
	return rules
}

// unixDatagrams matches the sockets that can send to a path without connect,
// where the supervisor could not check whose it is.
func unixDatagrams() seccomp.SyscallRules {
	var kinds seccomp.Or
	for _, kind := range []uintptr{unix.SOCK_DGRAM, unix.SOCK_RAW} {
		kinds = append(kinds, seccomp.PerArg{seccomp.MaskedEqual(filter.IntMask, unix.AF_UNIX), seccomp.MaskedEqual(socketTypeMask, kind)})
	}
	return filter.Only("socket", kinds).Merge(filter.Only("socketpair", kinds))
}

// sharesHostFolder reports whether the workload can write straight into a folder
// that the host uses too.
func sharesHostFolder(shares []wall.Share) bool {
	for _, share := range shares {
		if share.Mode == wall.WriteThrough && !share.Private {
			return true
		}
	}
	return false
}
