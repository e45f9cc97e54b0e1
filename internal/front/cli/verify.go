package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/base/userpath"
	"github.com/glassroom-sandbox/glassroom/internal/front/verify"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/microvm/bootimage"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/project"
)

type verifyOptions struct {
	policy                            policyFlags
	junit, custom                     string
	only                              []string
	asJSON, verbose, failInconclusive bool
}

func verifyCommand() *cobra.Command {
	var o verifyOptions
	cmd := &cobra.Command{
		Use:   "verify [flags]",
		Short: "Test that a policy is enforced on this host; exit 1 if it is not",
		Long: "Derive probes from the policy and try each in a real sandbox, offline, using made-up files, hosts and secrets.\n" +
			"A probe passes only if the policy stops it, and the same attempt succeeds without that restriction.\n" +
			"It exits 0 if no probe failed, 1 if one did, and 125 if it could not run.",
		Example: "  glassroom verify\n" +
			"  glassroom verify -p agent.yaml --probes probes.yaml --junit verify.xml\n" +
			"  glassroom verify --only net,secrets.echo -v",
		Args:        cobra.NoArgs,
		Annotations: map[string]string{passesStatus: ""}, // so that 1 always means a wall
		RunE:        o.run,
	}
	o.policy.register(cmd)
	flags := cmd.Flags()
	flags.StringVar(&o.junit, "junit", "", "also write the results to `FILE` as JUnit XML")
	flags.BoolVar(&o.asJSON, "json", false, "print the results as JSON")
	flags.StringVar(&o.custom, "probes", "", "add the probes in `FILE`")
	flags.StringSliceVar(&o.only, "only", nil, "try only the probes of a `NAME`, a group or a pattern")
	flags.BoolVar(&o.failInconclusive, "fail-inconclusive", false, "exit 1 if a probe is inconclusive, too")
	flags.BoolVarP(&o.verbose, "verbose", "v", false, "show each case with its control, and the probes that do not apply")
	return cmd
}

func (o *verifyOptions) run(cmd *cobra.Command, _ []string) error {
	config, err := o.config(cmd)
	if err != nil {
		return err
	}
	// Emptied first, so that a pipeline never finds the results of an earlier verify.
	if cmd.Flags().Changed("junit") {
		if err := os.WriteFile(o.junit, nil, 0o666); err != nil {
			return fmt.Errorf("--junit: %w", err)
		}
	}
	showsProgress := takesEscapes(os.Stderr)
	if showsProgress {
		config.Progress = func(name string, done, total int) { fmt.Fprintf(os.Stderr, "\r\x1b[K[%d/%d] %s", done+1, total, name) }
	}
	ctx, stop := signal.NotifyContext(cmd.Context(), unix.SIGINT, unix.SIGTERM, unix.SIGHUP)
	report, err := verify.Verify(ctx, config)
	interrupted := ctx.Err() != nil
	stop()
	if showsProgress {
		fmt.Fprint(os.Stderr, "\r\x1b[K")
	}
	if interrupted {
		return errors.New("verify was interrupted, and has no result")
	} else if report == nil {
		return err
	}
	warnOf(cmd, err)
	return o.conclude(cmd.OutOrStdout(), report)
}

func (o *verifyOptions) config(cmd *cobra.Command) (config verify.Config, err error) {
	at, err := findPlace()
	if err != nil {
		return config, err
	}
	config = verify.Config{Home: at.home, SearchPath: os.Getenv("PATH"), RuntimeDir: os.Getenv("XDG_RUNTIME_DIR"), Only: o.only}
	config.Kernel = os.Getenv(bootimage.Variable)
	if config.Policy, err = o.policy.resolve(cmd); err != nil {
		return config, err
	}
	if config.StateDir, err = stateDir(); err != nil || !cmd.Flags().Changed("probes") {
		return config, err
	}
	file, err := filepath.Abs(o.custom)
	var data []byte
	if err == nil {
		data, err = project.ReadFile(file, verify.MaxCustomBytes)
	}
	if err != nil {
		return config, fmt.Errorf("--probes: %w", err)
	}
	// As in a policy, paths are relative to the file.
	folder, err := filepath.EvalSymlinks(filepath.Dir(file))
	if err == nil {
		config.Custom, err = verify.ParseCustom(data, func(name string) (string, error) { return userpath.Expand(name, folder, at.home) })
	}
	if err != nil {
		return config, fmt.Errorf("%s: %w", o.custom, err)
	}
	return config, nil
}

func (o *verifyOptions) conclude(out io.Writer, report *verify.Report) (err error) {
	if o.asJSON {
		err = printJSON(out, report)
	} else {
		printVerifyTable(out, report, o.verbose, useColour(os.Stdout))
	}
	if o.junit != "" && err == nil {
		var text bytes.Buffer
		if err = report.WriteJUnit(&text, o.failInconclusive); err == nil {
			err = os.WriteFile(o.junit, text.Bytes(), 0o666)
		}
	}
	switch {
	case err != nil:
		return err
	case len(report.Probes) == 0:
		return errors.New("none of the chosen probes applies to this policy, so nothing was verified; -v says why")
	case report.Count(verify.Fail) > 0, o.failInconclusive && report.Count(verify.Inconclusive) > 0:
		return exitStatus(1)
	}
	return nil
}

func printVerifyTable(out io.Writer, report *verify.Report, verbose, colour bool) {
	width := len("PROBE")
	for _, e := range report.Probes {
		width = max(width, len(e.Name))
	}
	for _, s := range report.Skipped {
		width = max(width, len(s.Name))
	}
	row := func(result, name, text string) {
		cell := fmt.Sprintf("%-12s", result)
		code := map[verify.Result]int{verify.Pass: 32, verify.Inconclusive: 33, verify.Fail: 31}[verify.Result(result)]
		if colour && code != 0 {
			cell = fmt.Sprintf("\x1b[%dm%s\x1b[0m", code, cell)
		}
		fmt.Fprintf(out, "%s  %-*s  %s\n", cell, width, name, plain.Line(text))
	}
	row("RESULT", "PROBE", "TRIED TO")
	for _, e := range report.Probes {
		text := e.Attempt
		if len(e.Trials) > 1 {
			text += fmt.Sprintf(" (%d cases)", len(e.Trials))
		}
		if e.Note != "" {
			text += " [" + e.Note + "]"
		}
		row(string(e.Result), e.Name, text)
		for _, t := range e.Trials {
			if verbose || t.Result != verify.Pass {
				fmt.Fprintf(out, "%14s  %s\n", "", t.Line())
			}
		}
	}
	if verbose {
		for _, s := range report.Skipped {
			row("skipped", s.Name, s.Reason)
		}
	}
	fmt.Fprintf(out, "\n%d passed, %d failed, %d inconclusive in %.1fs (%s, level %s)\n",
		report.Count(verify.Pass), report.Count(verify.Fail), report.Count(verify.Inconclusive), report.Seconds,
		wallName(string(report.Isolation), report.Emulated), report.Level)
	if len(report.Skipped) > 0 && !verbose {
		fmt.Fprintf(out, "%d more do not apply to this policy; -v lists them\n", len(report.Skipped))
	}
}
