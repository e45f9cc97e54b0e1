package isolation

import (
	"context"
	"io"
	"os"

	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

// Saver is an Instance that can be saved with its running processes.
type Saver interface {
	// AllowSaving comes before Boot, which then goes on from what was saved. It
	// is for a Spec with an ephemeral root and no Share that can be written, but for volumes.
	AllowSaving(from Saved)
	// Save writes the changes to the root as a tar archive, and the whole state
	// of the sandbox, as of one moment. The sandbox then runs on.
	Save(ctx context.Context, files io.Writer, memory [wall.MemoryParts]io.Writer) ([]wall.Mapped, error)
}

// Saved is what Save wrote. The zero value is a fresh start. Boot takes the files over.
type Saved struct {
	// At most one is set. Memory includes the files too. Files may be a pipe.
	Files  *os.File
	Memory []*os.File
	// Generation counts the restores that Memory has been through, with this one.
	Generation int
	// OneStream has Save write all of the memory to its first part. Memory is then that alone, and may be a pipe.
	OneStream bool
}
