package kernelfs

import (
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/wire/filewire"
)

// A process goes on working in a folder that the host moves. Requests name paths, so the new one must be found.

// keepTrack has the server hold a folder that a process is about to work in.
func (d *dentry) keepTrack() {
	fs := d.fs
	if d.folder.handle != 0 || d.parent == nil || d.local != nil || d.gone.Load() || d.folder.watch == filewire.Exclusive {
		return
	}
	fs.held = slices.DeleteFunc(fs.held, func(held *dentry) bool {
		idle := held.refs.Load() == 0
		if idle {
			fs.closeHandle(held.folder.handle, false)
			held.folder.handle = 0
		}
		return idle
	})
	if fs.call(&filewire.Request{Op: filewire.Hold, Path: d.path()}) == nil {
		d.folder.handle, fs.held = fs.reply.Handle, append(fs.held, d)
	}
}

// follow returns where the host has moved a folder that is gone, or else d.
func (d *dentry) follow() *dentry {
	f := d.folder
	if f.movedTo != nil {
		return f.movedTo.reach(nil)
	}
	found := d.locate()
	if found == nil {
		found = d.findBeside()
	}
	if found == nil {
		return d
	}
	d.fs.namesMu.Lock()
	f.movedTo = found
	d.fs.namesMu.Unlock()
	found.IncRef()
	found.keepTrack()
	return found
}

func (d *dentry) locate() *dentry {
	fs := d.fs
	if d.folder.handle == 0 {
		return nil
	}
	lane := fs.client.Take()
	err := fs.callOn(lane, &filewire.Request{Op: filewire.Locate, Handle: d.folder.handle, Length: unix.PathMax})
	path := string(lane.Data[:fs.reply.Length])
	if fs.client.Give(lane); err != nil {
		return nil
	}
	at := fs.root.reach(nil)
	for name := range strings.SplitSeq(path, "/") {
		if at, err = at.child(name, nil); err != nil || at.folder == nil {
			return nil
		}
	}
	return at
}

// findBeside looks in the folder's own parent, wherever that is now.
func (d *dentry) findBeside() *dentry {
	if d.attr.Btime == 0 { // without which the number may be that of a new folder
		return nil
	}
	parent := d.parent.reach(nil)
	if parent.gone.Load() || !parent.listed() && parent.list() != nil {
		return nil
	}
	for name, child := range parent.folder.children {
		if child.folder == nil || uint32(child.attr.Inode) != uint32(d.attr.Inode) {
			continue
		}
		if found, err := parent.child(name, nil); err == nil && found.folder != nil && found.attr.Btime == d.attr.Btime {
			return found
		}
	}
	return nil
}
