package fleet

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/account"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/egress"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/keys"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/templates"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// The errors by which a backend says that it is in the wrong state for a call. A Fleet turns them into refusals.
var (
	ErrPaused       = errors.New("the sandbox is paused")
	ErrRunning      = errors.New("the sandbox is running")
	ErrSnapshotGone = errors.New("the snapshot has been deleted")
)

// Backend runs and stores sandboxes. It is safe for concurrent use. Only it can count
// and change at once, so it calls CheckRunning and CheckStored itself.
type Backend interface {
	// Key returns the key of a secret, and KeyByID that with an id, or else keys.ErrUnknown.
	Key(ctx context.Context, secret string) (keys.Key, error)
	KeyByID(ctx context.Context, id string) (keys.Key, error)
	// Revoked reports whether a key is known to be gone.
	Revoked(ctx context.Context, id string) bool
	// Accounts has what keys keep besides their sandboxes.
	Accounts() account.Store
	// SecretsChanged returns once a key's running sandboxes use its secrets as they are now.
	SecretsChanged(ctx context.Context, key keys.Key) error
	// Template is one of the operator's. It returns templates.ErrNotFound for an unknown name.
	Template(name string) (templates.Template, error)
	// Policy returns that of a template's sandboxes.
	Policy(t templates.Template) (*policy.Policy, error)

	// BuildImage builds under the policy of t, and counts as a running sandbox meanwhile.
	BuildImage(ctx context.Context, key keys.Key, t templates.Template, recipe templates.Recipe, log templates.Log) (templates.Image, error)
	// TidyImages removes a key's images that no kept build, sandbox or snapshot has. With caches, its bases and steps go too.
	TidyImages(ctx context.Context, owner string, isKept func(build string) bool, caches bool) error
	// ImageBytes is what all of them take, or zero if the backend does not store them itself.
	ImageBytes(owner string) (int64, error)

	// Start starts a new sandbox under p, from a snapshot unless that is nil.
	Start(ctx context.Context, key keys.Key, about About, p *policy.Policy, from *Snapshot) (Info, error)
	// Get returns a key's sandbox as it is now. Find, which is for traffic, returns any key's, and may be a moment behind.
	Get(ctx context.Context, key keys.Key, id string) (Sandbox, error)
	Find(ctx context.Context, id string) (Sandbox, error)
	// All returns every key's sandboxes as Find would, and List one key's as Get would, in no order.
	All() []Sandbox
	List(ctx context.Context, key keys.Key) ([]Info, error)
	// Logs reads the record of a key's sandbox.
	Logs(ctx context.Context, key keys.Key, id string, q LogQuery) ([]LogEntry, error)

	// ListSnapshots returns a key's snapshots, in no order. Unless id is empty, it may leave out those with another.
	ListSnapshots(ctx context.Context, key keys.Key, id string) ([]*Snapshot, error)
	// RemoveSnapshot leaves alone the sandboxes that were started from it. One that is gone is no error.
	RemoveSnapshot(ctx context.Context, snapshot *Snapshot) error
	// CountStored counts a key's paused sandboxes and snapshots.
	CountStored(key keys.Key) int

	Counts() Counts
	Close() error
}

// Sandbox is a backend's sandbox, for the length of one request. The methods from
// SetTimeout on return ErrPaused unless it is running.
type Sandbox interface {
	Info() Info
	// Kill returns when the sandbox, running or paused, is gone.
	Kill(ctx context.Context, reason string) error
	// Resume returns ErrRunning unless the sandbox is paused. With filesOnly it comes back without its processes.
	Resume(ctx context.Context, key keys.Key, timeout time.Duration, filesOnly bool) error
	// Samples returns those of the present run, oldest first. A paused sandbox has none.
	Samples(ctx context.Context) ([]Sample, error)

	// SetTimeout moves the sandbox's end to a time from now. With onlyLater it never brings the end nearer.
	SetTimeout(ctx context.Context, timeout time.Duration, onlyLater bool) error
	// SetEgress replaces the network options, and drops the sandbox's open connections.
	SetEgress(ctx context.Context, options egress.Options, internet *bool) error
	// Pause stores the sandbox and ends its run. With filesOnly its memory is not stored.
	Pause(ctx context.Context, key keys.Key, filesOnly bool) error
	// Save stores a copy of the sandbox, which runs on.
	Save(ctx context.Context, key keys.Key, snapshot *Snapshot) error
	// Ports is for a use that lasts until ctx ends.
	Ports(ctx context.Context) (Ports, error)
}

// Ports reaches the port of a running sandbox that a URL names, whatever its host.
type Ports interface {
	http.RoundTripper
	// WhyEnded returns a refusal that says why the run has ended, or nil if it has
	// not. A connection may break first, so it waits for the end until ctx is done.
	WhyEnded(ctx context.Context) error
}

// IsPortClosed reports whether an error is PortClosed, also as a pod has sent it.
func IsPortClosed(err error, port int) bool {
	refused, ok := errors.AsType[*refusal.Error](err)
	return ok && refused.Message == PortClosed(port).Error()
}

// PortClosed refuses a request to a port on which nothing answered.
func PortClosed(port int) error {
	return refusal.New(http.StatusBadGateway, "the sandbox is running, but its port is not open: nothing listens on %d", port)
}

// NewTransport returns the http.RoundTripper of a Ports.
func NewTransport(dial func(ctx context.Context, port int) (net.Conn, error)) *http.Transport {
	return &http.Transport{
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			_, text, _ := net.SplitHostPort(address)
			port, err := strconv.Atoi(text)
			if err != nil {
				return nil, err
			}
			return dial(ctx, port)
		},
		DisableCompression:     true,
		MaxIdleConns:           32,
		MaxIdleConnsPerHost:    16,
		MaxResponseHeaderBytes: 64 << 10,
		// The peer is inside the sandbox, whose certificates are its own.
		TLSClientConfig: &tls.Config{InsecureSkipVerify: true},
	}
}
