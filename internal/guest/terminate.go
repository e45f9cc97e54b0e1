package guest

import (
	"os"
	"strconv"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/guest/child"
)

// terminate ends a command's process group or, with zero, the whole workload. A
// shell dies of SIGTERM at once, so it waits for all, not only for the command.
func (f *family) terminate(leader int, grace time.Duration) {
	if leader > 1 {
		child.TerminateGroup(leader, grace)
		return
	}
	own := 1
	if f.daemon.Load() != nil {
		own++
	}
	child.Terminate(-1, grace, func() bool { return countProcesses() > own })
}

func countProcesses() (count int) {
	entries, _ := os.ReadDir("/proc") // without them there is nobody to wait for
	for _, entry := range entries {
		if _, err := strconv.Atoi(entry.Name()); err == nil {
			count++
		}
	}
	return count
}
