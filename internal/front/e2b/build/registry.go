package build

import (
	"context"

	"github.com/glassroom-sandbox/glassroom/internal/image"
)

// ownRepository is the only one that the key's images and steps go to.
func (b *build) ownRepository() string { return b.Repository + "/" + b.Owner }

// push returns the name by which the image is pulled.
func (b *build) push(ctx context.Context, digest, tag string) (string, error) {
	pushed, err := b.images.Push(ctx, digest, b.ownRepository()+":"+tag, b.operator())
	if err != nil {
		return "", hostError{err}
	}
	return b.ownRepository() + "@" + pushed, nil
}

// registryCache is a builder.SharedCache, with a tag for each step.
type registryCache struct {
	ctx   context.Context
	build *build
}

func (c registryCache) Find(key string) (string, bool) {
	b := c.build
	info, err := b.images.Fetch(c.ctx, b.ownRepository()+":step-"+key, image.Options{Caller: b.operator()})
	return info.Digest, err == nil // if the registry is at fault, the push says so
}

func (c registryCache) Keep(key, digest string) error {
	_, err := c.build.push(c.ctx, digest, "step-"+key)
	return err
}
