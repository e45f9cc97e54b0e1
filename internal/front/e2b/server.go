// Package e2b is the HTTP side of `glassroom serve`: E2B's control plane, and
// the proxy to each sandbox's ports. It runs on the host. Every key, token and
// signature is checked here, before anything reaches a sandbox.
package e2b

import (
	"context"
	"crypto/sha256"
	"errors"
	"log"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/fleet"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/keys"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
)

// Config is what a server needs.
type Config struct {
	// Notice is told what the operator should know, from any goroutine.
	Notice func(text string)
	// Domain, with a port if it needs one, is what follows PORT-ID. in a preview link.
	Domain string
	// OpenMetrics serves /metrics to callers without a key.
	OpenMetrics bool
	// UnsupportedHint is added to each refusal of what is not supported.
	UnsupportedHint string
}

// Server is safe for concurrent use.
type Server struct {
	config    Config
	fleet     *fleet.Fleet
	mux       *http.ServeMux
	dashboard http.Handler // or nil
	rates     rates
	strangers strangers
	traffic   traffic
	buffers   buffers
	metrics   *metrics
	inFlight  atomic.Int64
	draining  atomic.Bool
}

// New returns a server for a backend's sandboxes. Serve closes the backend.
func New(backend fleet.Backend, config Config) *Server {
	s := &Server{config: config, fleet: fleet.New(backend, config.Notice), mux: http.NewServeMux()}
	s.rates.byKey, s.traffic.counts = map[string]*rate.Limiter{}, map[trafficKey]int{}
	s.strangers.byAddress, s.strangers.knownKeys = map[netip.Prefix]*rate.Limiter{}, map[[sha256.Size]byte]bool{}
	s.metrics = newMetrics(s)
	s.route()
	return s
}

// ServeHTTP sends a request to a sandbox if it names one, and else to the control plane.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	to, isTraffic := s.target(r)
	counted := &statusWriter{ResponseWriter: w, requests: s.metrics.requests, plane: "control"}
	if isTraffic {
		counted.plane = "sandbox"
	}
	defer s.inFlight.Add(-1)
	switch {
	case s.inFlight.Add(1) > maxRequests:
		s.fail(counted, r, refusal.New(http.StatusServiceUnavailable, "the server has %d requests under way already", maxRequests))
	case isTraffic:
		s.serveTraffic(counted, r, to)
	default:
		s.mux.ServeHTTP(counted, r)
	}
}

// SetDashboard serves a dashboard under /glassroom/. Call it before Serve. It shares the
// server's origin, which is safe only while sanitize keeps a sandbox's answers from running there.
func (s *Server) SetDashboard(dashboard http.Handler) {
	s.dashboard = dashboard
	s.mux.Handle("GET /{$}", http.RedirectHandler(dashboardPath, http.StatusFound))
}

// Authenticate returns the key of a secret, or keys.ErrUnknown, and counts a request against its rate.
func (s *Server) Authenticate(ctx context.Context, secret string) (keys.Key, error) {
	key, err := s.fleet.Key(ctx, secret)
	if err != nil {
		return key, err
	}
	return key, s.rates.take(key)
}

// drainTime is how long requests under way have to finish at a shutdown.
const drainTime = 5 * time.Second

// Serve serves until ctx ends, then shuts down: it refuses new work, lets
// requests finish, and closes the fleet.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	server := &http.Server{
		Handler:           s,
		MaxHeaderBytes:    maxHeader,
		ReadHeaderTimeout: headerTimeout,
		IdleTimeout:       10 * time.Minute,
		ErrorLog:          log.New(noticeWriter(s.config.Notice), "", 0),
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	var err error
	select {
	case err = <-failed:
	case <-ctx.Done():
	}
	s.draining.Store(true)
	s.awaitRequests(drainTime)
	err = errors.Join(err, s.fleet.Close())
	s.awaitRequests(time.Second) // attached clients are told what became of their sandboxes
	last, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
	defer cancel()
	_ = server.Shutdown(last) // it only lets finished answers out
	return errors.Join(err, server.Close())
}

func (s *Server) awaitRequests(wait time.Duration) {
	for end := time.Now().Add(wait); s.inFlight.Load() > 0 && time.Now().Before(end); {
		time.Sleep(10 * time.Millisecond)
	}
}

type noticeWriter func(string)

func (n noticeWriter) Write(p []byte) (int, error) {
	n(strings.TrimSpace(string(p)))
	return len(p), nil
}
