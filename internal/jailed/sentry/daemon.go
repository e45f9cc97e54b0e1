package sentry

import (
	"slices"

	"gvisor.dev/gvisor/pkg/sentry/kernel"
	pb "gvisor.dev/gvisor/pkg/sentry/seccheck/points/points_go_proto"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
)

// startsDaemon reports whether an exec is the guest init's, of its own
// executable, as the daemon. That is no command of the workload's, so no rule
// judges it. Only a fork of the guest init shares the open file that it runs from.
func (w *watcher) startsDaemon(t *kernel.Task, info *pb.ExecveInfo) bool {
	if !w.Daemon || !slices.Equal(info.Argv, []string{control.DaemonRole}) {
		return false
	}
	own, guests := executableOf(t), executableOf(t.Kernel().GlobalInit().Leader())
	if own != nil {
		defer own.DecRef(t)
	}
	if guests != nil {
		defer guests.DecRef(t)
	}
	if own == nil || own != guests {
		return false
	}
	stat, err := own.Stat(t, identifying)
	return err == nil && isBinary(&stat, info)
}

func executableOf(t *kernel.Task) (file *vfs.FileDescription) {
	t.WithMuLocked(func(t *kernel.Task) {
		if memory := t.MemoryManager(); memory != nil {
			file = memory.Executable()
		}
	})
	return file
}
