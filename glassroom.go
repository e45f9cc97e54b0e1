// Package glassroom runs programs in sandboxes that have no rights but those
// a policy grants. It runs on the host, on Linux.
//
// [Run] runs one command, and [Start] gives a [Sandbox] that takes many. A [State]
// reads a run's events, answers its approvals, and applies its changes to the
// project. Errors match [ErrDenied] or [ErrUnsupported] where one of those is the cause.
//
// A sandbox's helper processes are the calling program, started again under
// other names. They take over while packages are being initialised, so main
// needs to do nothing for them, but the init functions of some other packages
// run in them too.
package glassroom

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/supervisor"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// Config describes a run. Policy and StateDir are required.
type Config struct {
	// Policy is copied, and its presets are expanded. Its host paths must be absolute.
	Policy *policy.Policy
	// PolicyFile, if set, is noted as where Policy came from.
	PolicyFile string
	// StateDir keeps the run's record and changes. The command line works on the
	// runs of the folder that GLASSROOM_HOME names.
	StateDir string
	// Environ is the caller's environment, such as os.Environ(). It locates
	// toolchains, proxies, registries' logins and secrets. Only the settings of
	// the terminal, the locale and the toolchains go in, and git's name and email.
	Environ []string
	// Dir is the caller's folder. Commands start there if it is shared.
	Dir string
	// Name, if set, names the run in place of its id.
	Name string
	// Continue, if set, is the run whose unapplied changes and home this one starts from.
	// As RUN@N it starts from a copy of that run's checkpoint N instead, with a home of its own.
	Continue string
	// Main, if set, is started at once, and the run ends when it exits.
	Main *Command
	// ImageAsIs runs a container image as Docker would. Its accounts stay as they are, /root, /tmp and /var/tmp are
	// part of the root, and a command with no User runs as the image's. It needs `user: root` and an ephemeral root.
	ImageAsIs bool
	// Build, if set, makes the run one step of building an image.
	Build *BuildStep
	// Starting, if set, is called just before Main starts: the moment to make a
	// terminal raw. An error from it stops the run.
	Starting func() error
	// Notice, if set, is called with warnings and hints, from any goroutine.
	Notice func(text string)
	// Progress, if set, is called with how much of an image has been pulled. total may be zero.
	Progress func(done, total int64)

	// Restore, if set, is a folder that Sandbox.Snapshot wrote. The sandbox goes on from it, as a new run.
	Restore string
	// FilesOnly restores the snapshot's files and none of its processes.
	FilesOnly bool

	// The rest is for programs that serve sandboxes to others.

	// Daemon starts the daemon that E2B's clients talk to. Sandbox.Dial reaches it
	// on port 49983, and its code interpreter on 49999.
	Daemon bool
	// Volumes need Daemon. A restore may have other volumes than its snapshot had.
	Volumes []Volume
	// Owner, if set, is noted as whom the run belongs to.
	Owner string
	// NetworkFilter, if set, applies from the first packet.
	NetworkFilter NetworkFilter
	// Relayed says that the caller will call Sandbox.RelayMCP. Without it, a policy with rules for tools is refused.
	Relayed bool
}

// Result is how a run ended. Its text may have been chosen by the workload.
type Result struct {
	// ID is the run's id. Its record is runs/ID/audit.jsonl in Config.StateDir.
	ID string
	// Status is the main command's exit status, 128+N after signal N, 124 at the
	// time limit, 137 if the run was killed, or 125 if Glassroom failed.
	Status int
	// Reason says why the run ended, unless its work was simply done.
	Reason   string
	Duration time.Duration

	// Blocked has an event for each of the first targets that were blocked.
	// BlockedCount counts every blocked action.
	Blocked      []audit.Event
	BlockedCount int64
	Alerts       []audit.Event

	// Changed and Deleted count the files that wait for review. Of those,
	// HeldBack would run on the host later.
	Changed, Deleted, HeldBack int
	// Repos counts the git repositories whose commits, refs or index wait for review.
	Repos int
}

var errNoPolicy = errors.New("glassroom: Config.Policy is not set; start from policy.Default")

// Start builds a sandbox. It lasts until Config.Main exits, Close is called,
// a limit is reached or ctx ends.
func Start(ctx context.Context, config Config) (*Sandbox, error) {
	p, err := ExpandPresets(ctx, config)
	if err != nil {
		return nil, err
	}
	inner := supervisor.Config{
		Policy: p, PolicyFile: config.PolicyFile, StateDir: config.StateDir, Environ: config.Environ,
		Dir: config.Dir, Name: config.Name, Continue: config.Continue, Notice: config.Notice, Progress: config.Progress,
		Starting: config.Starting, Restore: config.Restore, FilesOnly: config.FilesOnly, ImageAsIs: config.ImageAsIs,
		Daemon: config.Daemon, Owner: config.Owner, Narrowing: config.NetworkFilter, Relayed: config.Relayed, Build: config.Build.inner(),
		ExpandPresets: func(ctx context.Context, p *policy.Policy, environ []string) (*policy.Policy, error) {
			return expandForRunning(ctx, Config{Policy: p, Environ: environ, Dir: config.Dir, StateDir: config.StateDir})
		},
	}
	for _, volume := range config.Volumes {
		inner.Volumes = append(inner.Volumes, supervisor.Volume(volume))
	}
	if run, checkpoint, named := strings.Cut(config.Continue, "@"); named {
		number, err := strconv.Atoi(checkpoint)
		if err != nil || number < 0 {
			return nil, fmt.Errorf("--continue: %q is not a checkpoint's number; `glassroom checkpoints %s` lists them", checkpoint, run)
		}
		inner.Continue, inner.Checkpoint = run, &number
	}
	if config.Main != nil {
		inner.Main = new(config.Main.inner())
	}
	sandbox, err := supervisor.Start(ctx, inner)
	if err != nil && ctx.Err() != nil {
		return nil, fmt.Errorf("%w: %w", err, ctx.Err())
	}
	if err != nil {
		return nil, err
	}
	return &Sandbox{sandbox}, nil
}

// Run runs Config.Main in a fresh sandbox, and destroys that.
func Run(ctx context.Context, config Config) (Result, error) {
	if config.Main == nil {
		return Result{Status: control.StatusFailed}, errors.New("glassroom: Config.Main is not set")
	}
	sandbox, err := Start(ctx, config)
	if err != nil {
		return Result{Status: StatusOf(err)}, err
	}
	return sandbox.Wait()
}
