package container

import (
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/seccomp"

	"github.com/glassroom-sandbox/glassroom/internal/base/fault"
	"github.com/glassroom-sandbox/glassroom/internal/wire/syscalls"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

const (
	newNamespaces = unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWIPC |
		unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP | unix.CLONE_NEWNET | unix.CLONE_NEWTIME
	socketTypeMask = 0xf
	// The kernel reads int arguments as 32 bits, so rules must ignore the rest.
	intMask = 0xffffffff
)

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
		{Rules: every(spec.DeniedSyscalls...), Action: seccomp.UserNotify},
		// Their arguments lie in memory, out of a filter's sight. Callers expect
		// old kernels to lack them, and fall back to calls that it can judge.
		{Rules: every("clone3", "openat2", "io_uring_setup"), Action: refuse(unix.ENOSYS)},
		{Rules: only("ioctl", either(1, unix.TIOCSTI, unix.TIOCLINUX)), Action: seccomp.UserNotify},
	}
	if !nested && sharesHostFolder(spec.Shares) {
		sets = append(sets,
			seccomp.RuleSet{Rules: setIDModes(), Action: refuse(unix.EPERM)},
			seccomp.RuleSet{Rules: unixDatagrams(), Action: refuse(unix.EACCES)})
	}
	if spec.Commands.Restricted {
		sets = append(sets,
			// Landlock does not govern a memfd, so it must be one that can never run.
			seccomp.RuleSet{Rules: only("memfd_create", arg(1, seccomp.MaskedEqual(unix.MFD_NOEXEC_SEAL, 0))), Action: refuse(unix.ENOSYS)},
			// A dynamic loader that was run by itself shows when it maps its program.
			seccomp.RuleSet{Rules: only("mmap", seccomp.PerArg{
				2: seccomp.MaskedEqual(unix.PROT_EXEC, unix.PROT_EXEC), 3: seccomp.MaskedEqual(unix.MAP_ANONYMOUS, 0),
			}), Action: seccomp.UserNotify})
	}
	if spec.AsRoot {
		sets = append(sets, seccomp.RuleSet{Rules: every("chroot"), Action: seccomp.Allow}) // as package managers do
	}
	return append(sets,
		seccomp.RuleSet{Rules: watched(spec, nested), Action: seccomp.UserNotify},
		seccomp.RuleSet{Rules: every(syscalls.Allowed()...).Merge(conditional()), Action: seccomp.Allow},
		// As if the kernel lacked the other families: VSOCK would reach a hypervisor.
		seccomp.RuleSet{Rules: every("socket", "socketpair"), Action: refuse(unix.EAFNOSUPPORT)})
}

func watched(spec *wall.Spec, nested bool) seccomp.SyscallRules {
	rules := every("execve", "execveat")
	if !nested {
		rules.Merge(every("connect")).Merge(followed(spec.Shares))
	}
	for _, call := range syscalls.FileCalls {
		if call.OpenFlags != 0 && !spec.WatchReads {
			rules.Merge(only(call.Name, anyBit(call.OpenFlags, syscalls.WriteFlags, seccomp.PerArg{})))
		} else {
			rules.Merge(every(call.Name))
		}
	}
	return rules
}

func conditional() seccomp.SyscallRules {
	families := seccomp.Or{
		either(0, unix.AF_UNIX, unix.AF_INET, unix.AF_INET6),
		seccomp.PerArg{0: seccomp.EqualTo(unix.AF_NETLINK), 2: seccomp.EqualTo(unix.NETLINK_ROUTE)},
		seccomp.PerArg{0: seccomp.EqualTo(unix.AF_NETLINK), 2: seccomp.EqualTo(unix.NETLINK_SOCK_DIAG)},
	}
	const perLinux, perLinux32, noRandomize, query = 0, 8, 0x40000, 0xffffffff
	return every("ioctl").
		// In clone, the low byte is the exit signal.
		Merge(only("clone", arg(0, seccomp.MaskedEqual(newNamespaces&^unix.CLONE_NEWTIME, 0)))).
		Merge(only("unshare", arg(0, seccomp.MaskedEqual(newNamespaces, 0)))).
		Merge(only("socket", families)).
		Merge(only("socketpair", either(0, unix.AF_UNIX))).
		Merge(only("personality", either(0, perLinux, perLinux32, noRandomize, query)))
}

// setIDModes matches the ways to make a file that would run as its owner on the host.
func setIDModes() seccomp.SyscallRules {
	const setID = unix.S_ISUID | unix.S_ISGID
	rules := seccomp.NewSyscallRules()
	for name, mode := range map[string]int{"chmod": 1, "fchmod": 1, "fchmodat": 2, "fchmodat2": 2, "creat": 1, "mknod": 1, "mknodat": 2} {
		rules.Merge(only(name, anyBit(mode, setID, seccomp.PerArg{})))
	}
	for name, flags := range map[string]int{"open": 1, "openat": 2} {
		for _, creates := range []uintptr{unix.O_CREAT, unix.O_TMPFILE &^ unix.O_DIRECTORY} {
			rules.Merge(only(name, anyBit(flags+1, setID, arg(flags, seccomp.MaskedEqual(creates, creates)))))
		}
	}
	return rules
}

// unixDatagrams matches the sockets that can send to a path without connect,
// where the supervisor could not check whose it is.
func unixDatagrams() seccomp.SyscallRules {
	var kinds seccomp.Or
	for _, kind := range []uintptr{unix.SOCK_DGRAM, unix.SOCK_RAW} {
		kinds = append(kinds, seccomp.PerArg{seccomp.MaskedEqual(intMask, unix.AF_UNIX), seccomp.MaskedEqual(socketTypeMask, kind)})
	}
	return only("socket", kinds).Merge(only("socketpair", kinds))
}

func refuse(errno unix.Errno) seccomp.Action { return seccomp.ReturnError.Code(uint16(errno)) }

func every(names ...string) seccomp.SyscallRules {
	rules := seccomp.NewSyscallRules()
	for _, number := range syscalls.Numbers(names...) {
		rules.Add(number, seccomp.MatchAll{})
	}
	return rules
}

func only(name string, rule seccomp.SyscallRule) seccomp.SyscallRules {
	rules := seccomp.NewSyscallRules()
	if number, ok := syscalls.Number(name); ok {
		rules.Add(number, rule)
	}
	return rules
}

func arg(index int, matcher seccomp.ValueMatcher) seccomp.PerArg {
	var rule seccomp.PerArg
	rule[index] = matcher
	return rule
}

// either matches an int argument against several values.
func either(index int, values ...uintptr) seccomp.Or {
	var rule seccomp.Or
	for _, value := range values {
		rule = append(rule, arg(index, seccomp.MaskedEqual(intMask, value)))
	}
	return rule
}

// anyBit matches what base does, if an argument also has one of the bits.
func anyBit(index int, bits uintptr, base seccomp.PerArg) seccomp.Or {
	var rule seccomp.Or
	for ; bits != 0; bits &= bits - 1 {
		base[index] = seccomp.MaskedEqual(bits&-bits, bits&-bits)
		rule = append(rule, base)
	}
	return rule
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
