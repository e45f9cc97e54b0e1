package secrets

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
)

// vault is a run's use of Vault.
type vault struct {
	client  *vaultClient
	journal *journal
	// reads is by path, so that a user name and its password come from one lease.
	reads map[string]*vaultRead
}

// vaultRead is what one path gave, kept valid while a placeholder needs it.
type vaultRead struct {
	broker *Broker
	path   string
	users  []*secret

	mu      sync.Mutex // guards reply and expires; only maintain changes them
	reply   vaultReply
	expires time.Time
}

type vaultField struct {
	read *vaultRead
	name string
}

func (b *Broker) fromVault(ctx context.Context, s *secret, where string) (string, error) {
	if b.vault == nil {
		client, err := newVaultClient(b.config.Environ)
		if err != nil {
			return "", err
		}
		b.values.Add(client.token)
		b.vault = &vault{client: client, journal: &journal{dir: b.config.LeaseDir}, reads: map[string]*vaultRead{}}
	}
	path, field, _ := strings.CutLast(where, "#")
	r := b.vault.reads[path]
	if r == nil {
		r = &vaultRead{broker: b, path: path}
		if err := r.issue(ctx); err != nil {
			return "", err
		}
		b.vault.reads[path] = r
	}
	r.users = append(r.users, s)
	s.source = vaultField{r, field}
	return s.source.value(ctx)
}

func (f vaultField) value(context.Context) (string, error) {
	r := f.read
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.reply.LeaseID != "" && time.Now().After(r.expires) {
		return "", fmt.Errorf("the lease on %s has run out", r.path)
	}
	value, err := r.reply.Data.field(f.name)
	if err != nil {
		return "", fmt.Errorf("%s in Vault: %w", r.path, err)
	}
	return value, r.broker.learn(value)
}

// issue reads the path afresh.
func (r *vaultRead) issue(ctx context.Context) error {
	reply, err := r.broker.vault.client.read(ctx, r.path)
	if err != nil {
		return err
	}
	return r.adopt(reply, reply.Seconds)
}

// adopt notes a lease on disk before its value can be used.
func (r *vaultRead) adopt(reply vaultReply, seconds int64) error {
	v := r.broker.vault
	expires := time.Now().Add(time.Duration(seconds) * time.Second).Round(0)
	if reply.LeaseID != "" {
		if err := v.journal.note(v.client, lease{ID: reply.LeaseID, Expires: expires}); err != nil {
			return fmt.Errorf("note the lease on %s: %w", r.path, err)
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.reply, r.expires = reply, expires
	return nil
}

// maintain renews the lease at half its life, replaces it when Vault will
// extend it no further, and revokes it once no placeholder needs it.
func (r *vaultRead) maintain(ctx context.Context) {
	if r.reply.LeaseID == "" {
		return
	}
	// A ticker and the wall clock, since a timer stands still while a laptop sleeps.
	ticker := time.NewTicker(500 * time.Millisecond)
	defer ticker.Stop()
	held := map[string]bool{}
	failing := false
	for due := r.halfLife(); slices.ContainsFunc(r.users, (*secret).alive); {
		if time.Now().After(due) {
			held[r.reply.LeaseID] = true
			err := r.extend(ctx)
			if err != nil && !failing && ctx.Err() == nil {
				r.broker.alert("lease", r.path, err)
			}
			if due, failing = r.halfLife(), err != nil; failing && time.Now().After(r.expires) {
				due = time.Now().Add(5 * time.Second)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
	held[r.reply.LeaseID] = true
	v := r.broker.vault
	if err := v.journal.revoke(ctx, v.client, func(l lease) bool { return held[l.ID] }); err != nil && ctx.Err() == nil {
		r.broker.alert("lease", r.path, err)
	}
}

func (r *vaultRead) halfLife() time.Time {
	return time.Now().Add(time.Until(r.expires) / 2).Round(0)
}

func (r *vaultRead) extend(ctx context.Context) error {
	var renewErr error
	if r.reply.Renewable && time.Now().Before(r.expires) {
		var renewed vaultReply
		renewed, renewErr = r.broker.vault.client.call(ctx, "sys/leases/renew", &leaseCall{
			LeaseID: r.reply.LeaseID, Increment: r.reply.Seconds,
		})
		if renewErr == nil {
			if err := r.adopt(r.reply, renewed.Seconds); err != nil || renewed.Seconds > r.reply.Seconds/2 {
				return err
			}
		}
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err := r.issue(ctx); err != nil {
		return errors.Join(renewErr, err)
	}
	return nil
}
