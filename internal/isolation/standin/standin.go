// Package standin is how `glassroom verify`, a server and tests keep a run away from the real
// network, and from the user's runs and images. It runs on the host. Nothing in it changes a wall.
package standin

import (
	"context"

	"github.com/glassroom-sandbox/glassroom/internal/gateway/upstream"
)

// Hooks replace parts of the host, and report on the run. Each may be unset.
type Hooks struct {
	// Network takes the gateway's lookups and connections, once the policy has allowed them.
	Network upstream.Network
	// ImageState is the state folder that has the policy's image.
	ImageState string
	// CacheState is the state folder that has the helpers, and what a microVM boots.
	CacheState string
	// Launched is given the jails' process ids.
	Launched func(pids []int)
	// Containing is called at a breach, before anything is cut.
	Containing func()
	// Suspended is called when the run has been suspended.
	Suspended func()
}

type key struct{}

// With applies hooks to the runs that are started with the returned context.
// They travel that way to stay out of the public API.
func With(ctx context.Context, hooks Hooks) context.Context {
	return context.WithValue(ctx, key{}, hooks)
}

// From returns the hooks of a context.
func From(ctx context.Context) Hooks {
	hooks, _ := ctx.Value(key{}).(Hooks)
	return hooks
}
