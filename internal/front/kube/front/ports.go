package front

import (
	"context"
	"errors"
	"net/http"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/fleet"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/front/kube/wire"
)

// Ports asks the API server nothing while the caches show a healthy sandbox, so
// traffic flows when that is slow or away.
func (s *sandbox) Ports(ctx context.Context) (fleet.Ports, error) {
	f := s.front
	if s.Phase != running || f.mayHaveStopped(s.record) {
		if err := s.refresh(ctx); err != nil {
			return nil, err
		}
	}
	return &ports{sandbox: s}, s.whileRunning(ctx, func() (err error) {
		if s.mayPause() && f.mayHaveStopped(s.record) {
			_, err = s.call(ctx, wire.Request{Op: wire.OpDescribe}) // it waits for a pause that is under way
		}
		return err
	})
}

// ports carries one request.
type ports struct {
	*sandbox
	asked bool
	ended error
}

// WhyEnded asks the pod, unless a failed request has done so.
func (p *ports) WhyEnded(ctx context.Context) error {
	if !p.asked && ctx.Err() == nil {
		_ = p.describe(ctx) // p.ended has what matters of it
	}
	return p.ended
}

// describe asks the pod how its sandbox is. A pod stays a moment after its sandbox to say why.
func (p *ports) describe(ctx context.Context) error {
	reply, err := p.call(ctx, wire.Request{Op: wire.OpDescribe})
	p.note(err)
	if p.ended != nil && reply.Refusal != nil {
		p.ended = reply.Refusal
	}
	return err
}

func (p *ports) note(cause error) {
	p.asked = true
	if errors.Is(cause, errChanged) {
		p.ended = fleet.NotFound(p.id)
	}
}

func (p *ports) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx, l := req.Context(), p.front.connTo(p.Pod)
	resp, err := l.transport.RoundTrip(req)
	if _, refused := errors.AsType[*refusal.Error](err); err == nil || refused || ctx.Err() != nil {
		p.asked = err != nil
		return resp, err
	}
	// Was it the port that failed, or the pod?
	var cause error
	if errors.Is(err, errUnreachable) {
		cause = p.explainUnreachable(ctx, err)
		p.note(cause)
	} else {
		cause = p.describe(ctx)
	}
	return nil, errors.Join(cause, err)
}
