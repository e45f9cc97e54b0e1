package pod

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/fleet"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/runner"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/templates"
	"github.com/glassroom-sandbox/glassroom/internal/front/kube/wire"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/store/snapshot"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// sandbox is the pod's only one. The fronts check keys and quotas, and keep what it saves.
type sandbox struct {
	config Config
	setup  wire.Setup
	// finish ends life, and makes Serve return.
	life    context.Context
	finish  context.CancelFunc
	secrets storedSecrets
	// run is nil until a launch has succeeded.
	run atomic.Pointer[runner.Run]

	// mu is locked through each change, which may take seconds.
	mu       sync.Mutex
	warm     *runner.Run // started before it has a client
	claimed  bool
	about    fleet.About
	timer    *time.Timer
	revision int64
}

// change carries out a request, with no other beside it, and describes the sandbox as that leaves it.
func (s *sandbox) change(ctx context.Context, req wire.Request) (reply wire.Reply, err error) {
	if r := s.run.Load(); r != nil && req.Op == wire.OpKill {
		r.End(req.Reason) // at once, so that a snapshot under way gives up
	}
	s.secrets.set(req.Secrets) // at once, and before any rule that needs them
	s.mu.Lock()
	defer s.mu.Unlock()
	switch r := s.run.Load(); {
	case req.Op == wire.OpLaunch && req.Launch != nil:
		err = s.launch(ctx, *req.Launch, req.SnapshotKey)
	case r == nil:
		err = errors.New("the pod has no sandbox yet")
	case r.Ended():
		err = r.CheckRunning()
	default:
		err = s.apply(ctx, r, req)
	}
	if r := s.run.Load(); r != nil {
		s.revision++
		reply.State = wire.State{Revision: s.revision, Started: s.about.Started, End: s.about.End, Size: r.Size}
		reply.State.Resumed, reply.State.AboutVersion = r.Resumed(), wire.AboutVersion
		reply.Over = r.Ended()
	}
	return reply, err
}

func (s *sandbox) apply(ctx context.Context, r *runner.Run, req wire.Request) (err error) {
	switch req.Op {
	case wire.OpDescribe, wire.OpDial, wire.OpSetSecrets:
	case wire.OpSetTimeout, wire.OpExtend:
		if end := time.Now().Add(req.Timeout); req.Op == wire.OpSetTimeout || end.After(s.about.End) {
			s.endAt(end)
		}
	case wire.OpSetEgress:
		err = r.SetEgress(req.Egress, req.Internet, s.secrets.get)
	case wire.OpPause:
		err = s.pause(req.FilesOnly, store.ReasonPaused, false)
	case wire.OpSave:
		err = r.Save(ctx, filepath.Join(s.config.Dir, req.Folder), glassroom.SnapshotOptions{FilesOnly: req.FilesOnly})
	default:
		err = fmt.Errorf("the call %.40q is not known; build the image again", req.Op)
	}
	return err
}

func (s *sandbox) start(ctx context.Context, p *policy.Policy, t templates.Template, from runner.Origin) (*runner.Run, error) {
	r, err := s.config.Start(ctx, p, from)
	if err != nil {
		return nil, err
	}
	return r, r.Prepare(ctx, t)
}

var errClaimed = errors.New("the pod has had a sandbox already")

// launch works once, whatever the fronts believe of whose pod this is. If it fails, the pod ends.
func (s *sandbox) launch(ctx context.Context, l wire.Launch, snapshotKey []byte) error {
	if s.claimed {
		return errClaimed
	}
	s.claimed = true
	r, err := s.assignRun(ctx, l, snapshotKey)
	if err != nil {
		s.finish()
		return err
	}
	s.about = l.About
	s.about.Started = time.Now().UTC()
	s.run.Store(r)
	s.endAt(s.about.Started.Add(l.Timeout))
	go func() {
		<-r.Done()
		s.finish()
	}()
	return nil
}

func (s *sandbox) assignRun(ctx context.Context, l wire.Launch, snapshotKey []byte) (*runner.Run, error) {
	filter, err := l.About.Filter(s.secrets.get)
	if err == nil && !l.Resume {
		err = filter.Within(s.config.Policy)
	}
	if err != nil {
		return nil, err
	}
	p, t, from := s.config.Policy, s.setup.Template, runner.Origin{}
	if l.About.Template.Owner != "" {
		t = l.About.Template
		if p, err = t.PolicyWithin(p); err != nil {
			return nil, err
		}
	}
	if l.From != "" {
		if err := snapshot.SetKey(s.config.Store, snapshotKey); err != nil {
			return nil, err
		}
		from = runner.Origin{Dir: filepath.Join(s.config.Dir, wire.RestoreFolder), FilesOnly: l.FilesOnly, OfTemplate: l.OfTemplate, Filter: filter}
	}
	if from.Volumes, err = s.volumesOf(l); err != nil {
		return nil, err
	}
	r := s.warm
	if r != nil && (l.From != "" || t.Owner != "" || from.Volumes != nil) {
		r.Kill(runner.ReasonUnused)
	}
	if r == nil || r.Ended() {
		if r, err = s.start(ctx, p, t, from); err != nil {
			return nil, err
		}
	}
	return r, r.Assign(ctx, l.About, filter)
}

func (s *sandbox) volumesOf(l wire.Launch) (volumes []glassroom.Volume, err error) {
	for _, m := range l.About.Mounts {
		v := glassroom.Volume{ID: m.ID, Target: m.Path, Quota: l.VolumeQuota}
		v.Ledger = filepath.Join(s.config.VolumesDir, wire.LedgerFolder, l.Ledger)
		if v.Source, err = filepath.EvalSymlinks(filepath.Join(s.config.VolumesDir, m.ID)); err != nil {
			return nil, err
		}
		volumes = append(volumes, v)
	}
	return volumes, nil
}

// endAt sets the timer, within the policy's limit. The caller has locked mu.
func (s *sandbox) endAt(end time.Time) {
	end = s.about.LimitEnd(end, s.config.Policy)
	s.about.End = end
	if s.timer != nil {
		s.timer.Stop()
	}
	s.timer = time.AfterFunc(time.Until(end), func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.about.End.Equal(end) {
			s.expire(runner.ReasonPausedAtTimeout, runner.ReasonLostAtTimeout, store.ReasonTimeout)
		}
	})
}

// expire pauses or ends the sandbox, as its client chose for the timeout. The caller has locked mu.
func (s *sandbox) expire(reasonIfPaused, reasonIfLost, reasonIfEnded string) {
	r := s.run.Load()
	if s.about.AutoPause && !r.Ended() {
		if err := s.pause(s.about.AutoPauseFilesOnly, reasonIfPaused, true); err != nil {
			s.config.Notice("saving sandbox " + s.about.ID + ": " + err.Error())
			r.End(reasonIfLost)
		}
	}
	r.End(reasonIfEnded)
}

func (s *sandbox) pause(filesOnly bool, reason string, lastChance bool) error {
	dir := filepath.Join(s.config.Dir, wire.PausedFolder)
	_, err := s.run.Load().Pause(context.Background(), dir, glassroom.SnapshotOptions{FilesOnly: filesOnly}, reason, lastChance)
	return err
}

// stop returns when no run is left.
func (s *sandbox) stop() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.claimed = true
	r := s.run.Load()
	if s.warm != nil && s.warm != r {
		s.warm.End(runner.ReasonUnused)
	}
	if r == nil {
		return nil
	}
	s.expire(store.ReasonPaused+", as its pod was stopped", "its pod was stopped, and could not save it", "its pod was stopped")
	result, err := r.Wait()
	s.config.Notice("sandbox " + s.about.ID + " has stopped: " + result.Reason)
	return err
}
