package wasm

import (
	"github.com/tetratelabs/wazero/experimental"
	"golang.org/x/sys/unix"
)

// memory is a module's one linear memory. It grows in place and only up to the
// limit, so that is enforced without a cgroup, and untouched pages cost nothing.
type memory struct {
	limit uint64
	// full is called when the limit refuses.
	full func()

	reserved []byte
	granted  bool
	// refusedAtStart says that the first request was refused.
	refusedAtStart bool
}

// Allocate implements experimental.MemoryAllocator. Reallocate reports a failure.
func (m *memory) Allocate(_, most uint64) experimental.LinearMemory {
	m.reserved, _ = unix.Mmap(-1, 0, int(max(min(most, m.limit), 1)), unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	return m
}

// Reallocate returns nil to make memory.grow fail.
func (m *memory) Reallocate(size uint64) []byte {
	if size > m.limit {
		m.full()
	}
	if size > uint64(len(m.reserved)) || unix.Mprotect(m.reserved[:size], unix.PROT_READ|unix.PROT_WRITE) != nil {
		m.refusedAtStart = !m.granted
		return nil
	}
	m.granted = true
	return m.reserved[:size:size]
}

// Free does nothing: the jail ends with its module.
func (m *memory) Free() {}
