// Package server is the HTTP side of `glassroom serve`: E2B's control plane, and
// the proxy to each sandbox's ports. It runs on the host. Every key, token and
// signature is checked here, before anything reaches a sandbox.
package server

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

	"github.com/glassroom-sandbox/glassroom/internal/server/fleet"
	"github.com/glassroom-sandbox/glassroom/internal/server/keys"
	"github.com/glassroom-sandbox/glassroom/internal/server/refusal"
)

// Config is what a server needs.
type Config struct {
	fleet.Config
	// Domain, with a port if it needs one, is what follows PORT-ID. in a preview link.
	Domain string
	// OpenMetrics serves /metrics to callers without a key.
	OpenMetrics bool
	// Dashboard says who opens it, and under which names.
	Dashboard Dashboard
}

// Server is safe for concurrent use.
type Server struct {
	config   Config
	fleet    *fleet.Fleet
	keys     keys.Ring
	mux      *http.ServeMux
	rates    rates
	repeats  repeats
	buffers  buffers
	counters counters
	draining atomic.Bool
}

// Open recovers what an earlier server left, and starts a first sandbox to show that the policy works.
func Open(ctx context.Context, config Config) (*Server, error) {
	f, err := fleet.Open(config.Config)
	if err != nil {
		return nil, err
	}
	if err := f.Prime(ctx); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	s := &Server{config: config, fleet: f, keys: keys.Open(config.Store), mux: http.NewServeMux()}
	s.route()
	return s, nil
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
// requests finish, and pauses or ends every sandbox.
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
	for end := time.Now().Add(drainTime); s.counters.underWay.Load() > 0 && time.Now().Before(end); {
		time.Sleep(10 * time.Millisecond)
	}
	return errors.Join(err, s.fleet.Close(), server.Close())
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
