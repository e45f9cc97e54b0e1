package supervisor

import (
	"context"
	"errors"
	"fmt"
)

// Snapshot saves the sandbox in dir, which must not exist yet. The sandbox runs on.
func (s *Sandbox) Snapshot(context.Context, string) error {
	return fmt.Errorf("taking a snapshot: %w", errors.ErrUnsupported)
}

func (s *Sandbox) openSnapshot() error {
	if s.config.Restore != "" {
		return fmt.Errorf("restoring a snapshot: %w", errors.ErrUnsupported)
	}
	return nil
}
