package wall

import "golang.org/x/sys/unix"

// RootCapabilities are what package managers need. They mean nothing outside a
// sandbox's own kernel, and let nobody trace the guest init, mount anything or lift a limit.
var RootCapabilities = []uint{
	unix.CAP_CHOWN, unix.CAP_DAC_OVERRIDE, unix.CAP_FOWNER, unix.CAP_FSETID, unix.CAP_KILL, unix.CAP_SETUID, unix.CAP_SETGID,
	unix.CAP_SETPCAP, unix.CAP_SETFCAP, unix.CAP_NET_BIND_SERVICE, unix.CAP_SYS_CHROOT, unix.CAP_AUDIT_WRITE,
}
