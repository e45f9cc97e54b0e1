package export

import (
	"encoding/json"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/wire/syscalls"
)

// seccompProfile is the format of Docker, podman and Kubernetes.
type seccompProfile struct {
	DefaultAction string        `json:"defaultAction"`
	DefaultErrno  unix.Errno    `json:"defaultErrnoRet"`
	Syscalls      []seccompRule `json:"syscalls"`
}

type seccompRule struct {
	Names  []string     `json:"names"`
	Action string       `json:"action"`
	Errno  unix.Errno   `json:"errnoRet,omitempty"`
	Args   []seccompArg `json:"args,omitempty"`
}

// seccompArg matches when the argument, masked, equals Want.
type seccompArg struct {
	Index int    `json:"index"`
	Mask  uint32 `json:"value"`
	Want  uint32 `json:"valueTwo"`
	Op    string `json:"op"`
}

func masked(index int, mask, want uint32) seccompArg {
	return seccompArg{index, mask, want, "SCMP_CMP_MASKED_EQ"}
}

// equals ignores the upper half of an int argument, as the kernel does.
func equals(index int, want uint32) seccompArg { return masked(index, ^uint32(0), want) }

// allBut matches every value except some. The format has no way to say "not a
// and not b", so this lists the bit prefixes that none of them has.
func allBut(index int, mask, prefix uint32, except ...uint32) []seccompArg {
	if !slices.ContainsFunc(except, func(value uint32) bool { return value&mask == prefix }) {
		return []seccompArg{masked(index, mask, prefix)}
	}
	next := mask>>1 | 1<<31
	if next == mask {
		return nil
	}
	return append(allBut(index, next, prefix, except...), allBut(index, next, prefix|(next^mask), except...)...)
}

func (x *exporter) seccomp() (string, error) {
	x.unenforced(true, "every key but syscalls", "a seccomp profile filters system calls and nothing else")
	profile, err := x.seccompProfile()
	if err != nil {
		return "", err
	}
	data, err := json.MarshalIndent(profile, "", "  ")
	return string(data) + "\n", err
}

// seccompProfile mirrors the filter of container isolation.
func (x *exporter) seccompProfile() (seccompProfile, error) {
	profile := seccompProfile{DefaultAction: "SCMP_ACT_ERRNO", DefaultErrno: unix.EPERM}
	for _, name := range x.Syscalls.Deny {
		if err := syscalls.CheckDeniable(name); err != nil {
			return profile, err
		}
	}
	allow := func(names []string, args ...seccompArg) {
		if names = slices.DeleteFunc(names, func(name string) bool { return slices.Contains(x.Syscalls.Deny, name) }); len(names) > 0 {
			profile.Syscalls = append(profile.Syscalls, seccompRule{Names: names, Action: "SCMP_ACT_ALLOW", Args: args})
		}
	}
	allow(syscalls.Allowed())
	const namespaces = unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWIPC |
		unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP | unix.CLONE_NEWNET
	allow([]string{"clone"}, masked(0, namespaces, 0))
	allow([]string{"unshare"}, masked(0, namespaces|unix.CLONE_NEWTIME, 0))
	for _, family := range []uint32{unix.AF_UNIX, unix.AF_INET, unix.AF_INET6} {
		allow([]string{"socket"}, equals(0, family))
	}
	allow([]string{"socket"}, equals(0, unix.AF_NETLINK), equals(2, unix.NETLINK_ROUTE))
	allow([]string{"socketpair"}, equals(0, unix.AF_UNIX))
	const perLinux, query = 0, 0xffffffff
	allow([]string{"personality"}, equals(0, perLinux))
	allow([]string{"personality"}, equals(0, query))
	for _, request := range allBut(1, 0, 0, unix.TIOCSTI, unix.TIOCLINUX) {
		allow([]string{"ioctl"}, request)
	}
	// Callers fall back from these to calls whose arguments a filter can see.
	profile.Syscalls = append(profile.Syscalls, seccompRule{
		Names: []string{"clone3", "openat2", "io_uring_setup"}, Action: "SCMP_ACT_ERRNO", Errno: unix.ENOSYS,
	})
	return profile, nil
}
