package glassroom

import (
	"context"

	"github.com/glassroom-sandbox/glassroom/internal/store/snapshot"
	"github.com/glassroom-sandbox/glassroom/internal/supervisor"
)

// ErrSnapshotMemory is Start's error for a snapshot whose memory could not be
// loaded. Its files can still be restored, with Config.FilesOnly.
var ErrSnapshotMemory = snapshot.ErrMemory

// SnapshotOptions changes what Snapshot does. The zero value saves everything.
type SnapshotOptions struct {
	// FilesOnly leaves out the memory and the processes.
	FilesOnly bool
	// Final keeps the sandbox frozen after a success, for the caller to Kill. If it
	// ran on, a restore would repeat what it did, such as a request to the outside.
	Final bool
	// Then, if set, is called once the snapshot is on disk. If it fails, so does
	// Snapshot, and the sandbox runs on.
	Then func() error
}

// Snapshot saves the sandbox in dir, which must be missing or empty, for
// Config.Restore. The sandbox is frozen meanwhile and then runs on, also if this
// fails or ctx ends. It needs Config.Daemon, gvisor or microvm, an ephemeral root
// and no writable folder of the host but for volumes; otherwise the error matches
// ErrUnsupported. With audit.encrypt_to, the snapshot is encrypted with a key of Config.StateDir.
func (s *Sandbox) Snapshot(ctx context.Context, dir string, options SnapshotOptions) error {
	return publicError(s.inner.Save(ctx, dir, supervisor.Saving(options)))
}

// CheckSnapshot returns nil if the sandbox can be saved, and otherwise the reason.
func (s *Sandbox) CheckSnapshot() error { return s.inner.Savable() }

// Resumed reports whether the sandbox has the processes of Config.Restore, and not only its files.
func (s *Sandbox) Resumed() bool { return s.inner.Resumed() }
