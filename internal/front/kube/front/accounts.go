package front

import (
	"context"
	"errors"
	"path"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/account"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/fleet"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/keys"
	"github.com/glassroom-sandbox/glassroom/internal/front/kube/wire"
)

// This file gives a pod what its sandbox needs of a key's account, and nothing else of it.

func (f *Front) Accounts() account.Store { return f.accounts }

// mountsOf returns the folders of the shared volume that a pod needs for some volumes, by where it has them.
func (f *Front) mountsOf(owner string, mounts []fleet.Mount) map[string]string {
	if len(mounts) == 0 {
		return nil
	}
	a := account.Store{Dir: accountsFolder}.Of(owner)
	folders := map[string]string{path.Join(wire.VolumesDir, wire.LedgerFolder): filepath.Dir(a.Ledger())}
	for _, m := range mounts {
		folders[path.Join(wire.VolumesDir, m.ID)] = a.Content(m.ID, 0).Source()
	}
	return folders
}

func (f *Front) secretsOf(about fleet.About) (account.SecretValues, error) {
	if names := about.Egress.SecretNames(); len(names) > 0 {
		return f.accounts.Of(about.Owner).SecretValues(names)
	}
	return account.SecretValues{}, nil
}

// SecretsChanged also waits for the sandboxes that are starting, which may have read the secrets just before.
func (f *Front) SecretsChanged(ctx context.Context, key keys.Key) error {
	ctx = context.WithoutCancel(ctx)
	records, err := f.readAll(ctx, sandboxKind, key.ID)
	if err != nil {
		return err
	}
	var work errgroup.Group
	work.SetLimit(maxReconciling)
	for _, r := range records {
		if r.Phase == paused || len(r.About.Egress.SecretNames()) == 0 {
			continue
		}
		work.Go(func() error {
			now, err := f.current(ctx, r.About.ID)
			if err != nil {
				return err
			}
			return f.sandboxOf(now).sendSecrets(ctx)
		})
	}
	return work.Wait()
}

// sendSecrets has nothing to do for a sandbox that is not running, as a resume reads them afresh.
func (s *sandbox) sendSecrets(ctx context.Context) error {
	if s.Phase != running || len(s.About.Egress.SecretNames()) == 0 {
		return nil
	}
	values, err := s.front.secretsOf(s.About)
	if err == nil {
		_, err = s.call(ctx, wire.Request{Op: wire.OpSetSecrets, Secrets: values})
	}
	if errors.Is(err, errChanged) {
		return nil
	}
	return err
}
