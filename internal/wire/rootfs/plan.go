// Package rootfs describes the read-only tree that a sandbox starts from. The
// host fills in a Plan; the jail builds it.
package rootfs

import "io/fs"

// The sandbox's ordinary user. On the host it is the caller, or a spare id
// when the caller is root.
const (
	UID = 1000
	GID = 1000
)

// Plan is a root file system. Every path inside is absolute and clean. The
// jail adds /proc, /dev, /sys, the scratch folders, the home folder and
// whatever the policy shares, and makes missing parent folders.
type Plan struct {
	// Base is the host folder of an unpacked image. Empty starts from nothing.
	Base string
	// Owners is the host file with the table of Base's owners, if it has one. See package owners.
	Owners     string
	Exceptions Exceptions
	Binds      []Bind
	Links      []Link
	// Files replace what Base or a Bind has at the same path. Under a Bind,
	// that path must already be a regular file.
	Files []File
	// Env has NAME=VALUE pairs; of two with one name, the later wins.
	Env []string
	// Home is the user's home folder. Binds may lie under it; Links and Files
	// may not, since the workload owns it.
	Home string
	// Dir is the working folder when there is no workspace. Empty means Home.
	Dir string
}

// Exceptions are where a sandbox sees an image's owners and modes otherwise than the image has them.
type Exceptions struct {
	// MadeUp files have taken the place of the image's.
	MadeUp []string
	// Open folders can be entered and listed by everyone.
	Open []string
	// Root's programs in a Tools folder, set-id ones apart, can be run by everyone.
	Tools []string
	// What root has in a Given folder, set-id programs apart, is the ordinary user's.
	Given []string
	// User is the ids that the image has for the ordinary user. They trade places with UID and GID.
	User IDs
}

// IDs are a user's and a group's. Zero is none, as root's never move.
type IDs struct{ UID, GID uint32 }

// ShownUID is what a sandbox sees in place of one of the image's user ids.
func (ids IDs) ShownUID(id uint32) uint32 { return swap(id, ids.UID, UID) }

// ShownGID is ShownUID for a group.
func (ids IDs) ShownGID(id uint32) uint32 { return swap(id, ids.GID, GID) }

func swap(id, theirs, ours uint32) uint32 {
	switch {
	case theirs == 0:
	case id == theirs:
		return ours
	case id == ours:
		return theirs
	}
	return id
}

// Bind shows a host file or folder, read-only.
type Bind struct {
	Source string // on the host, free of symbolic links
	Target string // inside
	// Personal marks the caller's own files, such as a toolchain in the home
	// folder, which stay readable when root is the caller. Without it a sandbox
	// that root started reads only what every user can.
	Personal bool
}

// Link is a symbolic link.
type Link struct {
	Path   string
	Target string
}

// File is a file made up for the sandbox.
type File struct {
	Path string
	Data []byte
	Mode fs.FileMode // zero means 0644; zero Data with fs.ModeDir is an empty folder
}
