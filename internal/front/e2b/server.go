// Package e2b is the HTTP side of `glassroom serve`: E2B's control plane, and
// the proxy to each sandbox's ports. It runs on the host. Every key, token and
// signature is checked here, before anything reaches a sandbox.
package e2b

import (
	"context"
	"errors"
	"log"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/net/netutil"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/fleet"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/front/web"
)

// Config is what a server needs.
type Config struct {
	fleet.Config
	// Domain, with a port if it needs one, is what follows PORT-ID. in a preview link.
	Domain string
	// OpenMetrics serves /metrics to callers without a key.
	OpenMetrics bool
	// Instead is added to each refusal of what is not supported.
	Instead string
	// Dashboard says who opens it, and under which names.
	Dashboard Dashboard
}

// Server is safe for concurrent use.
type Server struct {
	config   Config
	fleet    Fleet
	mux      *http.ServeMux
	rates    rates
	traffic  traffic
	buffers  buffers
	counters counters
	draining atomic.Bool
}

// Over serves a fleet that is elsewhere. Of config.Config it takes only Notice,
// and it has no dashboard.
func Over(f Fleet, config Config) *Server {
	s := newServer(config, f)
	s.mux.HandleFunc(web.Prefix, func(w http.ResponseWriter, r *http.Request) { s.fail(w, r, unsupported(noDashboard)) })
	return s
}

func newServer(config Config, f Fleet) *Server {
	s := &Server{config: config, fleet: f, mux: http.NewServeMux()}
	s.route()
	return s
}

// ServeHTTP sends a request to a sandbox if it names one, and else to the control plane.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	to, isTraffic := s.addressee(r)
	counted := &statusWriter{ResponseWriter: w, counts: &s.counters.control}
	if isTraffic {
		counted.counts = &s.counters.traffic
	}
	defer s.counters.underWay.Add(-1)
	switch {
	case s.counters.underWay.Add(1) > maxRequests:
		s.fail(counted, r, refusal.New(http.StatusServiceUnavailable, "the server has %d requests under way already", maxRequests))
	case isTraffic:
		s.fail(counted, r, s.carry(counted, r, to))
	default:
		s.mux.ServeHTTP(counted, r)
	}
}

// drainTime is how long requests under way have to finish at a shutdown.
const drainTime = 5 * time.Second

// Serve serves until ctx ends, then shuts down: it refuses new work, lets
// requests finish, and closes the fleet.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	server := &http.Server{
		Handler:           s,
		MaxHeaderBytes:    maxHeader,
		ReadHeaderTimeout: headTimeout,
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

func (s *Server) awaitRequests(patience time.Duration) {
	for end := time.Now().Add(patience); s.counters.underWay.Load() > 0 && time.Now().Before(end); {
		time.Sleep(10 * time.Millisecond)
	}
}

// Limit bounds the connections that a listener has open. More wait their turn.
func Limit(listener net.Listener) net.Listener {
	return netutil.LimitListener(listener, 2*maxRequests)
}

type noticeWriter func(string)

func (n noticeWriter) Write(p []byte) (int, error) {
	n(strings.TrimSpace(string(p)))
	return len(p), nil
}
