package kernelfs

import (
	"sync"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/usermem"

	"github.com/glassroom-sandbox/glassroom/internal/wire/filewire"
)

// openFolder is listed once for each pass over it. An offset is a place in that list.
type openFolder struct {
	description

	mu      sync.Mutex
	entries []vfs.Dirent
	offset  int64
}

func (d *dentry) openFolder(rp *vfs.ResolvingPath, flags uint32) (*vfs.FileDescription, error) {
	f := &openFolder{}
	if err := f.init(f, d, d.attr.Inode, rp, flags); err != nil {
		d.release(f.inode)
		return nil, err
	}
	return &f.vfsfd, nil
}

func (f *openFolder) Release(context.Context) {
	d := f.dentry
	d.fs.mu.Lock()
	defer d.fs.mu.Unlock()
	d.release(f.inode)
}

func (f *openFolder) IterDirents(ctx context.Context, callback vfs.IterDirentsCallback) (err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.entries == nil {
		if f.entries, err = f.list(ctx); err != nil {
			return err
		}
	}
	for ; f.offset < int64(len(f.entries)); f.offset++ {
		entry := f.entries[f.offset]
		entry.NextOff = f.offset + 1
		if err := callback.Handle(entry); err != nil {
			return err
		}
	}
	return nil
}

func (f *openFolder) list(ctx context.Context) ([]vfs.Dirent, error) {
	defer f.dentry.fs.end(ctx)
	d := f.begin().dentry
	if d.noteUse(); d.gone.Load() || !d.listed() {
		if err := d.list(); err != nil {
			return nil, err
		}
	}
	above := d
	if d.parent != nil {
		above = d.parent
	}
	entries := make([]vfs.Dirent, 0, 2+len(d.folder.children))
	entries = append(entries, d.dirent("."), above.dirent(".."))
	for _, child := range d.sorted() {
		entries = append(entries, child.dirent(child.name))
	}
	return entries, nil
}

func (d *dentry) dirent(name string) vfs.Dirent {
	return vfs.Dirent{Name: name, Type: d.mode().DirentType(), Ino: d.attr.Inode}
}

func (f *openFolder) Seek(_ context.Context, offset int64, whence int32) (int64, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if whence == linux.SEEK_CUR {
		offset += f.offset
	}
	if offset < 0 || whence != linux.SEEK_SET && whence != linux.SEEK_CUR {
		return 0, linuxerr.EINVAL
	}
	if f.offset = offset; offset == 0 {
		f.entries = nil
	}
	return offset, nil
}

func (f *openFolder) Sync(ctx context.Context, _ vfs.SyncOptions) error {
	s := f.begin()
	request, err := s.request(filewire.Sync)
	if s.fs.end(ctx); err != nil || s.local != nil {
		return nil
	}
	_, err = s.fs.ask(request)
	return err
}

func (*openFolder) Allocate(context.Context, uint64, uint64, uint64) error { return linuxerr.EISDIR }

func (*openFolder) PRead(context.Context, usermem.IOSequence, int64, vfs.ReadOptions) (int64, error) {
	return 0, linuxerr.EISDIR
}

func (*openFolder) Read(context.Context, usermem.IOSequence, vfs.ReadOptions) (int64, error) {
	return 0, linuxerr.EISDIR
}
