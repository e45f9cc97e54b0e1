package local

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/account"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/build"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/keys"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/runner"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/templates"
	"github.com/glassroom-sandbox/glassroom/internal/image"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

func (b *Backend) Accounts() account.Store { return b.accounts }

func (b *Backend) Revoked(_ context.Context, id string) bool { return b.keys.Revoked(id) }

// SecretsChanged has nothing to do, as a gateway reads a secret at each use.
func (b *Backend) SecretsChanged(context.Context, keys.Key) error { return nil }

func (b *Backend) BuildImage(
	ctx context.Context, key keys.Key, t templates.Template, recipe templates.Recipe, log templates.Log,
) (templates.Image, error) {
	a := b.accounts.Of(key.ID)
	config := build.Config{
		Config: b.config.Config, Owner: key.ID, Images: a.Path(), Uploads: a.UploadsDir(), Registries: b.config.Registries,
		Log: log, Ran: b.keepRecord,
	}
	var err error
	if config.Policy, err = b.Policy(t); err != nil {
		return templates.Image{}, err
	}
	if err := b.takeRunning(key); err != nil {
		return templates.Image{}, err
	}
	defer b.releaseRunning(key.ID)
	started, err := b.admit(runner.Origin{}, true)
	if err != nil {
		return templates.Image{}, err
	}
	started()
	return build.Image(ctx, config, recipe)
}

// imagesOf returns nil for a key that has never built.
func (b *Backend) imagesOf(owner string) (*image.Store, error) {
	a := b.accounts.Of(owner)
	if _, err := os.Stat(a.Path("images")); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	state, err := store.Open(a.Path())
	if err != nil {
		return nil, err
	}
	return image.NewStore(state), nil
}

func (b *Backend) ImageBytes(owner string) (int64, error) {
	images, err := b.imagesOf(owner)
	if images == nil {
		return 0, err
	}
	return images.Usage()
}

func (b *Backend) TidyImages(ctx context.Context, owner string, isKept func(build string) bool, caches bool) error {
	images, err := b.imagesOf(owner)
	if images == nil {
		return err
	}
	all, err := images.List()
	for _, info := range all {
		for _, name := range info.Names {
			of, isBuilt := strings.CutPrefix(name, build.NamePrefix)
			if isBuilt && (isKept(of) || b.needsImage(info.Digest)) || !isBuilt && !caches {
				continue
			}
			if failure := images.Remove(ctx, name); !errors.Is(failure, image.ErrInUse) && !errors.Is(failure, image.ErrNotFound) {
				err = errors.Join(err, failure)
			}
		}
	}
	if caches {
		_, pruneErr := images.Prune(ctx, true)
		err = errors.Join(err, pruneErr)
	}
	return err
}

// needsImage reports whether a sandbox or a snapshot has an image. A start that is under way locks its own.
func (b *Backend) needsImage(digest string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, s := range b.sandboxes {
		if s.image == digest {
			return true
		}
	}
	for _, s := range b.snapshots {
		if s.Template.Image == digest {
			return true
		}
	}
	return false
}
