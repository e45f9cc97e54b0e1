package daemon

import (
	"net/http"

	"golang.org/x/sys/unix"
)

// metrics tells the host what it cannot measure: how much of the root has been written.
func metrics(w http.ResponseWriter, _ *http.Request) error {
	var root unix.Statfs_t
	if err := unix.Statfs("/", &root); err != nil {
		return err
	}
	writeJSON(w, http.StatusOK, map[string]uint64{"disk_used": (root.Blocks - root.Bfree) * uint64(root.Bsize)})
	return nil
}
