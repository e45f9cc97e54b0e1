package kernelfs

import (
	"time"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/context"

	"github.com/glassroom-sandbox/glassroom/internal/wire/filewire"
)

// attrLife bounds how long a stat can miss what inotify does not tell: a write
// through a mapping, or through a hard link made in a folder that is not watched.
const attrLife = time.Second

// unchangedSince reports whether what a reply at this clock said of the folder's entries is still so.
func (d *dentry) unchangedSince(clock uint64) bool {
	return clock != 0 && (clock >= d.fs.began || clock >= d.folder.since)
}

// current reports whether the name still leads to d, given that its parent's does.
func (d *dentry) current() bool {
	switch {
	case d.local != nil:
		return true
	case d.parent != nil:
		return !d.traits.Bare && d.parent.unchangedSince(d.seen)
	case d.folder != nil:
		return d.unchangedSince(d.seen)
	}
	return d.seen >= d.fs.began
}

// attrCurrent reports whether attr is as the server has it, given that d is current.
func (d *dentry) attrCurrent() bool {
	in := d.inode.Load()
	switch {
	case d.local != nil:
		return true
	case d.fetched == 0:
		return false
	case d.seen >= d.fs.began:
		return true
	case in != nil && in.writers > 0:
		return false
	case d.folder != nil:
		return d.unchangedSince(d.seen) // its times and links change with its entries
	case d.traits.Linked:
		return false
	}
	return d.traits.Own || d.fetched > d.fs.expired && now()-d.fetched < attrLife
}

// knowsAbsent reports whether a name that is not among the children is missing.
func (d *dentry) knowsAbsent(name string) bool {
	f := d.folder
	return !f.partial && d.unchangedSince(f.listed) || d.unchangedSince(f.absent[name])
}

func (d *dentry) markAbsent(name string) {
	f := d.folder
	if !f.partial && f.listed >= f.since {
		return
	}
	if f.absent == nil {
		f.absent = map[string]uint64{}
	}
	if _, known := f.absent[name]; !known {
		d.fs.cached++
	}
	f.absent[name] = d.fs.clock
}

// take copies in what the last reply says of d.
func (d *dentry) take(e *filewire.Entry) {
	fs := d.fs
	if d.folder != nil && !d.current() {
		d.distrust()
	}
	d.attr, d.traits, d.target = e.Attr, e.Traits, e.Target
	d.seen, d.fetched, d.touched = fs.clock, now(), false
	if f := d.folder; f != nil && e.Watch != filewire.Unwatched && e.Watch != f.watch {
		d.distrust()
		if f.watch, f.since = e.Watch, fs.clock; e.Watch != filewire.Exclusive {
			if other := fs.watches[e.Watch]; other != nil {
				other.distrust()
			}
			fs.watches[e.Watch] = d
		}
	}
}

// distrust forgets that a folder is watched, so that all in it, however deep, is asked for again.
func (d *dentry) distrust() {
	delete(d.fs.watches, d.folder.watch)
	d.folder.watch, d.folder.since = filewire.Unwatched, never
}

// is reports whether an entry is the file that d stands for.
func (d *dentry) is(e *filewire.Entry) bool {
	switch {
	case d.kind() != e.Kind():
		return false
	case d.pins > 0, e.InLayer, d.traits.Bare:
		return true
	case d.folder == nil:
		return d.attr.Inode == e.Inode
	}
	return e.Bare || d.attr.Inode == e.Inode && d.attr.Btime == e.Btime
}

// update takes in what the last reply says stands at a name in d, and returns that child.
func (d *dentry) update(e *filewire.Entry) *dentry {
	child := d.folder.children[e.Name]
	switch {
	case child != nil && (child.local != nil || child.pins > 0 && !child.is(e)):
		child.seen = d.fs.clock
	case child == nil || !child.is(e):
		replacing := child != nil
		if replacing {
			if child.told().Mask&(unix.IN_DELETE|unix.IN_MOVED_FROM|unix.IN_CREATE) != 0 {
				replacing = false
				child.announceLeft()
			}
			child.drop()
		}
		child = d.fs.newDentry(d, e)
		child.announceNew(replacing)
	case e.Bare && !child.traits.Bare:
		child.seen = 0
	default:
		child.refresh(e)
	}
	return child
}

// refresh is update for an entry that is known to be d.
func (d *dentry) refresh(e *filewire.Entry) {
	if in := d.inode.Load(); in != nil {
		version := in.version.Load()
		d.touched, d.version = d.touched || version != d.version, version
	}
	if !d.traits.Bare && (d.fs.layerChanged || !d.touched && !e.InLayer && !e.Own) {
		d.noteHostChange(e)
	}
	d.take(e)
}

func (d *dentry) noteHostChange(e *filewire.Entry) {
	differs := e.Size != d.attr.Size || e.Mtime != d.attr.Mtime || e.Inode != d.attr.Inode
	modified := d.folder == nil && (differs || d.told().Mask&unix.IN_MODIFY != 0)
	if in := d.inode.Load(); modified && in != nil {
		d.fs.later = append(d.fs.later, in.reloadPages)
	}
	d.announceChange(modified, e.Mode != d.attr.Mode)
}

// vanish takes in that a name in d is missing.
func (d *dentry) vanish(name string) {
	switch child := d.folder.children[name]; {
	case child == nil:
	case child.local != nil || child.pins > 0:
		child.seen = d.fs.clock
		return
	default:
		child.announceLeft()
		child.drop()
	}
	d.markAbsent(name)
}

// drop takes a dentry that the host has removed or replaced out of the tree, with all below it.
func (d *dentry) drop() {
	if f := d.folder; f != nil {
		for name, child := range f.children {
			child.drop()
			d.notify(name, unix.IN_DELETE|child.dirBit())
		}
	} else if d.refs.Load() > 0 {
		// A folder may only have moved, and this could not be taken back.
		d.fs.later = append(d.fs.later, func(ctx context.Context) {
			for _, mount := range d.fs.vfsfs.VirtualFilesystem().InvalidateDentry(ctx, &d.vfsd) {
				mount.DecRef(ctx)
			}
		})
	}
	d.remove()
}

// remove takes a dentry out of the tree for good.
func (d *dentry) remove() {
	d.unlink()
	d.gone.Store(true)
	if d.folder != nil {
		d.distrust()
		d.fs.cached -= len(d.folder.absent)
		d.folder.absent = nil
	}
	d.attr.Nlink = 0
	d.announceGone()
}

func (d *dentry) unlink() {
	delete(d.parent.folder.children, d.name)
	d.parent.folder.order = nil
	d.fs.cached--
}

// takeChanges asks the server what the host has changed, and marks it to be asked for again.
func (fs *filesystem) takeChanges() {
	fs.syncs.Add(1)
	if err := fs.call(&filewire.Request{Op: filewire.Changes}); err != nil || fs.reply.Lost {
		fs.root.distrust()
	}
	var heard []heardChange
	for _, change := range fs.reply.Changes {
		d := fs.watches[change.Watch]
		if d == nil {
			continue
		}
		d.markChanged(change)
		if change.Name != "" && d.isListenedTo() {
			heard = append(heard, heardChange{d, change})
		}
	}
	for _, h := range heard {
		h.announce()
	}
}

func (d *dentry) markChanged(change filewire.Change) {
	fs, f, names := d.fs, d.folder, change.Mask&filewire.NameEvents
	if names != 0 {
		d.fetched = 0
	}
	child := f.children[change.Name]
	switch {
	case change.Name == "" && change.Mask&(unix.IN_IGNORED|unix.IN_UNMOUNT) != 0:
		d.distrust()
		d.seen = 0
	case change.Name == "":
		d.seen = 0
	case child != nil:
		child.seen = 0
	case change.Mask&(unix.IN_CREATE|unix.IN_MOVED_TO) != 0:
		if f.listed = 0; f.absent[change.Name] != 0 {
			f.absent[change.Name] = 0
		}
	}
	if change.Mask&unix.IN_CREATE != 0 && change.Mask&unix.IN_ISDIR == 0 && (child == nil || names != unix.IN_CREATE) {
		fs.expired = now() // it may be a hard link
	}
}

// trim empties the cache of all that is not in use.
func (fs *filesystem) trim() {
	fs.cached = 0
	fs.root.trim()
	fs.maxNames = max(fs.maxNames, 2*fs.cached)
}

// trim reports whether d itself is needed.
func (d *dentry) trim() (needed bool) {
	if f := d.folder; f != nil {
		kept := map[string]*dentry{}
		for name, child := range f.children {
			if child.trim() || d.isListenedTo() {
				kept[name] = child
				continue
			}
			child.gone.Store(true)
			if f.listed = 0; child.folder != nil {
				child.distrust()
			}
		}
		f.children, f.absent, f.order, f.folders = kept, nil, nil, nil
		d.fs.cached += len(kept)
		needed = len(kept) > 0
	}
	return needed || d.refs.Load() > 0 || d.pins > 0 || d.local != nil || d.isWatched()
}
