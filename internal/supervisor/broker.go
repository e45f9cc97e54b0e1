package supervisor

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"
	"sync"

	"github.com/glassroom-sandbox/glassroom/internal/base/fault"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/approval"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/budget"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/scrub"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/secrets"
	"github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// brokerPart is what the gateway consults about each request. Each pointer is
// nil when the policy has no use for it.
type brokerPart struct {
	secrets  *secrets.Broker
	budget   *budget.Budget
	approver *approval.Queue
	screen   *scrub.Screen

	closeSecrets func() error
}

// openBroker adds the secrets' placeholders to s.spec.Root.Env.
func (s *Sandbox) openBroker() error {
	s.broker.screen = scrub.NewScreen(string(s.policy.Guard.ScreenInput), s.events)
	s.openBudget()
	if err := s.startSecrets(); err != nil {
		return err
	}
	return s.openApprovals()
}

// fetchSecrets runs before anything is stored, as the command line may contain a secret.
func (s *Sandbox) fetchSecrets() (err error) {
	leases := s.store.Path("leases")
	swept := make(chan error, 1)
	go func() { swept <- secrets.Sweep(s.callerCtx, leases, s.config.Environ) }()
	// What a store would not revoke is tried again later, and is no failure of this run.
	warn := func(err error) error {
		if err != nil {
			s.notice(s.scrub(err.Error()))
		}
		return nil
	}
	s.onClose(func() error { return warn(<-swept) })

	network := &s.policy.Network
	s.broker.secrets, err = secrets.Open(s.alive, secrets.Config{
		Project: s.project(), Hosts: network.Hosts,
		FileLogins: s.project() != "" && (len(network.Allow) > 0 || network.Unlisted != policy.UnlistedBlock),
		Secrets:    s.policy.Secrets, Env: s.policy.Env, Rules: s.rules, Decoys: s.policy.Guard.Decoys,
		Environ: s.config.Environ, LeaseDir: leases, Given: s.snapshot.from.Secrets,
		Extensible: s.whyNoNetwork() == nil || s.config.Daemon,
	})
	s.broker.closeSecrets = sync.OnceValue(func() error { return warn(s.latestSecrets().Close(context.Background())) })
	s.onClose(s.broker.closeSecrets)
	return err
}

func (s *Sandbox) startSecrets() error {
	broker := s.broker.secrets
	if broker == nil {
		return nil
	}
	s.onClose(s.broker.closeSecrets) // from now on it writes to the record, so it must close first
	if err := broker.Start(s.events, s.hiding.Later); err != nil {
		return err
	}
	plan := &s.spec.Root
	plan.Env = append(plan.Env, broker.Env()...)
	for name, text := range broker.Files() {
		plan.Files = append(plan.Files, rootfs.File{Path: name, Data: []byte(text)})
	}
	return s.concealGiven()
}

// latestSecrets is s.broker.secrets with those that the user has added since.
func (s *Sandbox) latestSecrets() *secrets.Broker {
	return cmp.Or(s.steering.secrets.Load(), s.broker.secrets)
}

// withPlaceholders replaces each policy.SecretRef in text.
func (s *Sandbox) withPlaceholders(text string) string { return s.latestSecrets().Expand(text) }

// scrub masks secrets in a text of the record.
func (s *Sandbox) scrub(text string) string {
	if fault.Off("record-scrubbing") {
		return text
	}
	return s.broker.secrets.Scrubber().String(text)
}

// guardOutput wraps a command's stdout or stderr, which may be nil.
func (s *Sandbox) guardOutput(out io.Writer, isTerminal bool) io.WriteCloser {
	switch {
	case out == nil:
		return unguarded{io.Discard}
	case !s.policy.Guard.ScrubOutput:
		return unguarded{out}
	}
	return s.broker.secrets.Scrubber().Output(out, isTerminal, s.events)
}

type unguarded struct{ io.Writer }

func (unguarded) Close() error { return nil }

// revokeSecrets kills every placeholder at once, and every lease as soon as its
// store answers. The end of the run waits for that, and reports a failure.
func (s *Sandbox) revokeSecrets() { s.broker.secrets.RevokeAll() }

func (s *Sandbox) openBudget() {
	limit := s.policy.Budget
	s.broker.budget = budget.New(budget.Config{
		Limit: budget.Spend{USD: limit.USD, Tokens: limit.Tokens}, Per: limit.Per, Prices: limit.Prices,
		Dir: s.store.Path("budgets"), Name: limit.Name, Sink: s.events,
		Exhausted: func(reason string) {
			s.suspend(reason)
			flag := "--usd"
			if limit.USD == 0 || strings.Contains(reason, " tokens ") {
				flag = "--tokens"
			}
			s.notice(fmt.Sprintf("run %s is suspended: %s; from another terminal, "+
				"`glassroom resume %[1]s %[3]s N` or `glassroom kill %[1]s`", s.run.ID, reason, flag))
		},
	})
	s.onClose(s.broker.budget.Close)
}
