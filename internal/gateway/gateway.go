// Package gateway is a sandbox's only way to the network. It answers lookups,
// decides each connection and request by the policy, and records them. It runs
// on the host, in the supervisor, and all that it reads is hostile.
package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpproxy"

	"github.com/glassroom-sandbox/glassroom/internal/gateway/approval"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/budget"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/ca"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/dns"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/link"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/quota"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/registry"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/scrub"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/secrets"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/upstream"
	"github.com/glassroom-sandbox/glassroom/internal/record/event"
	"github.com/glassroom-sandbox/glassroom/internal/wire/netplan"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// Config is what a gateway needs. Only Policy, Rules and Events are required.
type Config struct {
	Policy *policy.Policy
	// Rules is Policy compiled.
	Rules  *policy.Rules
	Events event.Sink
	// Upstream is how the caller reaches the network.
	Upstream Upstream

	Secrets *secrets.Broker
	Budget  *budget.Budget
	// Approver answers for a person. Without one, all that would ask is refused.
	Approver *approval.Queue
	Screen   *scrub.Screen
	// Lineage is for a sandbox that can be saved.
	Lineage *Lineage
	// Steerable says that Steer may let out more than Policy does.
	Steerable bool
	// Attended says that a person works with the run, and may well allow a port whose TLS is not inspected.
	Attended bool
	// Hint, if set, returns what to tell the workload after a rule has refused its request to a host and port.
	Hint func(rule, hostPort string) string
	// Images are offered to the sandbox's Docker engine, if the policy has one.
	Images registry.Store

	// Network and Now replace the real network and clock in tests, and PullPatience how long a pull waits in silence.
	Network      upstream.Network
	Now          func() time.Time
	PullPatience time.Duration
}

// Upstream has the caller's settings for reaching the network.
type Upstream struct {
	Proxy httpproxy.Config
	// RootFile has roots that are trusted besides the system's.
	RootFile string
}

// UpstreamFrom reads the usual variables through getenv.
func UpstreamFrom(getenv func(string) string) Upstream {
	either := func(name string) string { return cmp.Or(getenv(name), getenv(strings.ToLower(name))) }
	return Upstream{
		Proxy: httpproxy.Config{
			HTTPSProxy: cmp.Or(either("HTTPS_PROXY"), either("ALL_PROXY")),
			HTTPProxy:  cmp.Or(either("HTTP_PROXY"), either("ALL_PROXY")),
			NoProxy:    either("NO_PROXY"),
		},
		RootFile: getenv("SSL_CERT_FILE"),
	}
}

// Gateway serves one sandbox.
type Gateway struct {
	config  Config
	dns     dns.Server
	lookups lookups
	rates   quota.Rates
	upload  *quota.Upload

	authority *ca.Authority      // nil if nothing will ever be let out, and there is no registry
	registry  *registry.Registry // nil without a Docker engine
	routing   atomic.Pointer[routing]
	open      openConnections

	// ctx ends at Cut, and every connection ends with it.
	ctx   context.Context
	cut   context.CancelFunc
	epoch atomic.Pointer[epoch]

	// sending counts the unread connections whose clients may have more to say,
	// and relayed the writes made for them.
	sending, relayed atomic.Int64

	mu     sync.Mutex
	link   *link.Link
	closed bool
	active sync.WaitGroup // connections; added to under mu
}

// New returns a gateway. It fails if a file that the policy names is unusable.
func New(config Config) (*Gateway, error) {
	if config.Now == nil {
		config.Now = time.Now
	}
	g := &Gateway{config: config, upload: &quota.Upload{Limit: config.Policy.Limits.Upload, Events: config.Events}}
	g.dns.Allow = g.lookup
	if config.Lineage != nil {
		if err := g.dns.Names.Load(config.Lineage.Names); err != nil {
			return nil, err
		}
	}
	var err error
	if config.Policy.Docker.Engine && config.Images != nil {
		g.registry = g.newRegistry()
	}
	if letsOut(config.Policy) || config.Steerable || g.registry != nil {
		if g.authority, err = g.config.newAuthority(); err != nil {
			return nil, err
		}
	}
	first, err := g.newRouting(config.Policy, config.Rules, config.Secrets)
	if err != nil {
		return nil, err
	}
	g.routing.Store(first)
	g.ctx, g.cut = context.WithCancel(context.Background())
	g.epoch.Store(g.newEpoch(nil))
	return g, nil
}

// Serve takes over the gateway's end of the sandbox's packet link, and serves
// it in the background until Close.
func (g *Gateway) Serve(file *os.File, framing netplan.Framing) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.link != nil || g.closed {
		file.Close()
		return errors.New("the gateway has served a link already")
	}
	l, err := link.Serve(file, framing, traffic{g})
	if err != nil {
		return fmt.Errorf("start the gateway: %w", err)
	}
	g.link = l
	return nil
}

// Cut drops every connection, and refuses and records whatever is tried later.
func (g *Gateway) Cut() { g.cut() }

// Close stops the gateway. When it returns, every event has been recorded.
func (g *Gateway) Close() {
	g.drain()
	g.cut()
	g.mu.Lock()
	g.closed = true
	l := g.link
	g.mu.Unlock()
	if l != nil {
		l.Close()
	}
	g.active.Wait()
	if g.registry != nil {
		g.registry.Close()
	}
	for r := g.routing.Load(); r != nil && r.proxy != nil; r = r.before {
		r.proxy.Close()
	}
}

// drain lets out what a program wrote just before it ended, as a kernel would.
func (g *Gateway) drain() {
	const (
		step    = 5 * time.Millisecond
		silence = 100 * time.Millisecond
		longest = 5 * time.Second
	)
	start := time.Now()
	for moved, seen := start, g.relayed.Load(); g.sending.Load() > 0 && g.ctx.Err() == nil; time.Sleep(step) {
		if now := g.relayed.Load(); now != seen {
			moved, seen = time.Now(), now
		}
		if time.Since(moved) > silence || time.Since(start) > longest {
			return
		}
	}
}

// enter counts a connection, unless the gateway is closed.
func (g *Gateway) enter() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.closed {
		g.active.Add(1)
	}
	return !g.closed
}
