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
	dialPatience = 3 * time.Second
	// linkLife is how long an unused connection to a pod is kept.
	linkLife = time.Minute
	// suspicion is how long new sandboxes keep away from a node that did not answer.
	// By then Kubernetes has noticed a lost one.
	suspicion = time.Minute
)

// errUnreachable is a pod that gave no answer.
var errUnreachable = errors.New("the pod does not answer")

// links is a front's connections to pods.
type links struct {
	mu       sync.Mutex
	byBerth  map[string]*link
	suspects map[string]time.Time // nodes, until a time
}

// link is the way to one pod. It connects when it is used.
type link struct {
	berth     berth
	seed      seed
	transport *http.Transport
	used      time.Time // under links.mu

	mu      sync.Mutex
	session *yamux.Session
	// failure is that of the last attempt to connect, which ended at failed.
	failure error
	failed  time.Time
}

func (f *Front) linkTo(b berth) *link {
	ls := &f.links
	ls.mu.Lock()
	defer ls.mu.Unlock()
	l := ls.byBerth[b.Name]
	if l == nil {
		l = &link{berth: b, seed: f.seed}
		l.transport = fleet.NewTransport(l.dial)
		l.transport.IdleConnTimeout = linkLife
		if ls.byBerth == nil {
			ls.byBerth = map[string]*link{}
		}
		ls.byBerth[b.Name] = l
	}
	l.used = time.Now()
	return l
}

// prune closes the links that carry nothing and have not been asked for lately.
func (ls *links) prune() {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	maps.DeleteFunc(ls.byBerth, func(_ string, l *link) bool {
		if time.Since(l.used) < linkLife || !l.mu.TryLock() {
			return false
		}
		defer l.mu.Unlock()
		idle := l.session == nil || l.session.IsClosed() || l.session.NumStreams() == 0
		if idle && l.session != nil {
			go l.session.Close()
		}
		return idle
	})
}

func (ls *links) suspect(node string) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if ls.suspects == nil {
		ls.suspects = map[string]time.Time{}
	}
	ls.suspects[node] = time.Now().Add(suspicion)
}

func (ls *links) suspected() []string {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	maps.DeleteFunc(ls.suspects, func(_ string, until time.Time) bool { return time.Now().After(until) })
	return slices.Sorted(maps.Keys(ls.suspects))
}

// connect fails with errUnreachable. Callers that wait for one attempt share its failure.
func (l *link) connect() (*yamux.Session, error) {
	asked := time.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.session != nil && !l.session.IsClosed() {
		return l.session, nil
	} else if l.failed.After(asked) {
		return nil, l.failure
	}
	conn, err := net.DialTimeout("tcp", net.JoinHostPort(l.berth.IP, strconv.Itoa(wire.Port)), dialPatience)
	if err == nil {
		l.session, err = wire.Client(context.Background(), conn, l.seed.frontKey(), public(l.seed.podKey(l.berth.Name)))
	}
	if err != nil {
		l.failure, l.failed = fmt.Errorf("%w: %w", errUnreachable, err), time.Now()
		return nil, l.failure
	}
	return l.session, nil
}

// open makes a request. Its error is errUnreachable or that of ctx; the reply has the pod's own.
func (l *link) open(ctx context.Context, req wire.Request) (net.Conn, wire.Reply, error) {
	session, err := l.connect()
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

func (l *link) call(ctx context.Context, req wire.Request) (wire.Reply, error) {
	stream, reply, err := l.open(ctx, req)
	if err == nil {
		stream.Close()
	}
	return reply, err
}

// errOver is a pod whose sandbox has paused or ended.
var errOver = errors.New("the pod's sandbox is over")

func (l *link) dial(ctx context.Context, port int) (net.Conn, error) {
	stream, reply, err := l.open(ctx, wire.Request{Op: wire.OpDial, Port: port})
	if err != nil {
		return nil, err
	}
	if err = reply.Err(); reply.Over {
		err = errOver
	}
	if err != nil {
		stream.Close()
		return nil, err
	}
	return stream, nil
}
