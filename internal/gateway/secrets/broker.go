// Package secrets keeps real credentials out of a sandbox. It fetches them,
// gives the workload placeholders, and swaps those in requests to the hosts
// that each secret is bound to, or signs the requests anew. It runs in the supervisor.
package secrets

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/base/environ"
	"github.com/glassroom-sandbox/glassroom/internal/base/mask"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/scrub"
	"github.com/glassroom-sandbox/glassroom/internal/record/event"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/credential"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/credential/judge"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// Config describes a run's secrets.
type Config struct {
	Secrets map[string]policy.Secret
	// Env is the policy's.
	Env     map[string]string
	Rules   *policy.Rules
	Decoys  bool
	Environ Environ
	// LeaseDir is where leases are noted, so that Sweep finds them after a crash.
	LeaseDir string
	// Given are those of an earlier run, which the workload still has.
	Given Placeholders
	// FileLogins swaps the placeholders in the settings files of Project too. Hosts is the policy's network.hosts.
	FileLogins bool
	Project    string
	Hosts      map[string]string
	// Extensible says that With or SwapStored may follow.
	Extensible bool
}

// Environ is the caller's environment, as NAME=VALUE pairs.
type Environ []string

func (e Environ) get(name string) string { return environ.Get(e, name) }

// Broker keeps the secrets of one run. A nil Broker has none.
type Broker struct {
	config  Config
	secrets []*secret
	absent  []*secret // optional ones
	*common
}

// common is what a Broker shares with those that With makes of it.
type common struct {
	values  scrub.Set
	decoys  *decoys // nil unless the policy asks for them
	vault   *vault  // nil until a secret needs it
	signer  signer
	revoked atomic.Bool
	found   settingsFiles
	sink    event.Sink
	files   *judge.Later

	// renewals run until stop is called.
	life     context.Context
	stop     context.CancelFunc
	renewals sync.WaitGroup
}

type secret struct {
	name        string
	placeholder string
	expires     time.Time // zero if it lasts as long as the run
	source      source
	first       string // the value that it started with
	file        string // that contains it, if one does
	// server is set for a secret of a settings file, which that file binds and not the policy.
	server *url.URL
	// cloud is the source, if that is a cloud's credentials. services are what AWS's sign for.
	cloud    *cloudLogin
	services []string
}

// alive reports whether the placeholder is within its time to live.
func (s *secret) alive() bool { return s.expires.IsZero() || time.Now().Before(s.expires) }

// source gives a secret's value as it is now.
type source interface {
	value(context.Context) (string, error)
}

// Open fetches every secret, and can mask them from then on. It returns nil if there is nothing to broker.
func Open(ctx context.Context, config Config) (*Broker, error) {
	if len(config.Secrets) == 0 && !config.Decoys && !config.FileLogins && !config.Extensible {
		return nil, nil
	}
	b := &Broker{config: config, common: &common{}}
	b.life, b.stop = context.WithCancel(context.WithoutCancel(ctx))
	if config.Decoys {
		b.decoys = newDecoys(config.Given.Decoys)
	}
	if err := b.fetchAll(ctx, slices.Sorted(maps.Keys(config.Secrets))); err != nil {
		return nil, errors.Join(err, b.Close(ctx))
	}
	return b, nil
}

// With returns a broker for a policy that the user has added to since Start. It fetches the secrets
// that b lacks, from environ. Both mask all values and are revoked together, and it is closed in b's place.
func (b *Broker) With(ctx context.Context, p *policy.Policy, rules *policy.Rules, environ Environ) (*Broker, error) {
	next := &Broker{config: b.config, secrets: slices.Clone(b.secrets), absent: slices.Clone(b.absent), common: b.common}
	c := &next.config
	c.Secrets, c.Env, c.Rules, c.Environ, c.Hosts, c.FileLogins = p.Secrets, p.Env, rules, environ, p.Network.Hosts, c.Project != ""
	added := slices.DeleteFunc(slices.Sorted(maps.Keys(p.Secrets)), func(name string) bool { _, old := b.config.Secrets[name]; return old })
	if err := next.fetchAll(ctx, added); err != nil {
		return nil, err
	}
	return next, next.checkFiles(slices.Concat(next.secrets[len(b.secrets):], next.absent[len(b.absent):]))
}

func (b *Broker) fetchAll(ctx context.Context, names []string) error {
	for _, name := range names {
		spec := b.config.Secrets[name]
		s := &secret{name: name}
		if spec.TTL > 0 {
			// Without its monotonic reading, a deadline also passes while a laptop sleeps.
			s.expires = time.Now().Add(spec.TTL.Std()).Round(0)
		}
		first, err := b.fetch(ctx, s, spec)
		if err == nil && s.cloud == nil {
			err = b.learn(first)
		}
		if _, absent := errors.AsType[absentError](err); absent && spec.Optional {
			b.absent = append(b.absent, s)
			continue
		}
		if err != nil {
			return fmt.Errorf("secret %s: %s", name, b.values.String(err.Error()))
		}
		if s.placeholder = b.config.Given.ByName[name]; !strings.HasSuffix(s.placeholder, Mark) {
			s.placeholder = newPlaceholder(first)
		}
		s.first = first
		b.secrets = append(b.secrets, s)
	}
	return nil
}

// Start comes before the first request. files says what the sandbox gets of the host's
// files; it may be nil, unless FileLogins is set.
func (b *Broker) Start(sink event.Sink, files *judge.Later) error {
	b.sink, b.files = sink, files
	if err := b.checkFiles(slices.Concat(b.secrets, b.absent)); err != nil {
		return err
	}
	if b.vault != nil {
		for _, r := range b.vault.reads {
			b.renewals.Go(func() { r.maintain(b.life) })
		}
	}
	return nil
}

// checkFiles refuses a secret that the sandbox could read in its file.
func (b *Broker) checkFiles(secrets []*secret) error {
	for _, s := range secrets {
		_, isLogin := s.source.(*login)
		err := b.checkUnshared(s.file, isLogin)
		if s.cloud != nil {
			err = b.checkCloudFiles(s.cloud)
		}
		if err != nil {
			return fmt.Errorf("secret %s: %w", s.name, err)
		}
	}
	return nil
}

// learn makes sure that value is masked before it is ever sent.
func (b *Broker) learn(value string) error {
	if len(value) < mask.MinValue || len(value) > maxValue {
		return fmt.Errorf("the value has %d bytes, and only %d to %d can be masked in replies; pass a value that is no secret with -e",
			len(value), mask.MinValue, maxValue)
	}
	b.values.Add(value)
	return nil
}

// Mark ends every placeholder.
const Mark = credential.Mark

// newPlaceholder keeps the public prefix of well-known kinds of key, since
// clients check it or choose a header by it.
func newPlaceholder(value string) string {
	prefixes := []string{
		"sk-ant-api03-", "sk-ant-oat01-", "sk-ant-", "sk-proj-", "sk-", "ghp_", "gho_", "ghs_", "ghu_", "github_pat_",
		"glpat-", "xoxb-", "xoxp-", "xapp-", "sk_live_", "sk_test_", "rk_live_", "hf_", "npm_", "pypi-",
		"",
	}
	i := slices.IndexFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(value, prefix) })
	return prefixes[i] + strings.ToLower(rand.Text()) + Mark
}

// Env returns the variables that the workload gets: placeholders and decoys.
func (b *Broker) Env() (env []string) {
	if b == nil {
		return nil
	}
	if b.decoys != nil {
		env = append(env, decoyVariable+"="+b.decoys.token)
	}
	for _, s := range b.secrets {
		env = append(env, s.name+"="+s.placeholder)
	}
	return append(env, b.cloudEnv()...)
}

// Files returns the files that the workload gets, by path.
func (b *Broker) Files() map[string]string {
	if b == nil {
		return nil
	}
	files := map[string]string{}
	if b.decoys != nil {
		files[decoyFile] = b.decoys.file()
	}
	if s := b.google(); s != nil {
		files[googleFile] = googleCredentials(s)
	}
	return files
}

// Expand puts placeholders in place of each policy.SecretRef in text. An
// optional secret that is absent leaves nothing.
func (b *Broker) Expand(text string) string {
	if b == nil {
		return text
	}
	for _, s := range b.secrets {
		text = strings.ReplaceAll(text, policy.SecretRef(s.name), s.placeholder)
	}
	for name := range b.config.Secrets {
		text = strings.ReplaceAll(text, policy.SecretRef(name), "")
	}
	return text
}

// Scrubber masks every value that the broker has had.
func (b *Broker) Scrubber() *scrub.Set {
	if b == nil {
		return nil
	}
	return &b.values
}

// RevokeAll ends every placeholder at once, and starts revoking the leases
// without waiting for their store. Values stay masked.
func (b *Broker) RevokeAll() {
	if b != nil && !b.revoked.Swap(true) {
		go b.revokeLeases(context.Background()) //nolint:errcheck // Close tries again, and reports
	}
}

func (b *Broker) revokeLeases(ctx context.Context) error {
	b.stop()
	b.renewals.Wait()
	if b.vault == nil {
		return nil
	}
	return b.vault.journal.revoke(ctx, b.vault.client, func(lease) bool { return true })
}

// Close ends every placeholder and lease; a lease that cannot be revoked now is
// left for Sweep. It waits for a login that is being refreshed, whose new token
// would otherwise be lost.
func (b *Broker) Close(ctx context.Context) error {
	if b == nil {
		return nil
	}
	b.revoked.Store(true)
	err := b.revokeLeases(context.WithoutCancel(ctx))
	if b.vault != nil {
		b.vault.journal.close()
	}
	for _, s := range b.secrets {
		if l, ok := s.source.(*login); ok {
			err = errors.Join(err, l.close())
		}
		if s.cloud != nil {
			s.cloud.wait()
		}
	}
	b.signer.close()
	return err
}

func (b *Broker) alert(op, target string, err error) {
	b.sink.Record(audit.Event{Kind: audit.Alert, Op: op, Target: target, Reason: b.values.String(err.Error())})
}
