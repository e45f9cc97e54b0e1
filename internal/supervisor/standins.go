package supervisor

import (
	"context"

	"github.com/glassroom-sandbox/glassroom/internal/gateway/upstream"
	"github.com/glassroom-sandbox/glassroom/internal/supervisor/limits"
)

// StandIns is how `glassroom verify` keeps a run away from the real network and
// the user's runs. Nothing in it changes a wall.
type StandIns struct {
	// Network takes the gateway's lookups and connections, once the policy has allowed them.
	Network upstream.Network
	// ImageState, if set, is the state folder that holds the policy's image.
	ImageState string
	// CacheState, if set, is the state folder that caches what a microVM boots.
	CacheState string
	// Launched, if set, is told the jails' process ids.
	Launched func(pids []int)
	// Containing, if set, is called at a breach, before anything is cut.
	Containing func()
	// Limited, if set, is given the sandbox's limits once they are in force.
	Limited func(*limits.Group)
	// Suspended, if set, is called when the run has been suspended.
	Suspended func()
}

type standInsKey struct{}

// WithStandIns applies to the runs that are started with the returned context.
// It travels that way to stay out of the public API.
func WithStandIns(ctx context.Context, standIns StandIns) context.Context {
	return context.WithValue(ctx, standInsKey{}, standIns)
}

func standInsOf(ctx context.Context) StandIns {
	standIns, _ := ctx.Value(standInsKey{}).(StandIns)
	return standIns
}
