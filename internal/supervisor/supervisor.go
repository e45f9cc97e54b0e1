// Package supervisor runs one sandbox from its policy to its last event. It is
// the trusted part, on the host, that joins the walls, the gateway, the
// workspace and the record.
package supervisor

import (
	"cmp"
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/supervisor/limits"

	"github.com/hashicorp/yamux"
	"golang.org/x/sync/errgroup"

	"github.com/glassroom-sandbox/glassroom/internal/base/environ"
	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/gateway"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/relay"
	"github.com/glassroom-sandbox/glassroom/internal/isolation"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/container"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/gvisor"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/kinds"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/standin"
	"github.com/glassroom-sandbox/glassroom/internal/record/event"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/supervisor/observe"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
	"github.com/glassroom-sandbox/glassroom/internal/wire/syscalls"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// Config is what a run needs. The root package documents each field.
type Config struct {
	Policy     *policy.Policy
	PolicyFile string
	StateDir   string
	Environ    []string
	Dir        string
	Name       string
	Continue   string
	// Checkpoint, if set, is the one of Continue to start from.
	Checkpoint *int
	Main       *Command
	ImageAsIs  bool
	Build      *BuildStep
	// Daemon starts the daemon that E2B's clients talk to; see Dial and CheckDaemon.
	Daemon   bool
	Volumes  []Volume
	Starting func() error
	Notice   func(string)
	Progress func(done, total int64)
	// Restore is a snapshot's folder, from which the sandbox goes on as a new run.
	// With FilesOnly it gets the snapshot's files and none of its processes.
	Restore   string
	FilesOnly bool
	// Owner is store.Info.Owner, until Assign.
	Owner string
	// Narrowing, if set, applies from the first packet, until Narrow.
	Narrowing gateway.Narrowing
	// Relayed says that the caller enforces the policy's tools, with RelayMCP.
	Relayed bool
	// ExpandPresets applies the presets in a policy's Use, for a user with this environment.
	ExpandPresets func(ctx context.Context, p *policy.Policy, environ []string) (*policy.Policy, error)
}

// Sandbox is a run in progress.
type Sandbox struct {
	config Config
	policy *policy.Policy
	rules  *policy.Rules
	store  *store.Store
	run    *store.Run
	events event.Sink

	hooks standin.Hooks
	relay atomic.Pointer[relay.Relay] // until RelayMCP takes it

	spec         wall.Spec
	commandRules *policy.CommandRules
	imageDigest  string
	workDir      string
	wall         isolation.Instance
	judge        *observe.Judge
	gateway      *gateway.Gateway // nil on wasm
	links        *isolation.Links
	session      *yamux.Session
	main         *Process
	triedCommand atomic.Bool
	output       atomic.Int64 // bytes that commands have written

	// Each part's state is declared in the part's own file.
	record    recordPart
	workspace workspacePart
	limits    limitsPart
	broker    brokerPart
	image     imagePart
	ports     portsPart
	daemon    daemonPart
	snapshot  snapshotPart
	cache     cachePart
	steering  steeringPart

	checkpoints checkpointsPart

	// undo has what takes down each thing that was set up, oldest first.
	undo []func() error

	wallWatched bool
	wallBroken  atomic.Bool

	pausing sync.Mutex
	paused  bool

	// callerCtx is the context of Start's caller, for work that may go on while the run is taken down.
	callerCtx context.Context
	hiding    hidingPart

	// closing is the end that is coming, while the workload has its time to clean up.
	closing atomic.Pointer[End]
	// alive ends with the first reason for the run to end.
	alive  context.Context
	cancel context.CancelCauseFunc
	done   chan struct{}
	result Result // set before done closes
	err    error  // likewise
}

// Start builds a sandbox and starts config.Main in it, if there is one. The
// sandbox is killed when ctx ends.
func Start(ctx context.Context, config Config) (*Sandbox, error) {
	if ctx.Err() != nil {
		return nil, &control.Refusal{Status: StatusKilled, Reason: "cancelled"}
	}
	s := &Sandbox{config: config, policy: config.Policy.Clone(), hooks: standin.From(ctx), callerCtx: ctx, done: make(chan struct{})}
	s.alive, s.cancel = context.WithCancelCause(context.Background())
	stopWatching := context.AfterFunc(ctx, func() { s.Kill("cancelled") })
	s.onClose(func() error { stopWatching(); return nil })
	go limits.Prepare()
	// Each step may rely on those before it, and is undone before them.
	for _, step := range []func() error{
		s.weakenPolicy,
		s.compile,
		s.openSteering,
		s.planRelay,
		s.checkDaemon,
		s.checkVolumes,
		s.checkImageAsIs,
		s.checkRecipients,
		s.checkBuild,
		s.openStore,
		s.launchDuring(s.recoverRuns, s.openSnapshot, s.planRoot, s.planImage, s.planDaemon),
		s.fetchSecrets,
		s.createRun,
		s.openCache,
		s.openRecord,
		s.confine,
		s.noticingLostHome(s.planShares),
		s.planBuildStep,
		s.expireRuns,
		s.reportReplacedFiles,
		s.planLineage,
		s.openBroker,
		s.disableUpdateChecks,
		s.planEnvironment,
		s.bringSetup,
		s.planHiding,
		s.planGit,
		s.openGateway,
		s.planDocker,
		s.shareVolumes,
		s.planOwners,
		s.trimBuildStep,
		s.planCommands,
		s.watchRecord,
		s.weakenSpec,
		s.planRestore,
		s.boot,
		s.serveGateway,
		s.greetResumed,
		s.watchWall,
		s.watchLimits,
		s.watchLayer,
		s.openPorts,
		s.listen,
		s.startDaemon,
		s.startMain,
	} {
		if err := step(); err != nil {
			if s.wallWatched && s.session.IsClosed() {
				s.awaitCause(err)
			}
			s.checkMemory() // a limit too low to start in
			s.fail(err)
			s.takeDown()
			return nil, s.startError(err)
		}
	}
	go s.supervise()
	return s, nil
}

// onClose adds a step to taking the sandbox down. Steps run newest first.
func (s *Sandbox) onClose(step func() error) { s.undo = append(s.undo, step) }

// ID is the run's id.
func (s *Sandbox) ID() string { return s.run.ID }

// Main is the process of Config.Main, or nil.
func (s *Sandbox) Main() *Process { return s.main }

func (s *Sandbox) getenv(name string) string { return environ.Get(s.config.Environ, name) }

// notice gives the caller a warning or a hint.
func (s *Sandbox) notice(text string) {
	if s.config.Notice != nil {
		s.config.Notice(text)
	}
}

// warn reports an error, if there is one, that does not stop the run.
func (s *Sandbox) warn(err error) {
	if err != nil {
		s.notice(plain.Line(strings.ReplaceAll(err.Error(), "\n", "; ")))
	}
}

func (s *Sandbox) compile() (err error) {
	if s.rules, err = s.policy.Compile(); err != nil {
		return err
	}
	for _, name := range s.policy.Syscalls.Deny {
		if err := syscalls.CheckDeniable(name); err != nil {
			return err
		}
	}
	return nil
}

// launchDuring starts the jails, which takes a while, during steps that do not need them.
func (s *Sandbox) launchDuring(steps ...func() error) func() error {
	return func() error {
		var rest errgroup.Group
		rest.Go(func() (err error) {
			for i := 0; i < len(steps) && err == nil; i++ {
				err = steps[i]()
			}
			return err
		})
		return cmp.Or(s.launch(), rest.Wait())
	}
}

func (s *Sandbox) launch() (err error) {
	launch := map[policy.Isolation]isolation.Launcher{
		policy.GVisor: gvisor.Launch, policy.Container: container.Launch, policy.MicroVM: s.launchMachine, policy.Wasm: s.launchWasm,
	}[s.policy.Isolation]
	s.wall, err = launch(isolation.Options{
		State:    s.cacheState(),
		AppArmor: s.policy.Jail.AppArmor, SELinux: s.policy.Jail.SELinux, RootOwned: s.config.Daemon && hasUsers(s.policy),
	})
	if err == nil && s.hooks.Launched != nil {
		s.hooks.Launched(s.wall.PIDs())
	}
	return err
}

func (s *Sandbox) boot() (err error) {
	// The other kinds run nothing until their first command, so they are built meanwhile.
	if kinds.OwnKernel(s.policy.Isolation) {
		if err := s.awaitConfinement(); err != nil {
			return err
		}
	}
	s.judge = &observe.Judge{
		Spec: &s.spec, Rules: s.rules, Commands: s.commandRules, State: s.store.Dir(), BuildStep: s.config.Build != nil, Events: s.events,
	}
	if s.Resumed() {
		s.judge.Adopt(s.snapshot.from.Programs)
	}
	// A start takes well under a second; this is for a host folder that hangs.
	ctx, cancel := context.WithTimeout(s.alive, 2*time.Minute)
	defer cancel()
	s.links, err = s.wall.Boot(ctx, &s.spec, s.observe)
	if damage := s.finishRestore(); damage != nil {
		if err == nil {
			s.links.Control.Close()
			s.links.Packets.Close()
		}
		return damage
	}
	if err != nil {
		s.checkMemory() // a limit too small to start in is the better reason
		return cmp.Or(s.volumeError(err), s.resumeError(err))
	}
	if s.session, err = control.Host(s.links.Control); err != nil {
		return err
	}
	return s.awaitConfinement()
}
