package e2b

import (
	"context"
	"net/http"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/egress"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/fleet"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/keys"
)

// Fleet holds a server's sandboxes: on this machine, or in a cluster. Its errors
// reach a client only if they are a *refusal.Error.
type Fleet interface {
	// Key returns the key of a secret, or keys.ErrUnknown.
	Key(ctx context.Context, secret string) (keys.Key, error)
	// Create gives one sandbox to all of a key's calls with the same attempt,
	// unless that is empty, for as long as the sandbox lasts.
	Create(ctx context.Context, key keys.Key, settings fleet.Settings, attempt string) (fleet.Info, error)
	// Get returns a key's sandbox. Find returns any key's, or else nil, with a refusal if it can say why.
	Get(ctx context.Context, key keys.Key, id string) (Sandbox, error)
	Find(ctx context.Context, id string) (Sandbox, error)
	All() []Sandbox
	List(ctx context.Context, key keys.Key) ([]fleet.Info, error)
	Snapshots(ctx context.Context, key keys.Key) ([]*fleet.Snapshot, error)
	DeleteSnapshot(ctx context.Context, key keys.Key, name string) error
	Counts() fleet.Counts
	Close() error
}

// Sandbox serves one request. fleet.Sandbox documents each method.
type Sandbox interface {
	Info() fleet.Info
	Kill(ctx context.Context, reason string) error
	Connect(ctx context.Context, key keys.Key, timeout time.Duration, filesOnly bool) (resumed bool, err error)
	SetTimeout(ctx context.Context, timeout time.Duration) error
	SetEgress(ctx context.Context, options egress.Options, internet *bool) error
	Samples(ctx context.Context) ([]fleet.Sample, error)
	Pause(ctx context.Context, key keys.Key, filesOnly bool) error
	Fork(ctx context.Context, key keys.Key, copies int, timeout time.Duration) ([]fleet.Forked, error)
	Snapshot(ctx context.Context, key keys.Key, name string, filesOnly bool) (*fleet.Snapshot, error)
	Reach(ctx context.Context) (Ports, error)
}

// Ports reaches the port of a running sandbox that a URL names, whatever its host.
type Ports interface {
	http.RoundTripper
	// Over returns the refusal that explains a failure if the run is over, and
	// else nil. A connection may break first, so it waits for that until ctx ends.
	Over(ctx context.Context) error
}
