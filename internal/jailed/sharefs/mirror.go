package sharefs

import (
	"io"
	"sync"
	"sync/atomic"
)

const (
	pageSize = 4096
	// maxMirrored bounds the pages of all mirrors together. A page that finds no room is written back whole.
	maxMirrored = 64 << 20 / pageSize
)

// mirror has a copy of each page that the machine has of a file, as it was before any store through
// a mapping. The machine writes such a page back whole, which would undo what the host has written to
// the rest of it. The copy tells which bytes to pass on.
type mirror struct {
	// mu is held across each read and write, so that the copies change in the order that the file does.
	mu sync.Mutex
	// users are the opens through which the file can be mapped for writing. With none, nothing is kept.
	users int
	pages map[uint64]*[pageSize]byte // by offset
}

func (m *mirror) join() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.users++; m.pages == nil {
		m.pages = map[uint64]*[pageSize]byte{}
	}
}

func (m *mirror) leave(total *atomic.Int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.users--; m.users == 0 {
		total.Add(-int64(len(m.pages)))
		m.pages = nil
	}
}

// throughPages runs a read or a write with the file's mirror, or with nil if it does not concern one.
// paged is false for one that goes past the machine's pages, which the machine marks with a lock owner.
func (*FS) throughPages(open *file, paged bool, transfer func(*mirror) (int, error)) (int, error) {
	m := &open.node.mirror
	m.mu.Lock()
	if paged && m.users > 0 {
		defer m.mu.Unlock()
		return transfer(m)
	}
	m.mu.Unlock()
	return transfer(nil)
}

// firstPage returns the offset of the page in which data starts, and the part of data in that page.
func firstPage(data []byte, offset uint64) (start uint64, part []byte) {
	return offset - offset%pageSize, data[:min(uint64(len(data)), pageSize-offset%pageSize)]
}

// note records that the machine's pages now have data at an offset.
func (m *mirror) note(data []byte, offset uint64, total *atomic.Int64) {
	for len(data) > 0 {
		start, part := firstPage(data, offset)
		if page := m.pages[start]; page != nil {
			copy(page[offset-start:], part)
		} else if len(part) == pageSize && total.Load() < maxMirrored {
			total.Add(1)
			m.pages[start] = new([pageSize]byte(part))
		}
		data, offset = data[len(part):], offset+uint64(len(part))
	}
}

// writeChanges passes on a write-back, and returns how much of it is done.
func (f *FS) writeChanges(open *file, m *mirror, data []byte, offset uint64) (done int, err error) {
	for done < len(data) {
		at := offset + uint64(done)
		start, part := firstPage(data[done:], at)
		if page := m.pages[start]; page != nil {
			err = f.writeDifference(open, page[at-start:], part, at)
		} else {
			err = f.writeAll(open, part, at)
		}
		if err != nil {
			return 0, err // the machine takes a short write-back for a whole one
		}
		done += len(part)
	}
	return done, nil
}

// writeDifference writes from the first byte that has changed to the last, and
// gives those between that have not the values that the host has now.
func (f *FS) writeDifference(open *file, before, after []byte, offset uint64) error {
	first, end := 0, len(after)
	for first < end && before[first] == after[first] {
		first++
	}
	for first < end && before[end-1] == after[end-1] {
		end--
	}
	if first == end {
		return nil
	}
	merged := make([]byte, end-first)
	if _, err := f.readAt(open, merged, offset+uint64(first)); err != nil {
		return err
	}
	for i := first; i < end; i++ {
		if before[i] != after[i] {
			merged[i-first] = after[i]
		}
	}
	return f.writeAll(open, merged, offset+uint64(first))
}

func (f *FS) writeAll(open *file, data []byte, offset uint64) error {
	n, err := open.handle.Write(f.ctx, data, offset)
	if err == nil && int(n) < len(data) {
		return io.ErrShortWrite
	}
	return err
}
