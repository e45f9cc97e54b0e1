package registry

import (
	"context"
	"errors"
	"net"
	"net/url"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/glassroom-sandbox/glassroom/internal/base/imagename"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/upstream"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// Guard makes the connections of one pull that has been allowed. A registry sends its clients on to
// other hosts, for tokens and for layers, so every dial is judged.
type Guard struct {
	Dialer     *upstream.Dialer
	Repository imagename.Name
	// isPrivate says that the registry has a private address. Only then may the others have one.
	isPrivate atomic.Bool
}

// Dial refuses with an *upstream.AddressError.
func (g *Guard) Dial(ctx context.Context, rules *policy.Rules, address string) (policy.Connection, net.Conn, error) {
	u := url.URL{Host: address}
	port, _ := strconv.ParseUint(u.Port(), 10, 16)
	c := rules.PullFrom(u.Hostname(), uint16(port), g.isPrivate.Load())
	conn, err := g.dial(ctx, c, u.Hostname())
	_, isRefused := errors.AsType[*upstream.AddressError](err)
	isRegistry := slices.Contains(g.Repository.Hosts(), c.Host) && (g.Repository.Port == 0 || g.Repository.Port == c.Port)
	if isRefused && isRegistry && !c.Private {
		c = rules.PullFrom(c.Host, c.Port, true)
		if conn, err = g.dial(ctx, c, c.Host); err == nil {
			g.isPrivate.Store(true)
		}
	}
	return c, conn, err
}

func (g *Guard) dial(ctx context.Context, c policy.Connection, host string) (net.Conn, error) {
	if !c.Allowed() {
		return nil, &upstream.AddressError{Host: host, Decision: c.Decision}
	}
	return g.Dialer.Web(ctx, c, "https")
}
