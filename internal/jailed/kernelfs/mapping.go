package kernelfs

import (
	"io"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/safemem"
	"gvisor.dev/gvisor/pkg/sentry/fsutil"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/sentry/pgalloc"
	"gvisor.dev/gvisor/pkg/sentry/usage"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
)

// A file that is read through a descriptor is mapped from the host's own cache, and any other from copies of its pages.

func (f *regularFile) ConfigureMMap(ctx context.Context, options *memmap.MMapOpts) error {
	in, s := f.inode, f.begin()
	if !options.Private && options.MaxPerms.Write {
		in.usePages()
	} else if err := in.useHostFile(); err != nil {
		in.fs.end(ctx)
		return err
	}
	in.shared.Store(!s.traits.InLayer && !s.traits.Own)
	if in.host.Load() == nil && !in.paged.Swap(true) {
		in.version.Add(1)
	} else if in.shared.Load() && in.host.Load() == nil {
		_, _ = s.stat() // which brings the pages up to date
	}
	in.fs.end(ctx)
	return vfs.GenericConfigureMMap(&f.vfsfd, in, options)
}

func (in *inode) useHostFile() error {
	in.mapsMu.Lock()
	defer in.mapsMu.Unlock()
	fd, ok := in.borrowed()
	if !ok || in.host.Load() != nil {
		return nil
	}
	// A mapping's pages can outlast the file.
	fd, err := unix.Dup(fd)
	if err == nil {
		host := &fsutil.MmapCachedFile{}
		host.SetFD(fd)
		in.host.Store(host)
	}
	return kernelError(err)
}

// beginChange comes before the sandbox changes the file, which a layer then copies.
func (in *inode) beginChange() {
	in.version.Add(1)
	in.usePages()
}

func (in *inode) usePages() {
	if in.changed.Load() || in.handle.Load() == 0 {
		return
	}
	in.mapsMu.Lock()
	defer in.mapsMu.Unlock()
	if host := in.host.Swap(nil); host != nil {
		in.paged.Store(true)
		in.mappings.InvalidateAll(memmap.InvalidateOpts{})
		host.MappableRelease()
	}
	in.changed.Store(true)
}

func (in *inode) closeHostFile() {
	if host := in.host.Swap(nil); host != nil {
		host.MappableRelease()
	}
}

func (in *inode) AddMapping(_ context.Context, space memmap.MappingSpace, at hostarch.AddrRange, offset uint64, writable bool) error {
	in.mapsMu.Lock()
	defer in.mapsMu.Unlock()
	in.mappings.AddMapping(space, at, offset, writable)
	return nil
}

func (in *inode) CopyMapping(ctx context.Context, space memmap.MappingSpace, _, to hostarch.AddrRange, offset uint64, writable bool) error {
	return in.AddMapping(ctx, space, to, offset, writable)
}

func (in *inode) RemoveMapping(ctx context.Context, space memmap.MappingSpace, at hostarch.AddrRange, offset uint64, writable bool) {
	in.mapsMu.Lock()
	defer in.mapsMu.Unlock()
	unmapped := in.mappings.RemoveMapping(space, at, offset, writable)
	in.dataMu.Lock()
	defer in.dataMu.Unlock()
	for _, r := range unmapped {
		in.dirty.AllowClean(r)
		_ = in.flushRange(ctx, r) // munmap has no way to fail, so a full disk is told only to msync
		in.cache.Drop(r, in.fs.memory)
		in.forgetPages(r)
	}
}

// readAround is how much is read for one fault.
const readAround = 256 << 10

func (in *inode) Translate(ctx context.Context, required, optional memmap.MappableRange, at hostarch.AccessType) ([]memmap.Translation, error) {
	if host := in.host.Load(); host != nil {
		return []memmap.Translation{{Source: optional, File: host, Offset: optional.Start, Perms: hostarch.ReadExecute}}, nil
	}
	in.dataMu.Lock()
	defer in.dataMu.Unlock()
	size, err := in.size()
	if err != nil {
		return nil, &memmap.BusError{Err: err}
	}
	end, _ := hostarch.PageRoundUp(uint64(size))
	near := memmap.MappableRange{Start: required.Start &^ (readAround - 1), End: max(required.End, required.Start|(readAround-1)+1)}
	inFile := memmap.MappableRange{End: end}
	wanted, optional := required.Intersect(inFile), optional.Intersect(inFile)
	if wanted.Length() == 0 {
		return nil, &memmap.BusError{Err: io.EOF}
	}
	allocation := pgalloc.AllocOpts{Kind: usage.PageCache, MemCgID: pgalloc.MemoryCgroupIDFromContext(ctx), Mode: pgalloc.AllocateAndWritePopulate}
	_, err = in.cache.Fill(ctx, wanted, near.Intersect(optional), uint64(size), in.fs.memory, allocation,
		func(_ context.Context, blocks safemem.BlockSeq, offset uint64) (uint64, error) {
			return in.readBlocks(blocks, int64(offset), false)
		})
	perms := hostarch.ReadExecute
	if at.Write {
		perms.Write, optional = true, near.Intersect(optional)
	}
	var translations []memmap.Translation
	reached := wanted.Start
	for seg := in.cache.FindSegment(reached); seg.Ok() && seg.Start() < wanted.End; seg, _ = seg.NextNonEmpty() {
		r := seg.Range().Intersect(optional)
		if at.Write {
			in.markDirty(r)
		}
		translations = append(translations, memmap.Translation{Source: r, File: in.fs.memory, Offset: seg.FileRangeOf(r).Start, Perms: perms})
		reached = r.End
	}
	if reached >= required.End {
		return translations, nil
	} else if err == nil {
		err = io.EOF
	}
	return translations, &memmap.BusError{Err: err}
}

func (*inode) MayUseHugepages() bool { return false }

// InvalidateUnsavable writes the copied pages back and drops them, since a snapshot has nothing of a volume's content.
func (in *inode) InvalidateUnsavable(ctx context.Context) error {
	in.mapsMu.Lock()
	defer in.mapsMu.Unlock()
	in.mappings.InvalidateAll(memmap.InvalidateOpts{})
	if err := in.flush(ctx); err != nil {
		return err
	}
	in.dataMu.Lock()
	defer in.dataMu.Unlock()
	in.cache.DropAll(in.fs.memory)
	in.dirty.RemoveAll()
	in.twins = nil
	return nil
}
