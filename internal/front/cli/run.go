package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/scrub"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// newestRun is the value of a bare --continue.
const newestRun = "newest"

type runOptions struct {
	policy    policyFlags
	name      string
	continues string
	apply     bool
	detach    bool
	terminal  bool
	quiet     bool
}

func runCommand() *cobra.Command {
	var o runOptions
	cmd := &cobra.Command{
		Use:   "run [flags] -- CMD [ARG…]",
		Short: "Run a command in a fresh sandbox",
		Long: `Run a command in a fresh sandbox, which is destroyed when the command exits.

By default it sees the project and this host's tools, and has no network. Its
changes wait for "glassroom apply". The exit status is the command's, or 124 at the
time limit, 125 if Glassroom refuses or fails, 126 if the command may not or cannot
run, 127 if it is not found, and 137 if the run is killed.

With a container image and no command, it runs the image's own, as Docker would.`,
		Example: "  glassroom run -- make test\n" +
			"  glassroom run --use npm --apply -- npm install\n" +
			"  glassroom run --image postgres:17 -e POSTGRES_PASSWORD=test --publish 5432\n" +
			"  glassroom run --allow api.example.com --secret API_TOKEN@api.example.com -- python3 agent.py",
		Args:        cobra.ArbitraryArgs,
		Annotations: map[string]string{passesStatus: "", workloadAt: "0"},
		RunE:        o.run,
	}
	o.policy.register(cmd)
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.StringVar(&o.name, "name", "", "give the run a `NAME`, for use in place of its id")
	flags.StringVar(&o.continues, "continue", "",
		"start from the unapplied changes and the home of the newest run, or with --continue=`RUN` of that one; RUN@N is its checkpoint N")
	flags.Lookup("continue").NoOptDefVal = newestRun
	flags.BoolVar(&o.apply, "apply", false, "apply the changes if the command succeeds")
	flags.BoolVarP(&o.detach, "detach", "d", false, "print the run's id and return; \"glassroom attach\" joins it")
	flags.BoolVar(&o.terminal, "terminal", false, "with --detach, give the command a terminal although this has none")
	flags.BoolVarP(&o.quiet, "quiet", "q", false, "print no summary and no notices")
	return cmd
}

// needsCommand demands a command after the first skip arguments.
func needsCommand(skip int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) <= skip {
			return fmt.Errorf("no command given; usage: glassroom %s", cmd.Use)
		}
		return nil
	}
}

func (o *runOptions) run(cmd *cobra.Command, args []string) error {
	if o.terminal && !o.detach {
		return errors.New("--terminal goes with --detach; without that, the command has a terminal if you have")
	}
	o.policy.noCommand = len(args) == 0
	parent, err := sessionSocket()
	if err != nil {
		return err
	}
	if parent == nil && (o.detach || isInteractive()) {
		streams := newStdio(args)
		defer streams.close()
		return startSession(cmd, streams, o.detach)
	}
	config, err := o.config(cmd)
	if err != nil {
		return err
	}
	streams, colour := newStdio(args), useColour(os.Stderr)
	if parent == nil {
		return o.runHere(cmd, config, streams, nil, colour)
	}
	host, err := o.host(parent, streams)
	if err != nil {
		return err
	}
	cmd.SetErr(host)
	return host.end(o.runHere(cmd, config, streams, host, colour), len(config.Policy.Audit.EncryptTo) == 0)
}

func (o *runOptions) config(cmd *cobra.Command) (config glassroom.Config, err error) {
	config = glassroom.Config{Name: o.name, Continue: o.continues}
	if config.Policy, err = o.policy.resolve(cmd); err != nil {
		return config, err
	}
	config.PolicyFile, config.ImageAsIs = o.policy.used, o.policy.noCommand && allowsImageAsIs(config.Policy)
	if o.apply {
		if err := checkApplicable(config.Policy); err != nil {
			return config, err
		}
	}
	if o.continues == newestRun {
		run, err := chooseRun(cmd, "", overlappingToContinue, "--continue=RUN")
		if err != nil {
			return config, fmt.Errorf("--continue: %w", err)
		}
		config.Continue = run.ID
	} else if strings.HasPrefix(o.continues, "@") {
		run, err := chooseLiveRun(cmd, "")
		if err != nil {
			return config, fmt.Errorf("--continue: %w", err)
		}
		config.Continue = run.ID + o.continues
	}
	return config, nil
}

// runHere runs the sandbox in this process. host is nil unless that is a session's.
func (o *runOptions) runHere(cmd *cobra.Command, config glassroom.Config, streams *stdio, host *hosted, colour bool) error {
	result, err := runAttached(cmd.Context(), config, streams, host, o.quiet)
	if err != nil {
		return err
	}
	if !o.quiet {
		defer noteLargeState(cmd.ErrOrStderr())
	}
	if o.apply && result.Status == 0 {
		return applyAfterRun(cmd, result, config.Policy, o.quiet, colour)
	}
	if !o.quiet {
		printSummary(cmd.ErrOrStderr(), colour, result, config.Policy)
	}
	return exitStatus(result.Status)
}

// describeCaller fills in what config needs to know of this process.
func describeCaller(config *glassroom.Config) (err error) {
	config.Environ = os.Environ()
	if config.Dir, err = os.Getwd(); err != nil {
		return fmt.Errorf("finding the current folder: %w", err)
	}
	config.StateDir, err = stateDir()
	return err
}

// runAttached runs a command on some streams, which it closes, or on those of a session if host is not nil. If the
// command never started, or Glassroom failed, it says why and returns an exitStatus.
func runAttached(ctx context.Context, config glassroom.Config, streams *stdio, host *hosted, quiet bool) (result glassroom.Result, err error) {
	defer streams.close()
	if err := describeCaller(&config); err != nil {
		return result, err
	}
	say := streams.say
	if host != nil {
		say = func(text string) { fmt.Fprintln(host, text) }
	}
	config.Main = &streams.command
	if !quiet {
		config.Notice = func(text string) { say("glassroom: " + plain.Text(text)) }
	}
	sandbox, err := startInterruptibly(ctx, config, streams)
	if err == nil {
		result, err = awaitRun(sandbox, streams, host, config.Notice)
	}
	// Changed output is a wrong result to whoever reads it, so this is said even without a summary.
	if i := slices.IndexFunc(result.Alerts, func(e audit.Event) bool { return e.Op == scrub.AlertMasked }); quiet && i >= 0 {
		say("glassroom: output: " + result.Alerts[i].Reason)
	}
	if _, interrupted := errors.AsType[exitStatus](err); err == nil || interrupted {
		return result, err
	}
	say("glassroom: " + plain.Text(err.Error()))
	return result, exitStatus(glassroom.StatusOf(err))
}

func awaitRun(sandbox *glassroom.Sandbox, streams *stdio, host *hosted, notice func(string)) (glassroom.Result, error) {
	streams.whilePaused = sandbox.WhilePaused
	go streams.forwardSignals(sandbox.Main())
	if host == nil {
		return sandbox.Wait()
	}
	if notice != nil {
		noticeDetached(sandbox.ID(), notice)
	}
	failed := host.begin(sandbox)
	if failed != nil {
		sandbox.Kill("could not be attached")
	}
	result, err := sandbox.Wait()
	host.Exited()
	return result, errors.Join(failed, err)
}

// startInterruptibly starts a sandbox. Until its command can take a signal, one
// gives up the start.
func startInterruptibly(ctx context.Context, config glassroom.Config, streams *stdio) (*glassroom.Sandbox, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	started, watched := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(watched)
		for {
			select {
			case sig := <-streams.signals:
				if sig != unix.SIGWINCH && sig != unix.SIGTSTP {
					cancel(exitStatus(128 + int(sig.(syscall.Signal))))
				}
			case <-started:
				return
			}
		}
	}()
	config.Starting = streams.makeRaw
	sandbox, err := glassroom.Start(ctx, config)
	close(started)
	<-watched
	if ctx.Err() != nil {
		if sandbox != nil {
			_, _ = sandbox.Wait() // the signal is what gets reported
		}
		return nil, context.Cause(ctx)
	}
	return sandbox, err
}

// checkApplicable refuses an --apply that could not be honoured, before the run.
func checkApplicable(p *policy.Policy) error {
	if p.Workspace.Mode != policy.WorkspaceReview {
		return fmt.Errorf("--apply needs the workspace mode review, and this run's is %s; add --workspace review, or drop --apply",
			p.Workspace.Mode)
	}
	if len(p.Audit.EncryptTo) > 0 {
		return errors.New("--apply cannot open a run that audit.encrypt_to seals; run `glassroom apply --identity FILE` afterwards")
	}
	return nil
}

// applyAfterRun carries out `run --apply` and prints the summary.
func applyAfterRun(cmd *cobra.Command, result glassroom.Result, p *policy.Policy, quiet, colour bool) error {
	changed := !isEmpty(summaryOf(result))
	if !quiet {
		result.Changed, result.Deleted, result.HeldBack, result.Repos = 0, 0, 0, 0
		printSummary(cmd.ErrOrStderr(), colour, result, p)
	}
	run, err := openRun(result.ID)
	if err != nil || !changed && !run.HasUnapplied() {
		return err
	}
	applied, err := stateOf(run, nil).Apply(run.ID, glassroom.ApplyOptions{})
	if err != nil {
		return err
	}
	if !quiet || !applied.Clean() {
		printApplied(cmd.ErrOrStderr(), run, applied)
	}
	if !applied.Clean() {
		return exitStatus(statusRefused)
	}
	return nil
}

func summaryOf(result glassroom.Result) glassroom.Counts {
	return glassroom.Counts{Changed: result.Changed, Deleted: result.Deleted, Held: result.HeldBack, Repos: result.Repos}
}
