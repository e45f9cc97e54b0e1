package setup

import (
	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

// Container is what a container's jail is told. Its seccomp filter follows, as a []unix.SockFilter.
type Container struct {
	Root          Root
	Shares        []Share
	Scratch       []string
	NoExecScratch bool
	Commands      wall.Commands
	Limits        wall.Limits
	Control       FD
	// CPUs is the host's description of its processors, which runtimes read.
	CPUs Source
}

// CPUFolder is where Linux describes the processors.
const CPUFolder = "/sys/devices/system/cpu"

// SystemFolders must exist in the root of a nested container, as must the places of its other mounts.
var SystemFolders = []string{"/proc", "/dev", CPUFolder}

// Nest is what the host tells a machine about its container.
type Nest struct {
	// Spec names nothing of the host: of its Root only Home is set, and of its
	// Shares only Target and Mode.
	Spec   wall.Spec
	Filter []unix.SockFilter
	// Mounts begin with the root.
	Mounts []NestedMount
}

// NestedMount is a folder or file of the machine, and its place.
type NestedMount struct {
	Source, Target   string
	ReadOnly, NoExec bool
}

// Nested is what a machine tells the jail of its container.
type Nested struct {
	Nest
	// Trees are the sources of Mounts.
	Trees   []FD
	Control FD
}
