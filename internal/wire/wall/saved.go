package wall

// MemoryParts counts the streams of a saved state: the kernel's structures, an
// index of pages, and the pages. Apart, they are written and loaded in parallel.
const MemoryParts = 3

// Mapped is a read-only file, such as a library, that a saved process has in its
// memory. The state does not include its bytes. The sandbox's kernel reports it.
type Mapped struct {
	Path string `json:"path"` // inside
	Size int64  `json:"size"`
	// Modified is in nanoseconds since 1970.
	Modified int64 `json:"modified"`
}
