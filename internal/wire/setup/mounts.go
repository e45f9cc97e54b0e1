package setup

import (
	"github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

// Source is a host file or folder on its way into a jail.
type Source struct {
	Path string
	// Tree is a copy of its mounts that root made. Without one the jail makes
	// its own, which only a jail with the caller's ids can.
	Tree FD
}

// Root is a rootfs.Plan on its way into a jail.
type Root struct {
	Base  Source // empty Path for none
	Binds []Bind
	Links []rootfs.Link
	Files []rootfs.File
}

// Bind is a read-only Source and its place.
type Bind struct {
	Source Source
	Target string
}

// Share is a wall.Share on its way into a jail.
type Share struct {
	wall.Share
	From, LayerFrom, CoversFrom Source
}
