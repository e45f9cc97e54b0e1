// Package wall is what a sandbox is given, its Spec, and what its wall reports
// back, Observations. It is used on both sides of every wall.
package wall

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/wire/docker"
	"github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/hide"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/risk"
)

// Hostname is every sandbox's host name.
const Hostname = "glassroom"

// ScratchFolders are writable, kept in memory and thrown away.
var ScratchFolders = []string{"/tmp", "/var/tmp", "/dev/shm"}

// Spec is everything that a sandbox is given.
type Spec struct {
	Root rootfs.Plan
	// Ephemeral makes the root writable, up to Limits.Disk.
	Ephemeral bool
	// Spill is the state folder, in which a wall may keep unnamed temporary files, and a cache.
	Spill string
	// Shares include the home folder. No two have one Target.
	Shares []Share
	// Hiding applies to every folder among Shares that is not Private.
	Hiding hide.Rules
	// AsRoot runs the workload as root of the sandbox's own kernel.
	AsRoot bool
	// Daemon says that the guest init will start the daemon. Shares then belong to
	// the ordinary user, who with AsRoot may become root.
	Daemon bool
	// Docker says that the guest init will start a Docker engine. See package docker.
	Docker bool
	// OwnTmp leaves /tmp and /var/tmp to an ephemeral root. Volumes are more scratch folders.
	OwnTmp  bool
	Volumes []string
	// AnyOwner lets each user of the sandbox find the shares its own.
	AnyOwner bool
	// ScratchHome keeps the home folder in memory, as no share contains it.
	ScratchHome   bool
	NoExecScratch bool
	Commands      Commands
	// DeniedSyscalls are names, on top of what the wall refuses anyway.
	DeniedSyscalls []string
	Limits         Limits
	// WatchReads asks for observations of reads as well as of changes.
	WatchReads bool
}

// Scratch lists this sandbox's scratch folders.
func (s *Spec) Scratch() []string {
	if s.OwnTmp {
		return []string{"/dev/shm"}
	}
	return slices.Concat(ScratchFolders, s.Volumes)
}

// Writable lists the folders that are no shares, and can be written whatever the root is.
func (s *Spec) Writable() []string {
	folders := s.Scratch()
	if s.Docker {
		folders = append(folders, docker.Run, docker.Storage)
	}
	return folders
}

// SpillFile makes a file with no name in Spill.
func (s *Spec) SpillFile() (*os.File, error) {
	f, err := os.CreateTemp(s.Spill, "root")
	if err != nil {
		return nil, fmt.Errorf("making room for the sandbox's own files: %w", err)
	}
	if err := os.Remove(f.Name()); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// Limits are those that the wall itself enforces or shows. Sizes are in bytes.
type Limits struct {
	CPUs      int
	Processes int
	Memory    int64
	Scratch   int64
	Disk      int64
}

// ScratchInMemory is the size of all scratch folders that are kept in memory, together.
// Killing a process frees none of it, so it must leave the processes room.
func (l Limits) ScratchInMemory() int64 { return min(l.Scratch, l.Memory/2) }

// ShareMode says where writes to a Share go.
type ShareMode int

const (
	// ReadOnly refuses them.
	ReadOnly ShareMode = iota
	// CopyOnWrite keeps them in a layer.
	CopyOnWrite
	// WriteThrough makes them on the host.
	WriteThrough
)

// Share is a host folder or file that the policy grants.
type Share struct {
	Source string // on the host, free of symbolic links
	Target string // inside
	Mode   ShareMode
	// Layer, for CopyOnWrite, is the host folder that contains upper and work.
	Layer string
	// Masked paths, relative to Source, are hidden whatever Spec.Hiding says. For a
	// wall that cannot hide at lookup, they include what Covers does not hide.
	Masked []string
	// Covers, for such a wall, is a host folder that an overlay shows over the source. It has a whiteout
	// or other content for each file that the sandbox may not have. Without it, StandIns are mounted over their files.
	Covers   string
	StandIns []rootfs.File
	// Guard, if set, refuses writes to files that would later run on the host.
	// Protected is those that exist now, for a wall that cannot judge each write.
	Guard     *risk.Guard
	Protected []string
	// ByName says that the policy named its path, so it is whatever the host has there.
	// The workspace stays the same folder, wherever the host moves it.
	ByName bool
	// Private says that only sandboxes touch the folder. With CopyOnWrite, nothing changes it during the run.
	Private bool
	// Scratch counts the share against Limits.Scratch, in place of Limits.Disk.
	Scratch bool
	// Volume may be set for a Private share that is WriteThrough. It then counts against no limit of the sandbox.
	Volume *Volume
}

// Judged returns the shares to which Hiding applies.
func (s *Spec) Judged() (shares []*Share) {
	for i := range s.Shares {
		if !s.Shares[i].Private {
			shares = append(shares, &s.Shares[i])
		}
	}
	return shares
}

// Commands says what may be executed. Paths are inside the sandbox, free of
// symbolic links, and read-only.
type Commands struct {
	// Restricted refuses everything but Allowed, which lists files and folders.
	Restricted bool
	Allowed    []string
	// Loaders are the dynamic loaders that Allowed programs need. They may not
	// be run by themselves, since they would load any program.
	Loaders []string
	// Denied files can be neither run nor read.
	Denied []string
	// DeniedPatterns are refused at exec wherever they match, writable folders included.
	DeniedPatterns []string
}

// Permits reports whether the executable at a resolved path may run.
func (c *Commands) Permits(file string) bool {
	matches := func(pattern string) bool { return doublestar.MatchUnvalidated(pattern, file) }
	if slices.Contains(c.Denied, file) || slices.ContainsFunc(c.DeniedPatterns, matches) {
		return false
	}
	return !c.Restricted || subpath.Within(file, c.Allowed...)
}
