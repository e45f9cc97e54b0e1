package setup

import (
	"github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

// Kernel is what gVisor's kernel is told.
type Kernel struct {
	// Root is the connection to the file server for the root.
	Root FD
	// Owners, if set, is a socket on which the table of the root's owners arrives, as a Loan.
	Owners     FD
	Exceptions rootfs.Exceptions
	// Scratch and AnyOwner are those of wall.Spec, and Volumes are among Scratch.
	Scratch, Volumes []string
	AnyOwner         bool
	// Spill, if set, makes the root writable and stores its changes. RootTar is
	// where SaveRoot writes them.
	Spill, RootTar FD
	Mounts         []KernelMount
	// VolumeMounts are no part of what gVisor is told, so a restore may have others than were saved.
	VolumeMounts []VolumeMount
	// Docker, if set, allows an engine, and stores its images and containers.
	Docker FD

	AsRoot         bool
	NoExecScratch  bool
	Commands       wall.Commands
	DeniedSyscalls []string
	Limits         wall.Limits
	WatchReads     bool
	// Home is the user's home folder, in which failed looks are worth reporting.
	Home string
	// Daemon and ScratchHome are those of wall.Spec.
	Daemon, ScratchHome bool

	// Init is a socket on which the guest init's program arrives, as a Loan. Control is that program's socket.
	Init, Control FD
	Packets       FD
	Observations  FD

	// Spare, the guest init's second socket, is set if the sandbox can be saved.
	// It then starts from Files or Memory, if one is set. Memory is a socket on
	// which the descriptors of its parts arrive.
	Spare, Files, Memory FD
	// OneStream saves all of the memory in its first part, which can be loaded from a pipe.
	OneStream bool
}

// VolumeMount is a connection that speaks package filewire, and its place.
type VolumeMount struct {
	Server     FD
	ID, Target string
	NoExec     bool
}

// KernelMount is a connection to a file server and its place.
type KernelMount struct {
	Server   FD
	Target   string
	ReadOnly bool
	NoExec   bool
	// Served has every operation go through the server. Otherwise the kernel gets
	// a descriptor of the folder, and nothing can be hidden in it.
	Served bool
	// Wire says that it speaks package filewire. Otherwise it speaks lisafs, and nothing that is Served is cached.
	Wire bool
}

// Bytes on the kernel's channel. The kernel answers each order with Done or Failed.
const (
	Done byte = iota + 1
	Failed
	Pause
	Unpause
	SaveRoot
	Save
	// RaiseMemory comes with a pipe that has the new limit in bytes, as eight in big-endian order.
	RaiseMemory
	// FlushFiles, HoldFiles and ReleaseFiles are for a paused kernel, while the host reads and changes
	// the layers. The file servers' jail takes the last two as well.
	FlushFiles
	HoldFiles
	ReleaseFiles
)
