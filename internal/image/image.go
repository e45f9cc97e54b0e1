// Package image gives a sandbox its root: the host's own system, or an image
// from the store. It runs on the host.
package image

import (
	"context"
	"fmt"

	"github.com/glassroom-sandbox/glassroom/internal/image/host"
	"github.com/glassroom-sandbox/glassroom/internal/image/identity"
	"github.com/glassroom-sandbox/glassroom/internal/rootfs"
)

// Host is the name of the image made from the host's own system.
const Host = "host"

// Caller describes whoever starts a sandbox.
type Caller = identity.Caller

// Progress is told how many of an image's bytes have arrived. Total is zero if
// it is not known. Calls do not overlap.
type Progress func(done, total int64)

// Options are what Open needs besides the image's name.
type Options struct {
	Caller   Caller
	Progress Progress // of a pull; may be nil
}

// Root is an image in use by a run.
type Root struct {
	Plan rootfs.Plan
	// Digest names the image's exact content. It is empty for Host.
	Digest string
}

// Close ends the run's use of the image.
func (r *Root) Close() error { return nil }

// Open returns the root for a policy's image.
func Open(_ context.Context, name string, opts Options) (*Root, error) {
	if name == Host || name == "" {
		return &Root{Plan: host.Plan(opts.Caller)}, nil
	}
	return nil, fmt.Errorf("image %q: only `image: host` is supported", name)
}
