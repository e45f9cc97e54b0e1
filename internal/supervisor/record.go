package supervisor

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/gateway"
	"github.com/glassroom-sandbox/glassroom/internal/record/monitor"
	"github.com/glassroom-sandbox/glassroom/internal/record/recorder"
	"github.com/glassroom-sandbox/glassroom/internal/record/seal"
	"github.com/glassroom-sandbox/glassroom/internal/record/sinks"
	"github.com/glassroom-sandbox/glassroom/internal/record/timeline"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// recordPart is the way of an event: monitor, recorder, sinks.
type recordPart struct {
	monitor  *monitor.Monitor
	recorder *recorder.Recorder
	sinks    *sinks.Forwarder // nil only if it failed to start
}

// sinkGrace is how long the end of a run waits for its sinks.
const sinkGrace = 3 * time.Second

// openRecord sets s.events. The record closes after everything that writes to it.
func (s *Sandbox) openRecord() error {
	key, err := recorder.LoadKey(s.store)
	if err != nil {
		return err
	}
	stored, err := s.run.Policy()
	if err != nil {
		return err
	}
	r, info := &s.record, s.run.Info()
	r.recorder, err = recorder.Open(recorder.Options{
		Path: s.run.RecordPath(), Run: s.run.ID, Key: key, Scrub: s.scrub, Failed: s.fail,
		ChangesOnly: s.policy.Audit.Files == policy.AuditChanges, MaxBytes: int64(s.policy.Audit.MaxSize),
		Wrote: func() { r.sinks.Wake() },
	})
	if err != nil {
		return err
	}
	r.monitor = monitor.New(monitor.Config{
		Sandbox: s.asIntended(), Next: r.recorder, Contain: s.containBreach, Baseline: s.baseline(stored, info.Command),
	})
	s.events = r.monitor
	s.onClose(s.closeRecord)
	config, err := sinkConfig(s.store, s.policy, s.getenv)
	if err == nil {
		r.sinks, err = sinks.Start(config, s.run.ID, s.run.RecordPath(), r.recorder.Contents())
	}
	s.events.Record(audit.Event{
		Kind: audit.RunStart, Target: timeline.Command(info.Command), Argv: info.Command, Cwd: info.Folder,
		Isolation: info.Isolation, Emulated: info.Emulated, Image: info.Image, ImageDigest: info.ImageDigest,
		PolicyDigest: fmt.Sprintf("sha256:%x", sha256.Sum256(stored)),
	})
	return err
}

// checkRecipients refuses a key that the end of the run could not encrypt to.
func (s *Sandbox) checkRecipients() error {
	_, err := seal.ParseRecipients(s.policy.Audit.EncryptTo)
	return err
}

// baseline is nil for a sandbox without a main command: those have nothing in common.
func (s *Sandbox) baseline(stored []byte, command []string) *monitor.Baseline {
	if !s.policy.Alerts.Baseline || len(command) == 0 {
		return nil
	}
	baseline, err := monitor.LoadBaseline(s.store, stored, command)
	s.warn(err)
	return baseline
}

// watchRecord runs once s.spec and s.commandRules are whole, before the sandbox boots.
func (s *Sandbox) watchRecord() error {
	s.record.monitor.Describe(s.asIntended())
	return nil
}

// asIntended tells the monitor what the policy means in this sandbox. Of the
// walls' own plan it takes only the folders that the policy does not name.
func (s *Sandbox) asIntended() monitor.Sandbox {
	proxy := gateway.UpstreamFrom(s.getenv).Proxy
	intended := monitor.Sandbox{
		Policy: s.policy, Rules: s.rules, Commands: s.commandRules, Proxied: proxy.HTTPProxy != "" || proxy.HTTPSProxy != "",
		Own: append([]string{"/dev", "/proc"}, s.spec.Writable()...),
	}
	if s.spec.ScratchHome {
		intended.Own = append(intended.Own, s.spec.Root.Home)
	}
	// An image's links may lead a mount anywhere, so only named folders are judged.
	intended.AnyRoot = s.spec.Root.Base != ""
	for _, share := range s.spec.Shares {
		switch {
		case share.Target == s.project():
			intended.Made = madeIn(share)
			if share.Mode != wall.WriteThrough { // there the workload can change what git tracks before the monitor looks
				intended.Hidden = s.hidesInWorkspace
			}
		case share.Mode != wall.ReadOnly && !slices.Contains(s.policy.Filesystem.Read, share.Target):
			intended.Own = append(intended.Own, share.Target, share.Source)
		}
	}
	return intended
}

func breachReason(e audit.Event) string {
	return fmt.Sprintf("was contained after a breach of %s", e.Rule)
}

func (s *Sandbox) containBreach(e audit.Event) {
	if s.hooks.Containing != nil {
		s.hooks.Containing()
	}
	s.contain(breachReason(e))
	// closeRecord does this again and reports a failure; here it is in case of a crash.
	_ = s.keepAsEvidence()
}

func (s *Sandbox) keepAsEvidence() error {
	return s.run.Update(func(info *store.Info) { info.Evidence = true })
}

func (s *Sandbox) closeRecord() error {
	r := &s.record
	var errs []error
	// The run may have ended by itself before the breach was seen.
	if breach, ok := r.monitor.Breach(); ok {
		s.result.Status, s.result.Reason = StatusKilled, s.scrub(breachReason(breach))
		errs = append(errs, s.keepAsEvidence())
	}
	millis := time.Since(s.run.Info().Started).Milliseconds()
	// A run that Glassroom failed says nothing of what the command usually does.
	if s.ending().err == nil {
		s.warn(r.monitor.Finish(millis))
	}
	errs = append(errs, r.recorder.End(audit.Event{Exit: &s.result.Status, Reason: s.result.Reason, Millis: millis}))
	tally := r.recorder.Tally()
	s.result.Blocked, s.result.BlockedCount, s.result.Alerts = tally.Targets, tally.Blocked, tally.Alerts
	s.warn(r.sinks.Close(sinkGrace))
	return errors.Join(append(errs, r.recorder.Release(), seal.Seal(s.run))...)
}

// Recover cleans up after the runs whose supervisor died, and encrypts again
// those that a command which died had opened.
func Recover(st *store.Store) error {
	return st.Recover(func(run *store.Run) error {
		if run.Info().State != store.Crashed || run.Info().Sealed {
			return seal.Seal(run)
		}
		key, err := recorder.LoadKey(st)
		// If it died while sealing, the record has ended already.
		if _, statErr := os.Lstat(run.RecordPath() + store.SealedSuffix); err == nil && statErr != nil {
			err = recorder.CloseCrashed(run.RecordPath(), run.ID, key)
		}
		if err = errors.Join(err, sweepLimits(run)); err != nil {
			return err
		}
		return seal.Seal(run)
	})
}
