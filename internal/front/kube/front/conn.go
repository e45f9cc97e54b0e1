package front

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/fleet"
	"github.com/glassroom-sandbox/glassroom/internal/front/kube/wire"
)

const (
	dialTimeout = 3 * time.Second
	// connIdleTimeout is how long an unused connection to a pod is kept.
	connIdleTimeout = time.Minute
	// suspectFor is how long new sandboxes keep away from a node that did not answer.
	// By then Kubernetes has noticed a lost one.
	suspectFor = time.Minute
)

// errUnreachable is a pod that gave no answer.
var errUnreachable = errors.New("the pod does not answer")

// conns are a front's connections to pods.
type conns struct {
	mu       sync.Mutex
	byPod    map[string]*podConn
	suspects map[string]time.Time // nodes, until a time
}

// podConn reaches one pod. It connects when it is used.
type podConn struct {
	pod       podRef
	secret    secret
	transport *http.Transport
	used      time.Time // under conns.mu

	mu      sync.Mutex
	session *yamux.Session
	// failure is that of the last attempt to connect, which ended at failed.
	failure error
	failed  time.Time
}

func (f *Front) connTo(ref podRef) *podConn {
	cs := &f.conns
	cs.mu.Lock()
	defer cs.mu.Unlock()
	c := cs.byPod[ref.ID]
	if c == nil {
		c = &podConn{pod: ref, secret: f.secret}
		c.transport = fleet.NewTransport(c.dial)
		c.transport.IdleConnTimeout = connIdleTimeout
		cs.byPod[ref.ID] = c
	}
	c.used = time.Now()
	return c
}

// prune closes the connections that carry nothing and have not been asked for lately.
func (cs *conns) prune() {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	maps.DeleteFunc(cs.byPod, func(_ string, c *podConn) bool {
		if time.Since(c.used) < connIdleTimeout || !c.mu.TryLock() {
			return false
		}
		defer c.mu.Unlock()
		idle := c.session == nil || c.session.IsClosed() || c.session.NumStreams() == 0
		if idle && c.session != nil {
			go c.session.Close()
		}
		return idle
	})
}

func (cs *conns) suspect(node string) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	cs.suspects[node] = time.Now().Add(suspectFor)
}

func (cs *conns) suspected() []string {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	maps.DeleteFunc(cs.suspects, func(_ string, until time.Time) bool { return time.Now().After(until) })
	return slices.Sorted(maps.Keys(cs.suspects))
}

// connect fails with errUnreachable. Callers that wait for one attempt share its failure.
func (c *podConn) connect() (*yamux.Session, error) {
	asked := time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.session != nil && !c.session.IsClosed() {
		return c.session, nil
	} else if c.failed.After(asked) {
		return nil, c.failure
	}
	conn, err := net.DialTimeout("tcp", net.JoinHostPort(c.pod.IP, strconv.Itoa(wire.Port)), dialTimeout)
	if err == nil {
		c.session, err = wire.Client(context.Background(), conn, c.secret.frontKey(), public(c.secret.podKey(c.pod.ID)))
	}
	if err != nil {
		c.failure, c.failed = fmt.Errorf("%w: %w", errUnreachable, err), time.Now()
		return nil, c.failure
	}
	return c.session, nil
}

// open makes a request. Its error is errUnreachable or that of ctx; the reply has the pod's own.
func (c *podConn) open(ctx context.Context, req wire.Request) (net.Conn, wire.Reply, error) {
	session, err := c.connect()
	if err != nil {
		return nil, wire.Reply{}, err
	}
	stream, err := session.OpenStream()
	if err != nil {
		return nil, wire.Reply{}, fmt.Errorf("%w: %w", errUnreachable, err)
	}
	stop := context.AfterFunc(ctx, func() { _ = stream.SetDeadline(time.Now()) }) // it never fails
	var reply wire.Reply
	if err = wire.Write(stream, req); err == nil {
		reply, err = wire.Read[wire.Reply](stream)
	}
	if !stop() {
		err = context.Cause(ctx)
	} else if err != nil {
		err = fmt.Errorf("%w: %w", errUnreachable, err)
	}
	if err != nil {
		stream.Close()
	}
	return stream, reply, err
}

func (c *podConn) call(ctx context.Context, req wire.Request) (wire.Reply, error) {
	stream, reply, err := c.open(ctx, req)
	if err == nil {
		stream.Close()
	}
	return reply, err
}

// errStopped is a pod whose sandbox has paused or ended.
var errStopped = errors.New("the pod's sandbox has stopped")

func (c *podConn) dial(ctx context.Context, port int) (net.Conn, error) {
	stream, reply, err := c.open(ctx, wire.Request{Op: wire.OpDial, Port: port})
	if err != nil {
		return nil, err
	}
	err = reply.Err()
	if reply.Over {
		err = errStopped
	}
	if err != nil {
		stream.Close()
		return nil, err
	}
	return stream, nil
}
