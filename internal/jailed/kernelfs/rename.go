package kernelfs

import (
	"cmp"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"github.com/glassroom-sandbox/glassroom/internal/wire/filewire"
)

// move is a rename. target is nil if the new name is vacant.
type move struct {
	source, target *dentry
	to             *dentry
	name           string
	flags          uint32
}

func (m *move) exchanges() bool { return m.flags&linux.RENAME_EXCHANGE != 0 }

func (fs *filesystem) RenameAt(ctx context.Context, rp *vfs.ResolvingPath, oldParent vfs.VirtualDentry, oldName string, options vfs.RenameOptions) error {
	fs.begin()
	defer fs.end(ctx)
	to, err := startOf(rp).resolveParent(ctx, rp)
	if err != nil {
		return err
	}
	m := move{to: to, name: rp.Component(), flags: options.Flags}
	switch dots := m.name == "." || m.name == ".."; {
	case vfs.CheckRenameFlags(m.flags) != nil, m.flags&linux.RENAME_WHITEOUT != 0:
		return linuxerr.EINVAL
	case rp.Mount() != oldParent.Mount():
		return linuxerr.EXDEV
	case dots && m.flags&linux.RENAME_NOREPLACE != 0:
		return linuxerr.EEXIST
	case dots:
		return linuxerr.EBUSY
	}
	if err := rp.Mount().CheckBeginWrite(); err != nil {
		return err
	}
	defer rp.Mount().EndWrite()
	if m.source, err = dentryOf(oldParent.Dentry()).reach(nil).child(oldName, nil); err != nil {
		return err
	}
	if m.target, err = to.child(m.name, nil); err != nil && (!isMissing(err) || m.exchanges()) {
		return err
	}
	if err := m.check(ctx, rp, options.MustBeDir); err != nil || m.isIdle() {
		return err
	}
	return m.carryOut(ctx, rp.VirtualFilesystem())
}

// isIdle reports whether both names lead to one file.
func (m *move) isIdle() bool { return m.target != nil && m.target.attr.Inode == m.source.attr.Inode }

func (m *move) check(ctx context.Context, rp *vfs.ResolvingPath, sourceMustBeDir bool) error {
	source, target, from, creds := m.source, m.target, m.source.parent, rp.Credentials()
	arriving := source
	if m.exchanges() {
		arriving = target
	}
	switch {
	case m.to.gone.Load() || source.gone.Load():
		return linuxerr.ENOENT
	case target != nil && m.flags&linux.RENAME_NOREPLACE != 0:
		return linuxerr.EEXIST
	case sourceMustBeDir && source.folder == nil, rp.MustBeDir() && arriving.folder == nil:
		return linuxerr.ENOTDIR
	case source.contains(m.to), m.exchanges() && target.contains(from):
		return linuxerr.EINVAL
	case target != nil && target.contains(from):
		return linuxerr.ENOTEMPTY
	}
	var replaced linux.FileMode
	if target != nil {
		replaced = target.mode().FileType()
	}
	if err := rp.CheckLandlockRename(ctx, &from.vfsd, &m.to.vfsd, source.mode().FileType(), replaced, m.flags); err != nil || m.isIdle() {
		return err
	}
	checks := []error{from.mayDelete(creds, source), m.to.permits(creds, vfs.MayWrite|vfs.MayExec)}
	if target != nil {
		checks = append(checks, m.to.mayDelete(creds, target), m.checkTarget())
	}
	for _, moved := range []*dentry{source, arriving} {
		if moved.folder != nil && from != m.to { // its ".." changes
			checks = append(checks, moved.permits(creds, vfs.MayWrite))
		}
	}
	return cmp.Or(checks...)
}

func (m *move) checkTarget() error {
	switch source, target := m.source, m.target; {
	case m.exchanges() && (source.local == nil) != (target.local == nil):
		return linuxerr.EINVAL
	case m.exchanges():
		return nil
	case source.folder != nil && target.folder == nil:
		return linuxerr.ENOTDIR
	case source.folder == nil && target.folder != nil:
		return linuxerr.EISDIR
	case target.holdsLocal():
		return linuxerr.ENOTEMPTY
	}
	return m.target.mayLoseName()
}

func (m *move) carryOut(ctx context.Context, system *vfs.VirtualFilesystem) error {
	source, target, fs := m.source, m.target, m.to.fs
	var replaced *vfs.Dentry
	if source.returnLoans(); target != nil {
		target.returnLoans()
		replaced = &target.vfsd
	}
	handle, err := system.PrepareRenameDentry(fs.mountsOf(ctx), &source.vfsd, replaced)
	if err != nil {
		return err
	}
	system.RenameBegin(&handle)
	switch {
	case source.local == nil && m.to.local != nil:
		err = linuxerr.EPERM
	case source.local == nil:
		err = fs.call(&filewire.Request{Op: filewire.Rename, Path: source.path(), Other: m.to.pathOf(m.name), Flags: m.flags})
	case target != nil && target.local == nil:
		err = fs.call(&filewire.Request{Op: filewire.Remove, Path: target.path()})
	}
	if err != nil {
		system.AbortRenameDentry(&handle, &source.vfsd, replaced)
		return err
	}
	from, oldName := source.parent, source.name
	source.unlink()
	if m.exchanges() {
		system.CommitRenameExchangeDentry(&handle, &source.vfsd, replaced)
		target.unlink()
		source.arrive(m.to, m.name)
		target.arrive(from, oldName)
		return nil
	}
	fs.releaseLater(system.CommitRenameReplaceDentry(ctx, &handle, &source.vfsd, replaced))
	if target != nil {
		target.deleted()
	}
	source.arrive(m.to, m.name)
	from.markAbsent(oldName)
	return nil
}

// arrive gives a dentry that has been unlinked its new name.
func (d *dentry) arrive(to *dentry, name string) {
	fs, from := d.fs, d.parent
	self, left, reached, oldName := d.watches.Load(), from.watches.Load(), to.watches.Load(), d.name
	if self != nil || left != nil || reached != nil {
		fs.later = append(fs.later, func(ctx context.Context) { vfs.InotifyRename(ctx, self, left, reached, oldName, name, d.folder != nil) })
	}
	from.addPins(-d.pins)
	to.addPins(d.pins)
	fs.namesMu.Lock()
	d.parent, d.name = to, name
	fs.namesMu.Unlock()
	to.add(d)
	from.fetched, to.fetched = 0, 0
	d.markTouched()
	if d.seen = fs.clock; d.folder != nil && d.folder.watch != filewire.Exclusive {
		// What is hidden in it may have changed, and a layer has copied the rest.
		d.seen = 0
	}
	if d.isWatched() && d.kind() != unix.S_IFDIR {
		fs.listenTo(d)
	}
}
