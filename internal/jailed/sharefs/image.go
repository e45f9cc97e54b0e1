package sharefs

import (
	"cmp"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/wire/owners"
)

// inImage looks up a node of a tree that has an Image.
func (n *node) inImage(hostMode uint32) owners.Attributes {
	var path string
	for at := n; at.parent != nil && at.parent.tree != nil; at = at.parent {
		path = "/" + at.name + path
	}
	return n.tree.Image.Of(cmp.Or(path, "/"), hostMode)
}

// showImage puts the image's attributes in place of the host's.
func (n *node) showImage(out *fuse.Attr) {
	// The container has no higher ids.
	const nobody, lastID = 65534, 65535
	show := func(id uint32) uint32 {
		if id > lastID {
			id = nobody
		}
		return n.tree.Owners.Base + id
	}
	a := n.inImage(out.Mode)
	out.Mode, out.Uid, out.Gid = out.Mode&unix.S_IFMT|a.Mode, show(a.UID), show(a.GID)
	if out.Mode&unix.S_IFMT != unix.S_IFDIR {
		out.Nlink = a.Links
	}
}

func valueOf(wanted string, none error) func(owners.Xattrs) (string, error) {
	return func(xattrs owners.Xattrs) (string, error) {
		for name, value := range xattrs.All() {
			if name == wanted {
				return value, nil
			}
		}
		return "", none
	}
}

func namesOf(xattrs owners.Xattrs) (list string, _ error) {
	for name := range xattrs.All() {
		list += name + "\x00"
	}
	return list, nil
}
