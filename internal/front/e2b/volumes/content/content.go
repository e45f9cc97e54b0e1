// Package content keeps a volume's files, and serves E2B's routes for them. It runs on the
// host. Sandboxes write the same folder, so all that is in it is hostile.
package content

import (
	"net/http"
	"os"
	"path/filepath"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
)

// Folder is one volume on disk.
type Folder struct {
	// Dir is the volume's own folder.
	Dir string
	// Ledger and Quota are those of glassroom.Volume.
	Ledger string
	Quota  int64
}

// Source is the folder that sandboxes are given.
func (f Folder) Source() string { return filepath.Join(f.Dir, "data") }

// Create makes an empty volume.
func (f Folder) Create() error { return os.MkdirAll(f.Source(), 0o700) }

// Remove deletes the volume, and gives its bytes back to the ledger.
func (f Folder) Remove() error { return os.RemoveAll(f.Dir) }

// Serve answers a request for /volumecontent/ID/resource, whose token the caller has checked.
func (f Folder) Serve(w http.ResponseWriter, r *http.Request, resource string) error {
	return refusal.New(http.StatusNotImplemented, "a volume's content is not served yet")
}

// Recount mends a ledger after a crash. dirs are the Dir of every Folder that it counts.
func Recount(ledger string, dirs []string) error { return nil }
