package supervisor

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/store"
)

func (s *Sandbox) openStore() (err error) {
	if s.config.StateDir == "" {
		return errors.New("no state folder is set")
	}
	if s.store, err = store.Open(s.config.StateDir); err != nil {
		return err
	}
	if s.config.Dir != "" {
		if s.config.Dir, err = filepath.EvalSymlinks(s.config.Dir); err != nil {
			return fmt.Errorf("finding the current folder: %w", err)
		}
	}
	return nil
}

// recoverRuns only reports what it cannot clean up, which is no reason to refuse this run.
func (s *Sandbox) recoverRuns() error {
	s.warn(Recover(s.store))
	return nil
}

func (s *Sandbox) createRun() error {
	// A variable given with -e may contain a real secret.
	stored := s.policy.Clone()
	for name := range stored.Env {
		stored.Env[name] = "(not kept)"
	}
	encoded, err := json.Marshal(stored)
	if err != nil {
		return err
	}
	info := store.Info{
		Name: s.config.Name, Folder: cmp.Or(s.config.Dir, s.policy.Workspace.Path, "/"), Project: s.findProject(),
		Workspace: string(s.policy.Workspace.Mode), Level: string(s.policy.Level), PolicyFile: s.config.PolicyFile,
		Isolation: string(s.policy.Isolation), Emulated: s.policy.Emulate, Image: s.policy.Image, ImageDigest: s.imageDigest,
		Home: s.policy.Home, EncryptTo: s.policy.Audit.EncryptTo, Owner: s.config.Owner,
	}
	if s.config.Main != nil {
		for _, arg := range s.config.Main.Args {
			info.Command = append(info.Command, s.scrub(arg))
		}
	}
	if s.run, err = s.store.Create(info, encoded); err != nil {
		return err
	}
	s.result.ID = s.run.ID
	s.onClose(s.finishRun)
	return nil
}

func (s *Sandbox) finishRun() error {
	s.result.Duration = time.Since(s.run.Info().Started)
	return s.run.Finish(func(info *store.Info) {
		info.Exit, info.Reason, info.Ports = &s.result.Status, s.result.Reason, nil
		info.Blocked, info.Alerts, info.Changes = s.result.BlockedCount, len(s.result.Alerts), s.workspace.changes
	})
}
