package setup

import (
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/hide"
)

// Files is what the file servers' jail is told.
type Files struct {
	// MountOnly, if set, is all: the jail sends back a mount of it, and ends.
	MountOnly *Share

	Root Root
	// Denied files of the root can be neither read nor run.
	Denied []string
	Views  []View
	Shares []Served
	Hiding hide.Rules
	// Wire serves Shares over package filewire, with at most MaxWatches inotify watches. Otherwise it is lisafs.
	// WireVolumes does so for the volumes alone.
	Wire, WireVolumes bool
	// KeepRoots is for a client that cannot follow the host's replacing a share as a whole.
	KeepRoots  bool
	MaxWatches int
	AsRoot     bool
	Limits     wall.Limits
	Loans      []Loan
	// MountPoints are made in the root, for a kernel that cannot imagine them.
	MountPoints []MountPoint

	Observations FD
}

// View is a part of the read-only root. gVisor's own server hands the kernel
// a descriptor of it, from which no path leads to a Share.
type View struct {
	Path   string
	Client FD
}

// MountPoint is an empty folder, or file, for a mount to cover.
type MountPoint struct {
	Path string
	File bool
}

// Served is a folder that our own server serves, name by name.
type Served struct {
	Share
	Client FD
	// Replacer, if set, is a socket to a replacer.
	Replacer FD
	// Ledger is a volume's.
	Ledger FD
}

// Loan is host files that the kernel may only read. It could reopen a plain
// descriptor of its own user's file for writing, so each comes through a
// read-only mount, which the host cannot make unless it is root.
type Loan struct {
	Paths []string
	// To is a socket on which the kernel gets one message with the descriptors.
	To FD
}

// A replacer's answers that have no mount.
const (
	InPlace byte = iota + 1
	// Missing is also for what cannot be shared: a link, for one. The old one stays meanwhile.
	Missing
)
