package front

import (
	"context"
	"errors"
	"net/http"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/fleet"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/front/kube/cluster"
	"github.com/glassroom-sandbox/glassroom/internal/front/kube/wire"
)

// Reach asks the API server nothing while the mirrors show a healthy sandbox, so
// traffic flows when that is slow or away.
func (s *sandbox) Reach(ctx context.Context) (e2b.Ports, error) {
	f := s.front
	if s.Phase != running || f.inDoubt(s.record) {
		if err := s.refresh(ctx); err != nil {
			return nil, err
		}
	}
	err := s.steadily(ctx, func() (err error) {
		if s.Phase == running && s.mayPause() && f.inDoubt(s.record) {
			_, err := s.ask(ctx, wire.Request{Op: wire.OpDescribe}) // it waits for a pause that is under way
			return err
		} else if s.Phase == running {
			return nil
		} else if !s.About.AutoResume || s.About.FilesOnly {
			return fleet.ErrPaused(s.id, http.StatusNotFound)
		}
		key, known := f.keys.Get(cluster.KeyName(s.owner()))
		if !known {
			return fleet.NotFound(s.id)
		}
		s.record, err = f.resume(ctx, key.Key, s.record, max(s.About.Timeout, fleet.DefaultTimeout), false)
		return err
	})
	return &ports{sandbox: s}, err
}

// ports carries one request.
type ports struct {
	*sandbox
	asked bool
	ended error
}

// Over asks the pod, unless a failed request has done so.
func (p *ports) Over(ctx context.Context) error {
	if !p.asked && ctx.Err() == nil {
		_ = p.describe(ctx) // p.ended has what matters of it
	}
	return p.ended
}

// describe asks the pod how its sandbox is. One that is over lingers to say why.
func (p *ports) describe(ctx context.Context) error {
	reply, err := p.ask(ctx, wire.Request{Op: wire.OpDescribe})
	p.note(err)
	if p.ended != nil && reply.Refusal != nil {
		p.ended = reply.Refusal
	}
	return err
}

func (p *ports) note(cause error) {
	p.asked = true
	if errors.Is(cause, errMoved) {
		p.ended = fleet.NotFound(p.id)
	}
}

func (p *ports) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx, l := req.Context(), p.front.linkTo(p.Berth)
	resp, err := l.transport.RoundTrip(req)
	if _, refused := errors.AsType[*refusal.Error](err); err == nil || refused || ctx.Err() != nil {
		p.asked = err != nil
		return resp, err
	}
	// Was it the port that failed, or the pod?
	var cause error
	if errors.Is(err, errUnreachable) {
		cause = p.explainSilence(ctx, err)
		p.note(cause)
	} else {
		cause = p.describe(ctx)
	}
	return nil, errors.Join(cause, err)
}
