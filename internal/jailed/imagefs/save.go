package imagefs

import (
	gocontext "context"

	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/state"
)

// This is what gVisor's generator would write, so that a kernel can be saved.

func init() {
	state.Register((*filesystem)(nil))
	state.Register((*file)(nil))
}

// PrepareSave spares a restore the reopening of what was only kept for speed.
func (fs *filesystem) PrepareSave(ctx context.Context, options vfs.PrepareSaveOptions) error {
	fs.forget(ctx)
	// The file system below must come after that, and may have had its turn.
	if lower, ok := fs.FilesystemImpl.(vfs.FilesystemImplSaveRestoreExtension); ok {
		return lower.PrepareSave(ctx, options)
	}
	return nil
}

func (*filesystem) BeforeResume(context.Context)                                      {}
func (*filesystem) CompleteRestore(context.Context, vfs.CompleteRestoreOptions) error { return nil }

func (*filesystem) StateTypeName() string { return "glassroom/imagefs.filesystem" }
func (*filesystem) StateFields() []string {
	return []string{"vfsfs", "FilesystemImpl", "lower", "root"}
}

func (fs *filesystem) StateSave(to state.Sink) {
	to.Save(0, &fs.vfsfs)
	to.Save(1, &fs.FilesystemImpl)
	to.Save(2, &fs.lower)
	to.Save(3, &fs.root)
}

func (fs *filesystem) StateLoad(_ gocontext.Context, from state.Source) {
	from.Load(0, &fs.vfsfs)
	from.Load(1, &fs.FilesystemImpl)
	from.Load(2, &fs.lower)
	from.Load(3, &fs.root)
}

func (*file) StateTypeName() string { return "glassroom/imagefs.file" }
func (*file) StateFields() []string { return []string{"vfsfd", "FileDescriptionImpl", "lower"} }

func (f *file) StateSave(to state.Sink) {
	to.Save(0, &f.vfsfd)
	to.Save(1, &f.FileDescriptionImpl)
	to.Save(2, &f.lower)
}

func (f *file) StateLoad(_ gocontext.Context, from state.Source) {
	from.Load(0, &f.vfsfd)
	from.Load(1, &f.FileDescriptionImpl)
	from.Load(2, &f.lower)
}
