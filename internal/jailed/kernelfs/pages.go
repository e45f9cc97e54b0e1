package kernelfs

import (
	"slices"
	"sync"
	"sync/atomic"

	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/safemem"
	"gvisor.dev/gvisor/pkg/sentry/fsutil"
	"gvisor.dev/gvisor/pkg/sentry/memmap"

	"github.com/glassroom-sandbox/glassroom/internal/wire/filewire"
)

// pageSize is not a constant on arm64, where the host's kernel chooses it.
var pageSize = uint64(hostarch.PageSize)

// pages is the part of an inode that is mapped into memory.
type pages struct {
	host atomic.Pointer[fsutil.MmapCachedFile]
	// changed rules out host, and inode.lent. paged says that there may be copies, and shared that the host may write too.
	changed, paged, shared atomic.Bool

	mapsMu   sync.Mutex
	mappings memmap.MappingSet

	dataMu sync.RWMutex
	cache  fsutil.FileRangeSet
	dirty  fsutil.DirtySet
	// twins has, for each writable page of a shared file, what the server was last
	// known to have. Only bytes that differ are written, so that the host's survive.
	twins map[uint64][]byte
}

// eachPage visits the parts of the copied pages that lie in a range. dataMu is held for all that follows.
func (in *inode) eachPage(r memmap.MappableRange, visit func(offset uint64, page []byte)) {
	if r.Length() == 0 { // as in a read at the end of the file
		return
	}
	for seg := in.cache.LowerBoundSegment(r.Start); seg.Ok() && seg.Start() < r.End; seg = seg.NextSegment() {
		part := seg.Range().Intersect(r)
		blocks, _ := in.fs.memory.MapInternal(seg.FileRangeOf(part), hostarch.ReadWrite) // the kernel's own memory is mapped already
		for offset := part.Start; !blocks.IsEmpty(); blocks = blocks.Tail() {
			for rest := blocks.Head().ToSlice(); len(rest) > 0; {
				size := min(uint64(len(rest)), pageSize-offset%pageSize)
				visit(offset, rest[:size])
				offset, rest = offset+size, rest[size:]
			}
		}
	}
}

func rangeOf(data []byte, offset uint64) memmap.MappableRange {
	return memmap.MappableRange{Start: offset, End: offset + uint64(len(data))}
}

// twinAt returns the twin of a part of a page, or nil.
func (in *inode) twinAt(offset uint64, length int) []byte {
	if twin := in.twins[hostarch.PageRoundDown(offset)]; twin != nil {
		return twin[offset%pageSize:][:length]
	}
	return nil
}

func (in *inode) markDirty(r memmap.MappableRange) {
	if in.dirty.KeepDirty(r); !in.shared.Load() {
		return
	}
	if in.twins == nil {
		in.twins = map[uint64][]byte{}
	}
	in.eachPage(r, func(offset uint64, page []byte) {
		if in.twins[offset] == nil {
			in.twins[offset] = slices.Clone(page[:pageSize])
		}
	})
}

func (in *inode) forgetPages(r memmap.MappableRange) {
	in.dirty.KeepClean(r)
	for offset := range in.twins {
		if r.Contains(offset) {
			delete(in.twins, offset)
		}
	}
}

// copyDiffering copies the bytes of from that differ from twin, or all if there is none.
func copyDiffering(to, from, twin []byte) {
	if twin == nil {
		copy(to, from)
	}
	for i := range twin {
		if from[i] != twin[i] {
			to[i] = from[i]
		}
	}
}

// addDirtyPages adds to what the server has what was written through a mapping.
func (in *inode) addDirtyPages(data []byte, start uint64) {
	r := rangeOf(data, start)
	for seg := in.dirty.LowerBoundSegment(r.Start); seg.Ok() && seg.Start() < r.End; seg = seg.NextSegment() {
		in.eachPage(seg.Range().Intersect(r), func(offset uint64, page []byte) {
			copyDiffering(data[offset-start:], page, in.twinAt(offset, len(page)))
		})
	}
}

// updatePages takes in what has been written to the server.
func (in *inode) updatePages(data []byte, start uint64) {
	in.eachPage(rangeOf(data, start), func(offset uint64, page []byte) {
		copy(page, data[offset-start:])
		copy(in.twinAt(offset, len(page)), data[offset-start:])
	})
}

func (in *inode) flush(ctx context.Context) error {
	if !in.paged.Load() {
		return nil
	}
	in.dataMu.Lock()
	defer in.dataMu.Unlock()
	return in.flushRange(ctx, memmap.MappableRange{End: never &^ (pageSize - 1)})
}

func (in *inode) flushRange(ctx context.Context, r memmap.MappableRange) error {
	if in.dirty.IsEmptyRange(r) {
		return nil
	}
	size, err := in.size()
	if err != nil {
		return err
	}
	return fsutil.SyncDirty(ctx, r, &in.cache, &in.dirty, uint64(size), in.fs.memory, in.writePages)
}

func (in *inode) writePages(_ context.Context, blocks safemem.BlockSeq, start uint64) (uint64, error) {
	lane := in.fs.client.Take()
	defer in.fs.client.Give(lane)
	data := lane.Data[:min(blocks.NumBytes(), filewire.MaxData)]
	request := filewire.Request{Op: filewire.Read, Handle: in.handle.Load(), Offset: int64(start), Length: int64(len(data))}
	if len(in.twins) > 0 {
		reply, err := exchange(lane, &request)
		if err != nil {
			return 0, err
		}
		clear(data[reply.Length:])
	}
	// The pages can change at any time, so each is read once.
	var sent []byte
	in.eachPage(rangeOf(data, start), func(offset uint64, page []byte) {
		twin := in.twinAt(offset, len(page))
		if len(in.twins) > 0 {
			sent = append(sent, page...)
			page = sent[len(sent)-len(page):]
		}
		copyDiffering(data[offset-start:], page, twin)
	})
	request.Op, request.Handle = filewire.Write, in.writer.Load()
	in.version.Add(1)
	reply, err := exchange(lane, &request)
	for at := uint64(0); at < min(uint64(len(sent)), uint64(reply.Length)); at += pageSize {
		copy(in.twinAt(start+at, int(pageSize)), sent[at:min(at+pageSize, uint64(reply.Length))])
	}
	return uint64(reply.Length), err
}

// reloadPages takes in that the host has written to the file.
func (in *inode) reloadPages(context.Context) {
	in.dataMu.Lock()
	defer in.dataMu.Unlock()
	if in.cache.IsEmpty() {
		return
	}
	lane := in.fs.client.Take()
	defer in.fs.client.Give(lane)
	for seg := in.cache.FirstSegment(); seg.Ok(); seg = seg.NextSegment() {
		for start := seg.Start(); start < seg.End(); start += filewire.MaxData {
			data := lane.Data[:min(seg.End()-start, filewire.MaxData)]
			request := filewire.Request{Op: filewire.Read, Handle: in.handle.Load(), Offset: int64(start), Length: int64(len(data))}
			reply, err := exchange(lane, &request)
			if err != nil {
				return
			}
			clear(data[reply.Length:])
			in.eachPage(rangeOf(data, start), func(offset uint64, page []byte) {
				theirs, twin := data[offset-start:][:len(page)], in.twinAt(offset, len(page))
				copyDiffering(page, theirs, twin)
				copy(twin, theirs)
			})
		}
	}
}

// truncated takes in that the sandbox has given the file a new length.
func (in *inode) truncated(size uint64) {
	defer in.version.Add(1)
	if !in.paged.Load() {
		return
	}
	end, _ := hostarch.PageRoundUp(size)
	beyond := memmap.MappableRange{Start: end, End: never &^ (pageSize - 1)}
	in.mapsMu.Lock()
	defer in.mapsMu.Unlock()
	in.mappings.Invalidate(beyond, memmap.InvalidateOpts{InvalidatePrivate: true})
	in.dataMu.Lock()
	defer in.dataMu.Unlock()
	in.cache.Truncate(size, in.fs.memory)
	in.forgetPages(beyond)
	clear(in.twinAt(size, int(end-size)))
}
