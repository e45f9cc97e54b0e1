package supervisor

import (
	"errors"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/recorder"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/timeline"
	"github.com/glassroom-sandbox/glassroom/policy"
)

type recordPart struct {
	recorder *recorder.Recorder
}

// openRecord sets s.events. The record closes after everything that writes to it.
func (s *Sandbox) openRecord() error {
	key, err := recorder.LoadKey(s.store)
	if err != nil {
		return err
	}
	rec, err := recorder.Open(recorder.Options{
		Path: s.run.RecordPath(), Run: s.run.ID, Key: key, Scrub: s.scrub, Failed: s.fail,
		ChangesOnly: s.policy.Audit.Files == policy.AuditChanges,
	})
	if err != nil {
		return err
	}
	s.record.recorder, s.events = rec, rec
	info := s.run.Info()
	rec.Record(audit.Event{
		Kind: audit.RunStart, Target: timeline.Command(info.Command), Argv: info.Command, Cwd: info.Folder,
		Isolation: info.Isolation, Image: info.Image, ImageDigest: info.ImageDigest,
	})
	s.onClose(func() error {
		err := rec.Close(audit.Event{Exit: &s.result.Status, Reason: s.result.Reason})
		tally := rec.Tally()
		s.result.Blocked, s.result.BlockedCount, s.result.Alerts = tally.Targets, tally.Blocked, tally.Alerts
		return err
	})
	return nil
}

// watchRecord runs once s.spec and s.commandRules are whole, before the sandbox boots.
func (s *Sandbox) watchRecord() error { return nil }

// Recover cleans up after the runs whose supervisor died.
func Recover(st *store.Store) error {
	return st.Recover(func(run *store.Run) error {
		key, err := recorder.LoadKey(st)
		if err != nil {
			return err
		}
		return errors.Join(sweepLimits(run), recorder.CloseCrashed(run.RecordPath(), run.ID, key))
	})
}
