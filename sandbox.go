package glassroom

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/netip"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/supervisor"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// Sandbox is a run in progress. It is safe for concurrent use.
type Sandbox struct {
	inner *supervisor.Sandbox
}

// ID is the run's id.
func (s *Sandbox) ID() string { return s.inner.ID() }

// Main returns the process of Config.Main, or nil.
func (s *Sandbox) Main() *Process {
	if s.inner.Main() == nil {
		return nil
	}
	return &Process{s.inner.Main()}
}

// Publish offers a port of the sandbox on the host's loopback, and returns the
// host's port. A hostPort of zero takes any free one.
func (s *Sandbox) Publish(port, hostPort int) (int, error) {
	published, err := s.inner.Publish(port, hostPort)
	return published, publicError(err)
}

// Dial connects to a TCP port on the sandbox's loopback, without opening one on
// the host. ctx bounds only the connecting. Whatever answers is untrusted.
func (s *Sandbox) Dial(ctx context.Context, port int) (net.Conn, error) {
	conn, err := s.inner.Dial(ctx, port)
	return conn, publicError(err)
}

// RelayMCP stands between an MCP client and a server, on the stdio transport. It enforces
// the policy's tools and guards, and records each call. It returns when ctx or a
// side ends, and may leave a read of each side waiting. It can be called once.
func (s *Sandbox) RelayMCP(ctx context.Context, client, server io.ReadWriter) error {
	return s.inner.RelayMCP(ctx, client, server)
}

// RaiseBudget wakes a run that was suspended at its budget. An amount that is not zero replaces the policy's.
func (s *Sandbox) RaiseBudget(usd float64, tokens int64) error {
	return publicError(s.inner.RaiseBudget(usd, tokens))
}

// WhilePaused calls work while no process of the sandbox runs. It is for a caller that is about to be stopped
// itself, and so could enforce no limit. work must not use the sandbox.
func (s *Sandbox) WhilePaused(work func() error) error { return publicError(s.inner.WhilePaused(work)) }

// NetworkFilter restricts a sandbox's network further than its policy does. It
// can allow nothing that the policy blocks. Its methods are called from any goroutine.
type NetworkFilter interface {
	// Gate decides about a destination, as a policy.Gate does.
	Gate(host string, addr netip.Addr) policy.Decision
	// Headers are set on each inspected request to host, before the policy judges it.
	Headers(host string) http.Header
}

// SetNetworkFilter replaces Config.NetworkFilter, and drops the open connections.
func (s *Sandbox) SetNetworkFilter(filter NetworkFilter) { s.inner.Narrow(filter) }

// SetOwner replaces Config.Owner, and notes the id by which that owner knows the sandbox.
func (s *Sandbox) SetOwner(owner, id string) error { return s.inner.Assign(owner, id) }

// Usage is what a sandbox uses, as measured from the host.
type Usage struct {
	// CPU is the processor time so far.
	CPU time.Duration
	// Memory is in bytes, without file caches.
	Memory int64
	// Throttled counts the times that it was paused to keep to limits.cpus or limits.io.
	// A cgroup that limits I/O keeps no such count.
	Throttled int64
}

// Usage measures the sandbox.
func (s *Sandbox) Usage() Usage {
	sample := s.inner.Sample()
	return Usage{CPU: sample.CPU, Memory: sample.Memory, Throttled: sample.Throttled}
}

// Done is closed as soon as the run ends. Wait returns later, after the clean-up.
func (s *Sandbox) Done() <-chan struct{} { return s.inner.Ending() }

// Err returns nil until Done is closed, and then an *EndedError.
func (s *Sandbox) Err() error {
	if !s.inner.Ended() {
		return nil
	}
	status, reason := s.inner.Cause()
	return &EndedError{status, reason}
}

// Wait returns when the sandbox is gone. An error says what Glassroom failed to
// do, and the Result is filled in all the same.
func (s *Sandbox) Wait() (Result, error) {
	result, err := s.inner.Wait()
	return Result(result), err
}

// Kill ends the run at once, with status 137 and the given reason. It does not wait.
func (s *Sandbox) Kill(reason string) { s.inner.Kill(reason) }

// Close destroys the sandbox and waits until it is gone. Its changes and its record stay.
// Processes that are still running get SIGTERM, and a second to clean up.
func (s *Sandbox) Close() error {
	s.inner.Close()
	_, err := s.inner.Wait()
	return err
}
