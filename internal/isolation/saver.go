package isolation

import (
	"context"
	"io"
	"os"
)

// Saver is an Instance that can be saved with its running processes.
type Saver interface {
	// AllowSaving comes before Boot, which then goes on from what was saved. It
	// is for a Spec with an ephemeral root and no Share that can be written.
	AllowSaving(from Saved)
	// Save writes the changes to the root as a tar archive, and the whole state
	// of the sandbox, as of one moment. The sandbox then runs on.
	Save(ctx context.Context, files io.Writer, memory [MemoryParts]io.Writer) ([]Mapped, error)
}

// MemoryParts counts the streams of a saved state: the kernel's structures, an
// index of pages, and the pages. Apart, they are written and loaded in parallel.
const MemoryParts = 3

// Saved is what Save wrote. The zero value is a fresh start. Boot takes the files over.
type Saved struct {
	// At most one is set. Memory holds the files too.
	Files  *os.File
	Memory []*os.File
	// Generation counts the restores that Memory has been through, with this one.
	Generation int
}

// Mapped is a read-only file, such as a library, that a saved process has in its
// memory. The state does not hold its bytes. The sandbox's kernel reports it.
type Mapped struct {
	Path string `json:"path"` // inside
	Size int64  `json:"size"`
	// Modified is in nanoseconds since 1970.
	Modified int64 `json:"modified"`
}
