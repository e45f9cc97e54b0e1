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

	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/workspace"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/patch"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/project"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/review"
)

type diffOptions struct {
	stat, all, json, noPager bool
	colour                   string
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
	addHereFlag(cmd)
	identities := addIdentityFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !slices.Contains([]string{"auto", "always", "never"}, o.colour) {
			return fmt.Errorf("--color takes auto, always or never, not %q", o.colour)
		}
		run, paths, err := runAndPaths(cmd, args)
		if err != nil {
			return err
		}
		defer tellOfWorktrees(cmd, run)
		show := func(w *workspace.Workspace) error { return showDiff(cmd, run, w, paths, o) }
		if run.Info().Sealed {
			return withLayer(run, *identities, show)
		}
		// A pager left open must not stand in the way of apply.
		w, err := review.Open(run)
		if err != nil {
			return err
		}
		return show(w)
	}
	return cmd
}

func showDiff(cmd *cobra.Command, run *store.Run, w *workspace.Workspace, paths review.Paths, o diffOptions) error {
	found, err := w.Review()
	if err != nil {
		return err
	}
	defer found.Close()
	part, err := paths.Choose(found)
	if err != nil {
		return err
	}
	out := cmd.OutOrStdout()
	style := screenStyle(out, o.colour)
	if style.Unfold = o.all || len(paths) > 0; o.json {
		return printInertJSON(out, style.Report(run.ID, found.Summary(), part))
	}
	if len(part.Changes)+len(part.Repos) == 0 {
		fmt.Fprintln(cmd.ErrOrStderr(), "glassroom:", nothingLeft(run))
		return nil
	}
	if f, ok := out.(*os.File); ok && isTerminal(f) && !o.noPager {
		if pager, wait := startPager(f, run.Info().Project); pager != nil {
			defer wait()
			out = pager
		}
	}
	printer := patch.New(out, style)
	if o.stat {
		printer.Stat(part)
	} else {
		printer.Diff(part)
	}
	// The reader may leave early.
	if err := printer.Flush(); !errors.Is(err, syscall.EPIPE) {
		return err
	}
	return nil
}

func screenStyle(out io.Writer, colour string) patch.Style {
	f, isFile := out.(*os.File)
	style := patch.Style{Colour: colour == "always" || colour == "auto" && isFile && useColour(f)}
	style.Screen = style.Colour || isFile && isTerminal(f)
	return style
}

// startPager returns nil if there is no pager to start.
func startPager(terminal *os.File, root string) (input io.Writer, wait func()) {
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
