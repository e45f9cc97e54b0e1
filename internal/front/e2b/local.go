package e2b

import (
	"context"
	"errors"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/egress"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/fleet"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/keys"
)

// Open serves this machine's sandboxes. It starts a first sandbox to show that
// the policy works, and brings back what an earlier server left.
func Open(ctx context.Context, config Config) (*Server, error) {
	f, err := fleet.Open(config.Config)
	if err != nil {
		return nil, err
	}
	if err := f.Prime(ctx); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	f.Restore()
	s := newServer(config, &localFleet{Fleet: f, keys: keys.Open(config.Store)})
	s.routeDashboard()
	return s, nil
}

// localFleet is the Fleet of one machine.
type localFleet struct {
	*fleet.Fleet
	keys    keys.Ring
	repeats repeats
}

func (f *localFleet) Key(_ context.Context, secret string) (keys.Key, error) {
	return f.keys.Find(secret)
}

func (f *localFleet) Create(ctx context.Context, key keys.Key, settings fleet.Settings, attempt string) (fleet.Info, error) {
	sandbox, err := f.repeats.once(f.Fleet, [2]string{key.ID, attempt}, func() (*fleet.Sandbox, error) { return f.Fleet.Create(ctx, key, settings) })
	if err != nil {
		return fleet.Info{}, err
	}
	return sandbox.Info(), nil
}

func (f *localFleet) Get(_ context.Context, key keys.Key, id string) (Sandbox, error) {
	sandbox, err := f.Fleet.Get(key, id)
	return localSandbox{sandbox}, err
}

func (f *localFleet) Find(_ context.Context, id string) (Sandbox, error) {
	if sandbox := f.Fleet.Find(id); sandbox != nil {
		return localSandbox{sandbox}, nil
	}
	return nil, f.Gone(id)
}

func (f *localFleet) All() (all []Sandbox) {
	for _, sandbox := range f.Fleet.All() {
		all = append(all, localSandbox{sandbox})
	}
	return all
}

func (f *localFleet) List(_ context.Context, key keys.Key) ([]fleet.Info, error) {
	return f.Fleet.List(key), nil
}

func (f *localFleet) Snapshots(_ context.Context, key keys.Key) ([]*fleet.Snapshot, error) {
	return f.Fleet.Snapshots(key), nil
}

func (f *localFleet) DeleteSnapshot(_ context.Context, key keys.Key, name string) error {
	return f.Fleet.DeleteSnapshot(key, name)
}

type localSandbox struct{ *fleet.Sandbox }

func (s localSandbox) Kill(_ context.Context, reason string) error {
	s.Sandbox.Kill(reason)
	return nil
}

func (s localSandbox) SetTimeout(_ context.Context, timeout time.Duration) error {
	return s.Sandbox.SetTimeout(timeout)
}

func (s localSandbox) SetEgress(_ context.Context, options egress.Options, internet *bool) error {
	return s.Sandbox.SetEgress(options, internet)
}

func (s localSandbox) Samples(ctx context.Context) ([]fleet.Sample, error) {
	return s.Sandbox.Samples(ctx), nil
}

func (s localSandbox) Reach(ctx context.Context) (Ports, error) { return s.Sandbox.Reach(ctx) }
