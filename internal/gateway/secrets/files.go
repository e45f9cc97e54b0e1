package secrets

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/base/hostname"
	"github.com/glassroom-sandbox/glassroom/internal/base/mask"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// fileRule is the rule in the record of a secret that a settings file binds.
const fileRule = "workspace"

// settingsFiles are the project's files that the sandbox sees with placeholders.
type settingsFiles struct {
	mu       sync.Mutex
	paths    []string
	searched time.Time
}

// fromFiles returns the secrets that the project's settings send to a known server, as the host has them now.
// The project is searched when they are first needed.
func (b *Broker) fromFiles() (found []*secret) {
	if !b.config.FileLogins {
		return nil
	}
	b.found.mu.Lock()
	defer b.found.mu.Unlock()
	if b.found.searched.IsZero() {
		b.found.paths, b.found.searched = b.files.FindSettings(), time.Now()
	}
	for _, path := range b.found.paths {
		for _, login := range b.files.Logins(path) {
			server, err := url.Parse(login.Address)
			if err != nil || server.Host == "" {
				continue
			}
			name := strings.TrimPrefix(path, b.config.Project+"/")
			s := &secret{name: name, placeholder: login.Placeholder, source: fixed(login.Value), server: server}
			if b.learn(login.Value) != nil {
				s.source = unmaskable{}
			}
			found = append(found, s)
		}
	}
	return found
}

// unmaskable is a secret that is never sent, as it could not be kept out of the reply.
type unmaskable struct{}

func (unmaskable) value(context.Context) (string, error) {
	return "",
		fmt.Errorf("only a secret of %d to %d bytes can be masked in replies; to give the sandbox the file itself, list it in workspace.show",
			mask.MinValue, maxValue)
}

// searchAgain has the next request find a file that the host has made since, such as by `npm login`.
func (b *Broker) searchAgain() {
	const pause = 2 * time.Second
	b.found.mu.Lock()
	defer b.found.mu.Unlock()
	if time.Since(b.found.searched) > pause {
		b.found.searched = time.Time{}
	}
}

// decide says whether a secret may go to a canonical host.
func (b *Broker) decide(s *secret, host string, port uint16, verifiedTLS bool) policy.Decision {
	if s.server == nil {
		return b.config.Rules.Secret(s.name, host, port, verifiedTLS)
	}
	plain, usual := s.server.Scheme == "http", "443"
	if plain {
		usual = "80"
	}
	d := policy.Decision{Verdict: policy.Deny, Rule: fileRule}
	switch {
	case s.server.Scheme != "https" && !plain, cmp.Or(s.server.Port(), usual) != strconv.Itoa(int(port)),
		!b.isHost(s.server.Hostname(), host):
		d.Reason = "its file names another host"
	case !plain && !verifiedTLS:
		d.Reason = "the secret is sent only over TLS"
	default:
		d.Verdict = policy.Allow
	}
	return d
}

// isHost knows the host's loopback by the name that the policy gives it inside.
func (b *Broker) isHost(named, host string) bool {
	if address, err := netip.ParseAddr(b.config.Hosts[host]); err == nil && address.IsLoopback() &&
		(named == "localhost" || named == address.String()) {
		return true
	}
	canonical, err := hostname.Canonical(named)
	return err == nil && canonical == host
}
