package glassroom

import (
	"context"
	"errors"
	"io"
	"iter"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/record/seal"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/supervisor"
)

// followEvery is how often Events looks for more.
const followEvery = 50 * time.Millisecond

// Events yields a run's events from the first, and with follow waits for more until the run ends.
// It reads the record, so a slow caller neither loses events nor slows the sandbox.
// It goes on after an error that matches audit.ErrMalformed, and stops after any other, such as ctx's.
func (s State) Events(ctx context.Context, run string, follow bool) iter.Seq2[audit.Event, error] {
	return func(yield func(audit.Event, error) bool) {
		found, record, err := s.openRecord(run)
		if err != nil {
			yield(audit.Event{}, err)
			return
		}
		defer record.Close()
		events, live := audit.NewReader(record), follow
		for ctx.Err() == nil {
			e, err := events.Next()
			switch {
			case !errors.Is(err, io.EOF):
				if !yield(e, err) || err != nil && !errors.Is(err, audit.ErrMalformed) {
					return
				}
			case !live:
				return
			case found.Alive():
				time.Sleep(followEvery)
			default:
				live = false // it may have written more just before it ended
			}
		}
		yield(audit.Event{}, ctx.Err())
	}
}

// OpenRecord opens a run's record, decrypted if need be, for audit.NewReader or audit.Verify.
func (s State) OpenRecord(run string) (io.ReadCloser, error) {
	_, record, err := s.openRecord(run)
	return record, err
}

func (s State) openRecord(name string) (*store.Run, io.ReadCloser, error) {
	run, err := s.find(name)
	if err != nil {
		return nil, nil, err
	}
	identities, err := seal.ReadIdentities(s.IdentityFiles)
	if err != nil {
		return nil, nil, err
	}
	record, err := seal.OpenRecord(run, identities)
	return run, record, err
}

// SendEvents sends the events that still wait for the audit sinks of a run's
// policy. getenv, such as os.Getenv, gives the sinks' tokens and the proxy.
func (s State) SendEvents(ctx context.Context, run string, getenv func(string) string) error {
	found, err := s.find(run)
	if err != nil {
		return err
	}
	return supervisor.SendSpool(ctx, found, getenv)
}
