// Package image gives a sandbox its root: the host's own system, or an image
// from the store. It runs on the host.
package image

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/image/host"
	"github.com/glassroom-sandbox/glassroom/internal/image/identity"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"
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
	// MaxBytes bounds the layers that a pull downloads, unless it is zero. Those
	// that the store has do not count. Passing it gives ErrTooLarge.
	MaxBytes int64
	// Transport, if set, makes a pull's requests.
	Transport http.RoundTripper
	// KeepName leaves a name alone that has come to stand for another image while the pull ran.
	KeepName bool
}

// Root is an image in use by a run.
type Root struct {
	Plan rootfs.Plan
	// Digest names the image's exact content. It is empty for Host.
	Digest  string
	Program Program
	release func()
}

// Close ends the run's use of the image, which can then be removed.
func (r *Root) Close() error {
	if r.release != nil {
		r.release()
		r.release = nil
	}
	return nil
}

// Open returns the root for a policy's image, pulling it if the store does not
// have it.
func Open(ctx context.Context, name string, opts Options) (*Root, error) {
	if name == Host || name == "" {
		return &Root{Plan: host.Plan(opts.Caller)}, nil
	}
	if opts.Caller.State == "" {
		return nil, fmt.Errorf("open image %s: no state folder was given", name)
	}
	state, err := store.Open(opts.Caller.State)
	if err != nil {
		return nil, err
	}
	s := NewStore(state)
	img, err := s.lockImage(ctx, name)
	if errors.Is(err, ErrNotFound) && !strings.HasPrefix(name, digestPrefix) {
		pulled, pullErr := s.Pull(ctx, name, opts)
		if pullErr != nil {
			return nil, fmt.Errorf("%s is not among `glassroom image ls`, and it cannot be fetched: %w", name, pullErr)
		}
		img, err = s.lockImage(ctx, pulled.Digest)
	}
	if err != nil {
		return nil, err
	}
	if err := s.addRoot(ctx, img); err != nil {
		img.release()
		return nil, fmt.Errorf("unpack image %s: %w", name, err)
	}
	plan, err := img.plan(opts.Caller)
	if err != nil {
		img.release()
		return nil, fmt.Errorf("open image %s: %w", name, err)
	}
	return &Root{Plan: plan, Digest: img.Digest, Program: img.program(), release: img.release}, nil
}
