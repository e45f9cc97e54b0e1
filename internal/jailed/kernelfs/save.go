package kernelfs

import (
	gocontext "context"
	"strconv"

	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/state"

	"github.com/glassroom-sandbox/glassroom/internal/wire/filewire"
)

// This does what gVisor's generator would write, so that a kernel with volumes can be saved.
// What is left out is cached from the server, or belongs to the connection.

func init() {
	for _, saved := range []state.Type{
		(*kind)(nil), (*filesystem)(nil), (*dentry)(nil), (*folder)(nil), (*local)(nil), (*inode)(nil), (*regularFile)(nil), (*openFolder)(nil),
	} {
		state.Register(saved)
	}
}

// fields are the addresses of what is saved of a struct. Only the same executable loads them, so they need no names.
type fields []any

func (f fields) names() (names []string) {
	for i := range f {
		names = append(names, "f"+strconv.Itoa(i))
	}
	return names
}

func (f fields) save(to state.Sink) {
	for i, address := range f {
		to.Save(i, address)
	}
}

func (f fields) load(from state.Source) {
	for i, address := range f {
		from.Load(i, address)
	}
}

func (*kind) StateTypeName() string                     { return "glassroom/kernelfs.kind" }
func (*kind) StateFields() []string                     { return nil }
func (*kind) StateSave(state.Sink)                      {}
func (*kind) StateLoad(gocontext.Context, state.Source) {}

func (fs *filesystem) fields() fields {
	return fields{
		&fs.vfsfs, &fs.anyOwner, &fs.minor, &fs.root, &fs.volume.Key, &fs.volume.Mount, &fs.inodes, &fs.cached, &fs.maxNames, &fs.listening,
	}
}

func (*filesystem) StateTypeName() string                               { return "glassroom/kernelfs.filesystem" }
func (*filesystem) StateFields() []string                               { return new(filesystem).fields().names() }
func (fs *filesystem) StateSave(to state.Sink)                          { fs.fields().save(to) }
func (fs *filesystem) StateLoad(_ gocontext.Context, from state.Source) { fs.fields().load(from) }

// dentryAtomics has the values of a dentry's atomic fields, which gVisor cannot save as they are.
type dentryAtomics struct {
	refs    int32
	gone    bool
	inode   *inode
	watches *vfs.Watches
}

func (d *dentry) fields(values *dentryAtomics) fields {
	a := &d.attr
	return fields{
		&d.vfsd, &d.fs, &d.folder, &d.local, &d.landlock, &d.parent, &d.name, &d.target, &d.opens, &d.traits.Bare,
		&a.Mode, &a.Nlink, &a.UID, &a.GID, &a.Inode, &a.Size, &a.Atime, &a.Mtime, &a.Ctime, &a.Btime,
		&values.refs, &values.gone, &values.inode, &values.watches,
	}
}

func (*dentry) StateTypeName() string { return "glassroom/kernelfs.dentry" }
func (*dentry) StateFields() []string { return new(dentry).fields(&dentryAtomics{}).names() }

func (d *dentry) StateSave(to state.Sink) {
	d.fields(&dentryAtomics{d.refs.Load(), d.gone.Load(), d.inode.Load(), d.watches.Load()}).save(to)
}

func (d *dentry) StateLoad(_ gocontext.Context, from state.Source) {
	var values dentryAtomics
	d.fields(&values).load(from)
	from.AfterLoad(func() {
		d.refs.Store(values.refs)
		d.gone.Store(values.gone)
		d.inode.Store(values.inode)
		d.watches.Store(values.watches)
	})
}

func (f *folder) fields() fields { return fields{&f.children, &f.movedTo} }

func (*folder) StateTypeName() string     { return "glassroom/kernelfs.folder" }
func (*folder) StateFields() []string     { return new(folder).fields().names() }
func (f *folder) StateSave(to state.Sink) { f.fields().save(to) }

func (f *folder) StateLoad(_ gocontext.Context, from state.Source) {
	f.fields().load(from)
	f.since = never
}

func (l *local) fields() fields { return fields{&l.pipe, &l.endpoint, &l.locks} }

func (*local) StateTypeName() string                              { return "glassroom/kernelfs.local" }
func (*local) StateFields() []string                              { return new(local).fields().names() }
func (l *local) StateSave(to state.Sink)                          { l.fields().save(to) }
func (l *local) StateLoad(_ gocontext.Context, from state.Source) { l.fields().load(from) }

func (in *inode) fields(paged *bool) fields {
	return fields{
		&in.fs, &in.number, &in.locks, &in.running, &in.opens, &in.writers, &in.mappings,
		&in.place.isFile, &in.place.path, &in.place.born, paged,
	}
}

func (*inode) StateTypeName() string      { return "glassroom/kernelfs.inode" }
func (*inode) StateFields() []string      { return new(inode).fields(nil).names() }
func (in *inode) StateSave(to state.Sink) { in.fields(new(in.paged.Load())).save(to) }

// StateLoad leaves a file stale, until reopen.
func (in *inode) StateLoad(_ gocontext.Context, from state.Source) {
	var paged bool
	in.fields(&paged).load(from)
	from.AfterLoad(func() {
		in.lent = noDescriptor
		in.paged.Store(paged)
		in.shared.Store(true)
		if in.place.isFile {
			in.handle.Store(filewire.Stale)
			in.writer.Store(filewire.Stale)
		}
	})
}

func (f *regularFile) fields() fields {
	return fields{&f.vfsfd, &f.LockFD, &f.dentry, &f.inode, &f.offset}
}

func (*regularFile) StateTypeName() string                              { return "glassroom/kernelfs.regularFile" }
func (*regularFile) StateFields() []string                              { return new(regularFile).fields().names() }
func (f *regularFile) StateSave(to state.Sink)                          { f.fields().save(to) }
func (f *regularFile) StateLoad(_ gocontext.Context, from state.Source) { f.fields().load(from) }

func (f *openFolder) fields() fields {
	return fields{&f.vfsfd, &f.LockFD, &f.dentry, &f.inode, &f.offset, &f.entries}
}

func (*openFolder) StateTypeName() string                              { return "glassroom/kernelfs.openFolder" }
func (*openFolder) StateFields() []string                              { return new(openFolder).fields().names() }
func (f *openFolder) StateSave(to state.Sink)                          { f.fields().save(to) }
func (f *openFolder) StateLoad(_ gocontext.Context, from state.Source) { f.fields().load(from) }
