package setup

import "github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"

// KVM is the device through which a machine runs on the processor itself.
const KVM = "/dev/kvm"

// Monitor is what a machine's jail is told.
type Monitor struct {
	Root Root
	// UseKVM shows the device: the host's, unless OwnKVM is a mount of a /dev with another.
	UseKVM bool
	OwnKVM FD
	Trees  []Tree
	// Owners, if set, is the table of the first tree's owners.
	Owners     FD
	Exceptions rootfs.Exceptions
	// Program is the machine's process 1. Only the monitor has it, whose filter allows no change to a file.
	Program FD

	// Argv gets Console as its output, the file system's socket as descriptor 3, and then Passed.
	Argv    []string
	Console FD
	Passed  []FD
}

// Tree is a connection to a file server, and how a machine is to see its files.
type Tree struct {
	Server FD
	// Volatile says that the host may change it, so the machine must ask again at every call.
	Volatile bool
	// MountPoints are the paths, relative to its top, at which the machine mounts other trees.
	MountPoints []string
	// Fixed says that nothing changes it, and that it has no extended attributes to show.
	Fixed bool
	// Owners gives the ids that the machine sees for those that the server says.
	Owners Owners
}

// Owners maps user and group ids.
type Owners struct {
	// Base is added to every id.
	Base uint32
	// Kept, unless zero, is the one id that is not shown as root.
	Kept uint32
}

// Show gives the id that the machine sees.
func (o Owners) Show(id uint32) uint32 {
	if id != o.Kept {
		id = 0
	}
	return o.Base + id
}
