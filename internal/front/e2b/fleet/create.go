package fleet

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"net/http"
	"strings"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/egress"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/keys"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/templates"
	"github.com/glassroom-sandbox/glassroom/internal/gateway"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// DefaultTimeout is the SDKs' own. They send it when their caller chose none.
const DefaultTimeout = 5 * time.Minute

// Settings are what a client chooses. Their maps and slices are never changed in place.
type Settings struct {
	// TemplateID names a template or a snapshot.
	TemplateID string            `json:"template_id"`
	Timeout    time.Duration     `json:"timeout"`
	Metadata   map[string]string `json:"metadata,omitempty"`
	Env        map[string]string `json:"env,omitempty"`
	AutoPause  bool              `json:"auto_pause,omitempty"`
	AutoResume bool              `json:"auto_resume,omitempty"`
	// AutoPauseFilesOnly is the FilesOnly of an automatic pause.
	AutoPauseFilesOnly bool `json:"auto_pause_files_only,omitempty"`
	// Internet is nil if the client did not say.
	Internet *bool          `json:"internet,omitempty"`
	Egress   egress.Options `json:"egress,omitzero"`
	// Private ports need the traffic token.
	Private    bool   `json:"private,omitempty"`
	MaskHost   string `json:"mask_host,omitempty"`
	HTTPSPorts []int  `json:"https_ports,omitempty"`
}

func (s Settings) filter() (*egress.Filter, error) {
	return s.Egress.Compile(s.Internet == nil || *s.Internet)
}

// filterWithin is filter for settings that a client has just sent.
func (s Settings) filterWithin(p *policy.Policy) (*egress.Filter, error) {
	filter, err := s.filter()
	if err != nil {
		return nil, err
	}
	return filter, filter.Within(p)
}

// CheckTimeout refuses a time that a client chose and the policy does not give.
func CheckTimeout(timeout time.Duration, limit policy.Duration) error {
	if limit > 0 && timeout > limit.Std() && timeout != DefaultTimeout {
		return refusal.New(http.StatusForbidden, "the server's policy lets a sandbox run for %s at a stretch (limits.time); ask for a shorter timeout", limit)
	}
	return nil
}

// Create starts a sandbox from one of the key's snapshots, or else a template.
func (f *Fleet) Create(ctx context.Context, key keys.Key, settings Settings) (*Sandbox, error) {
	if snapshot := f.holdSnapshot(key, settings.TemplateID); snapshot != nil {
		defer snapshot.inUse.RUnlock()
		return f.create(ctx, key, NewAbout(key, snapshot.Under(settings), snapshot.Template), saved{f.path("snapshots", snapshot.Folder, stateFolder), snapshot.FilesOnly})
	}
	t, err := f.templates.Get(strings.TrimSuffix(settings.TemplateID, ":"+defaultTag))
	if errors.Is(err, templates.ErrNotFound) {
		return nil, refusal.New(http.StatusNotFound, "template %.140q was not found; the server's operator can add it with `glassroom template create`", settings.TemplateID)
	} else if err != nil {
		return nil, err
	}
	settings.TemplateID = t.Name
	return f.create(ctx, key, NewAbout(key, settings, t), saved{})
}

// NewAbout gives a sandbox that is yet to start its id and its tokens.
func NewAbout(key keys.Key, settings Settings, t templates.Template) About {
	return About{V: aboutVersion, ID: NewID(), Owner: key.ID, Settings: settings, Template: t, AccessToken: rand.Text(), TrafficToken: rand.Text()}
}

func (f *Fleet) create(ctx context.Context, key keys.Key, a About, from saved) (*Sandbox, error) {
	settings := a.Settings
	if err := f.begin(); err != nil {
		return nil, err
	}
	defer f.work.Done()
	p, err := a.Template.Under(f.config.Policy)
	if err != nil {
		return nil, err
	}
	filter, err := settings.filterWithin(p)
	if err = errors.Join(err, CheckTimeout(settings.Timeout, p.Limits.Time)); err != nil {
		return nil, err
	}
	if settings.AutoPause {
		// A pause at the timeout is never refused, so the quota is held here.
		if err := f.takeStored(key); err != nil {
			return nil, err
		}
		f.addStored(key.ID, -1)
	}
	return f.admit(ctx, key, a, p, filter, from, settings.Timeout)
}

// admit launches a sandbox and lists it. The caller has begun an operation.
func (f *Fleet) admit(ctx context.Context, key keys.Key, a About, p *policy.Policy, filter *egress.Filter, from saved, timeout time.Duration) (*Sandbox, error) {
	s := f.newSandbox(a)
	s.changing.Lock()
	defer s.changing.Unlock()
	if err := s.launch(ctx, key, p, filter, from, timeout); err != nil {
		return nil, err
	}
	f.mu.Lock()
	closing := f.closing.Err() != nil
	f.sandboxes[s.id] = s
	f.mu.Unlock()
	if closing {
		s.destroy("the server stopped before its client had it")
		return nil, errClosing()
	}
	return s, nil
}

// launch gives a sandbox that has no run a new one. The caller holds changing.
func (s *Sandbox) launch(ctx context.Context, key keys.Key, p *policy.Policy, filter *egress.Filter, from saved, timeout time.Duration) (err error) {
	f, was := s.fleet, s.Info()
	if !s.reserved {
		if err := f.takeRunning(key); err != nil {
			return err
		}
	}
	s.reserved = false
	defer func() {
		if err != nil {
			f.releaseRunning(key.ID)
		}
	}()
	var r *Run
	if from.dir == "" {
		if r = f.pool.take(f, was.Template, p); r != nil {
			f.warmHits.Add(1)
		} else {
			f.coldStarts.Add(1)
		}
	}
	if r == nil {
		// A restored workload runs at once, so it is narrowed from the start. A
		// template's commands are the operator's, and run as they do in the pool.
		var narrowing gateway.Narrowing
		if from.dir != "" {
			narrowing = filter
		}
		if r, err = f.start(ctx, was.Template, p, from, narrowing); err != nil {
			return err
		}
	}
	if from.dir == "" {
		r.Narrow(filter)
	}
	env := map[string]string{}
	maps.Copy(env, was.Env)
	env["E2B_SANDBOX"], env["E2B_SANDBOX_ID"], env["E2B_TEMPLATE_ID"] = "true", s.id, was.TemplateID
	assigned := make(chan error, 1)
	go func() { assigned <- r.Assign(key.ID, s.id) }()
	if was.AutoPause {
		err = r.checkSavable() // now, and not when the timeout would lose its work
	}
	if err := errors.Join(err, r.setVariables(ctx, env), <-assigned); err != nil {
		r.end("it could not be handed to its client")
		return err
	}
	started := time.Now().UTC()
	end := started.Add(timeout)
	if was.Interrupted {
		started, end = was.Started, was.End
	}
	r.sandbox = s.id
	s.mu.Lock()
	s.run, s.policy, s.stalled = r, p, false
	s.about.Size, s.about.Started, s.about.Run, s.about.Interrupted = r.size, started, r.ID(), false
	s.mu.Unlock()
	s.endAt(end)
	f.work.Go(func() { s.mourn(r) })
	return nil
}
