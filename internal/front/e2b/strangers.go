package e2b

import (
	"crypto/sha256"
	"net/http"
	"net/netip"
	"sync"

	"golang.org/x/time/rate"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
)

const (
	// An address may make strangerRate requests a second that have no valid key or token, in bursts of strangerBurst.
	strangerRate, strangerBurst = 10, 100
	// Beyond maxAddresses that are being limited, all others share one rate.
	maxAddresses = 10_000
	maxKnownKeys = 100_000
)

var errStranger = refusal.New(http.StatusTooManyRequests,
	"this address has made too many requests without a valid key or token; check E2B_API_KEY, and try again in a moment")

// strangers limits the requests that prove nothing. An address may be a proxy's, so a
// key that has worked since the server started works from any, and only the others wait.
type strangers struct {
	mu        sync.Mutex
	byAddress map[netip.Prefix]*rate.Limiter
	knownKeys map[[sha256.Size]byte]bool
}

// addressOf takes an IPv6 network for one address, since one host may have all of it.
func addressOf(r *http.Request) netip.Prefix {
	from, _ := netip.ParseAddrPort(r.RemoteAddr) // all that have none are one
	prefix, _ := from.Addr().Unmap().Prefix(min(from.Addr().Unmap().BitLen(), 64))
	return prefix
}

// limiter is for a caller that has locked mu.
func (s *strangers) limiter(r *http.Request) *rate.Limiter {
	address := addressOf(r)
	if s.byAddress[address] == nil && len(s.byAddress) >= maxAddresses {
		const sample = 16 // a map's order is random
		n := 0
		for other, limiter := range s.byAddress {
			if limiter.Tokens() >= strangerBurst {
				delete(s.byAddress, other)
			}
			if n++; n == sample {
				break
			}
		}
		if len(s.byAddress) >= maxAddresses {
			address = netip.Prefix{}
		}
	}
	if s.byAddress[address] == nil {
		s.byAddress[address] = rate.NewLimiter(strangerRate, strangerBurst)
	}
	return s.byAddress[address]
}

// count charges a request that proved nothing, and reports whether it was within the rate.
func (s *strangers) count(r *http.Request) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.limiter(r).Allow()
}

// mayTry reports whether a secret is worth looking up.
func (s *strangers) mayTry(r *http.Request, secret string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.knownKeys[sha256.Sum256([]byte(secret))] || s.limiter(r).Tokens() >= 1
}

func (s *strangers) setKnown(secret string, known bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if hash := sha256.Sum256([]byte(secret)); !known {
		delete(s.knownKeys, hash)
	} else if len(s.knownKeys) < maxKnownKeys {
		s.knownKeys[hash] = true
	}
}
