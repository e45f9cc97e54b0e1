package registry

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/base/imagename"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/upstream"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// silence is how long a registry may stay silent.
const silence = time.Minute

// ErrTooLarge is Store.Fetch's error for an image of more than maxBytes.
var ErrTooLarge = errors.New("the image is too large")

// denial is the policy's stop to a fetch that has begun. The reason is for the record, and the sentence for the sandbox.
type denial struct {
	policy.Decision
	sentence string
}

func (d *denial) Error() string { return d.Reason }

func (g *Registry) overDisk() *denial {
	reason := fmt.Sprintf("the run may download only %s of images (limits.disk)", g.Policy.Limits.Disk)
	return &denial{policy.Decision{Rule: "limits.disk", Reason: reason}, reason}
}

// transport carries one fetch.
type transport struct {
	*http.Transport
	g          *Registry
	repository imagename.Name
	stop       context.CancelCauseFunc
	received   atomic.Int64
	guard      Guard
	last       atomic.Pointer[answer]
}

// answer is how a request ended.
type answer struct {
	status int
	err    error
}

func (g *Registry) newTransport(repository imagename.Name, stop context.CancelCauseFunc) *transport {
	t := &transport{g: g, repository: repository, stop: stop, guard: Guard{Dialer: g.Dialer, Repository: repository}}
	t.Transport = &http.Transport{
		DialContext: t.dial, TLSClientConfig: &tls.Config{RootCAs: g.Roots.Pool()}, IdleConnTimeout: 5 * time.Second,
		MaxResponseHeaderBytes: 512 << 10,
	}
	return t
}

func (t *transport) dial(ctx context.Context, _, address string) (net.Conn, error) {
	c, conn, err := t.guard.Dial(ctx, t.g.Network().Rules, address)
	if refused, ok := errors.AsType[*upstream.AddressError](err); ok {
		t.refuse(c, refused.Decision)
	}
	if err != nil {
		return nil, err
	}
	return &watchedConn{Conn: conn, t: t, route: c}, nil
}

func (t *transport) refuse(c policy.Connection, d policy.Decision) {
	d.Reason = fmt.Sprintf("it needs %s: %s", upstream.HostPort(c), d.Reason)
	t.stop(&denial{d, "the download needs a host or an address that the policy does not allow"})
}

// watchedConn ends when its server is silent for too long, or when the user denies its host.
type watchedConn struct {
	net.Conn
	t     *transport
	route policy.Connection
	rules *policy.Rules // those that last allowed it
}

func (c *watchedConn) Read(p []byte) (int, error) {
	if rules := c.t.g.Network().Rules; rules != c.rules {
		c.rules = rules
		if d := rules.Pull(c.t.repository.String()); !d.Allowed() {
			c.t.stop(&denial{d, d.Reason})
		} else if now := rules.PullFrom(c.route.Host, c.route.Port, c.route.Private); !now.Allowed() {
			c.t.refuse(c.route, now.Decision)
		}
	}
	if err := c.SetReadDeadline(time.Now().Add(silence)); err != nil {
		return 0, err
	}
	return c.Conn.Read(p)
}

func (t *transport) RoundTrip(r *http.Request) (*http.Response, error) {
	resp, err := t.Transport.RoundTrip(r)
	if err != nil {
		if r.Context().Err() == nil {
			t.last.Store(&answer{err: err})
		}
		return nil, err
	}
	t.last.Store(&answer{status: resp.StatusCode})
	resp.Body = countedBody{resp.Body, t}
	return resp, nil
}

type countedBody struct {
	io.ReadCloser
	t *transport
}

func (b countedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if over := b.t.charge(int64(n)); over != nil {
		return 0, over
	}
	return n, err
}

// charge counts bytes against limits.disk, and stops the fetch once the run's downloads have reached it.
func (t *transport) charge(n int64) error {
	t.received.Add(n)
	if all, limit := t.g.fetches.received.Add(n), int64(t.g.Policy.Limits.Disk); limit > 0 && all >= limit {
		t.stop(t.g.overDisk())
		return ErrTooLarge
	}
	return nil
}

// room is what is left of limits.disk, or zero if there is no limit.
func (t *transport) room() int64 {
	if t.g.Policy.Limits.Disk == 0 {
		return 0
	}
	return max(int64(t.g.Policy.Limits.Disk)-t.g.fetches.received.Load(), 1)
}

// explain says why a fetch failed in words of our own, or returns "" if the cause was not on the network.
func (t *transport) explain() (status int, sentence string) {
	registry, last := t.repository.Registry(), t.last.Load()
	if last == nil {
		return 0, ""
	}
	_, isCertificate := errors.AsType[*tls.CertificateVerificationError](last.err)
	switch {
	case isCertificate:
		sentence = "the host does not trust the certificate of " + registry
	case last.err != nil:
		sentence = fmt.Sprintf("the host could not reach %s, as %s", registry, upstream.Explain(last.err))
	case last.status == http.StatusUnauthorized, last.status == http.StatusForbidden:
		sentence = fmt.Sprintf("%s refused access; check the name, or have the user run `docker login %[1]s` on the host", registry)
	case last.status == http.StatusNotFound:
		sentence = registry + " has no such image; check the name and the tag"
	case last.status >= http.StatusBadRequest:
		sentence = fmt.Sprintf("%s answered %d %s", registry, last.status, http.StatusText(last.status))
	}
	return last.status, sentence
}
