package kernelfs

import (
	"sync"
	"time"

	"gvisor.dev/gvisor/pkg/context"

	"github.com/glassroom-sandbox/glassroom/internal/wire/filewire"
)

const (
	aheadSize = 64 << 10
	// aheadLife is short, because inotify does not tell of a write through a mapping.
	aheadLife = 500 * time.Microsecond
)

var aheadBuffers = sync.Pool{New: func() any { return new([aheadSize]byte) }}

// readAhead is bytes that came with an open, or with a small read, for the reads that follow at once.
type readAhead struct {
	buffer *[aheadSize]byte
	start  int64
	length int
	// next is where the last read ended.
	next int64

	// They are good while nothing has changed since these, which are from before they were asked for.
	own            bool
	version, syncs uint64
	fetched        time.Duration
}

// startReadAhead notes the moment before a request. in is nil if the file is not open yet.
func (fs *filesystem) startReadAhead(in *inode, own bool) readAhead {
	ahead := readAhead{own: own, syncs: fs.syncs.Load()}
	if in != nil {
		ahead.version = in.version.Load()
	}
	return ahead
}

func (a *readAhead) fill(offset int64, data []byte) {
	a.buffer = aheadBuffers.Get().(*[aheadSize]byte)
	a.start, a.length, a.fetched = offset, copy(a.buffer[:], data), now()
}

func (a *readAhead) drop() {
	if a.buffer != nil {
		aheadBuffers.Put(a.buffer)
		a.buffer = nil
	}
}

// follows reports whether a read goes on where the last one ended.
func (a *readAhead) follows(offset int64) bool { return offset == a.next }

// from returns the bytes from an offset on, if they are still good. last says that the file ends with them.
func (a *readAhead) from(in *inode, offset int64) (data []byte, last, ok bool) {
	end := a.start + int64(a.length)
	last = a.length < aheadSize
	switch {
	case a.buffer == nil, offset < a.start, offset > end, offset == end && !last:
	case a.version != in.version.Load(), in.paged.Load():
	// In this order: changes that are no longer pending have been counted.
	case a.own || now()-a.fetched < aheadLife && !in.fs.client.Pending() && a.syncs == in.fs.syncs.Load():
		return a.buffer[offset-a.start : a.length], last, true
	}
	return nil, false, false
}

func (f *regularFile) readMoreAhead(ctx context.Context, offset int64) (data []byte, last, ok bool) {
	in := f.inode
	f.ahead.drop()
	s := f.begin()
	useful := in.writers == 0 && (s.traits.Own || s.named() && s.tellsOfChanges()) && !in.paged.Load()
	f.ahead = in.fs.startReadAhead(in, s.traits.Own)
	if in.fs.end(ctx); !useful {
		return nil, false, false
	}
	lane := in.fs.client.Take()
	defer in.fs.client.Give(lane)
	reply, err := exchange(lane, &filewire.Request{Op: filewire.Read, Handle: in.handle.Load(), Offset: offset, Length: aheadSize})
	if err != nil {
		return nil, false, false
	}
	f.ahead.fill(offset, lane.Data[:reply.Length])
	return f.ahead.buffer[:f.ahead.length], f.ahead.length < aheadSize, true
}
