package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/project"
)

type diffOptions struct {
	stat, all, json, noPager bool
	colour                   string
	// from and to are checkpoints, or negative.
	from, to int
}

func diffCommand() *cobra.Command {
	var o diffOptions
	cmd := &cobra.Command{
		Use:   "diff [RUN] [PATH...]",
		Short: "Show the changes of a run that are not yet applied",
		Long: `Show the changes of a run that are not yet applied.

On a terminal the diff is coloured and paged. Otherwise it is a patch that
"git apply" accepts. It has the run's own changes, whatever you have edited since.
Commits, installed packages, conflicts and files that could run on this machine
later are on lines that start with "#".`,
		ValidArgsFunction: completeRun,
	}
	flags := cmd.Flags()
	flags.BoolVar(&o.stat, "stat", false, "show one line for each file")
	flags.BoolVar(&o.all, "all", false, "show the files of installed packages and build output too, and every commit in full")
	flags.BoolVar(&o.json, "json", false, "describe the changes as JSON")
	flags.BoolVar(&o.noPager, "no-pager", false, "do not start $PAGER")
	flags.StringVar(&o.colour, "color", "auto", "`WHEN` to colour: auto, always or never")
	flags.IntVar(&o.from, "from", 0, "show what the run has changed since checkpoint `N`, applied or not")
	flags.IntVar(&o.to, "to", 0, "show what it had changed by checkpoint `N`, since --from or since its start")
	addHereFlag(cmd)
	identities := addIdentityFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !slices.Contains([]string{"auto", "always", "never"}, o.colour) {
			return fmt.Errorf("--color takes auto, always or never, not %q", o.colour)
		}
		if o.from < 0 || o.to < 0 {
			return errors.New("--from and --to take a checkpoint's number; `glassroom checkpoints` lists them")
		}
		if !flags.Changed("to") {
			o.to = -1
		}
		if !flags.Changed("to") && !flags.Changed("from") {
			o.from = -1
		}
		run, paths, err := runAndPaths(cmd, args)
		if err != nil {
			return err
		}
		defer printWorktrees(cmd, run)
		return o.show(cmd, stateOf(run, *identities), run, paths)
	}
	return cmd
}

func (o diffOptions) show(cmd *cobra.Command, state glassroom.State, run *store.Run, paths []string) error {
	out := &pagedWriter{out: cmd.OutOrStdout(), project: run.Info().Project, wait: func() {}}
	defer func() { out.wait() }()
	options := glassroom.DiffOptions{
		Paths: paths, All: o.all, Terminal: isTerminal(out.out), Color: o.colour == "always" || o.colour == "auto" && useColour(out.out),
	}
	switch {
	case o.json:
		options.Format = glassroom.DiffJSON
	case o.stat:
		options.Format = glassroom.DiffStat
	}
	out.page = options.Terminal && !o.noPager && !o.json
	var err error
	if o.from >= 0 {
		if err = state.DiffCheckpoints(out, run.ID, o.from, o.to, options); err == nil && !out.written {
			cmd.PrintErrln("glassroom: run " + run.ID + " changed nothing in between")
		}
	} else if err = state.Diff(out, run.ID, options); err == nil && !out.written {
		cmd.PrintErrln("glassroom:", nothingLeft(run))
	}
	if errors.Is(err, syscall.EPIPE) {
		return nil // the reader may leave early
	}
	return err
}

// pagedWriter starts the user's pager, if page is set, once there is something to show.
type pagedWriter struct {
	out           io.Writer
	project       string
	page, written bool
	wait          func()
}

func (w *pagedWriter) Write(p []byte) (int, error) {
	if w.page && !w.written {
		if pager, wait := startPager(w.out, w.project); pager != nil {
			w.out, w.wait = pager, wait
		}
	}
	w.written = true
	return w.out.Write(p)
}

// startPager returns nil if there is no pager to start.
func startPager(terminal io.Writer, root string) (input io.Writer, wait func()) {
	dirs := project.Outside(filepath.SplitList(os.Getenv("PATH")), root)
	command, set := os.LookupEnv("PAGER")
	if !set && slices.ContainsFunc(dirs, func(dir string) bool { _, err := os.Stat(dir + "/less"); return err == nil }) {
		command = "less"
	}
	if command == "" || len(dirs) == 0 || os.Getenv("TERM") == "dumb" {
		return nil, nil
	}
	pager := exec.Command("/bin/sh", "-c", command)
	pager.Dir, pager.Stdout, pager.Stderr = "/", terminal, os.Stderr
	pager.Env = append(os.Environ(), "PATH="+strings.Join(dirs, ":"))
	if _, set := os.LookupEnv("LESS"); !set {
		pager.Env = append(pager.Env, "LESS=FRX")
	}
	pipe, err := pager.StdinPipe()
	if err != nil || pager.Start() != nil {
		return nil, nil
	}
	// Ctrl-C is the pager's; leaving under it would spoil the terminal.
	signal.Ignore(os.Interrupt)
	return pipe, func() {
		pipe.Close()
		_ = pager.Wait()
	}
}
