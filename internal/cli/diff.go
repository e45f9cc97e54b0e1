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
)

type diffOptions struct {
	stat, all, json, noPager bool
	colour                   string
}

func newDiffCommand() *cobra.Command {
	var o diffOptions
	cmd := &cobra.Command{
		Use:   "diff [RUN] [PATH...]",
		Short: "Show the changes of a run that are not yet applied",
		Long: `Show the changes of a run that are not yet applied.

On a terminal the diff is coloured and paged. Otherwise it is a patch that
"git apply" accepts. Commits, ignored folders, conflicts and files that could
run on this machine later come first, on lines that start with "#".`,
		ValidArgsFunction: completeRun,
	}
	flags := cmd.Flags()
	flags.BoolVar(&o.stat, "stat", false, "show one line for each file")
	flags.BoolVar(&o.all, "all", false, "show the files in ignored folders too")
	flags.BoolVar(&o.json, "json", false, "describe the changes as JSON")
	flags.BoolVar(&o.noPager, "no-pager", false, "do not start $PAGER")
	flags.StringVar(&o.colour, "color", "auto", "`WHEN` to colour: auto, always or never")
	identities := addIdentityFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !slices.Contains([]string{"auto", "always", "never"}, o.colour) {
			return fmt.Errorf("--color takes auto, always or never, not %q", o.colour)
		}
		run, paths, err := runAndPaths(cmd, args)
		if err != nil {
			return err
		}
		show := func(w *workspace.Workspace) error { return showDiff(cmd, run, w, paths, o) }
		if run.Info().Sealed {
			return withLayer(run, *identities, show)
		}
		// A pager left open must not stand in the way of apply.
		w, err := openLayer(run)
		if err != nil {
			return err
		}
		return show(w)
	}
	return cmd
}

type diffReport struct {
	Run     string            `json:"run"`
	Summary workspace.Summary `json:"summary"`
	Changes []patch.Entry     `json:"changes"`
	Ignored []patch.Fold      `json:"ignored,omitempty"`
	Repos   []repoReport      `json:"repos,omitempty"`
}

type repoReport struct {
	Path    string           `json:"path"`
	New     bool             `json:"new,omitempty"`
	Refs    []*workspace.Ref `json:"refs,omitempty"`
	Staged  int              `json:"staged"`
	Notes   []string         `json:"notes,omitempty"`
	Held    string           `json:"held,omitempty"`
	Refused string           `json:"refused,omitempty"`
}

func showDiff(cmd *cobra.Command, run *store.Run, w *workspace.Workspace, paths pathFilter, o diffOptions) error {
	review, err := w.Review()
	if err != nil {
		return err
	}
	defer review.Close()
	changes, repos, err := paths.choose(review)
	if err != nil {
		return err
	}
	out := cmd.OutOrStdout()
	style := screenStyle(out, o.colour)
	if style.Unfold = o.all || len(paths) > 0; o.json {
		report := diffReport{Run: run.ID, Summary: review.Summary(), Changes: style.Entries(changes), Ignored: style.Folds(changes)}
		for _, r := range repos {
			report.Repos = append(report.Repos, repoReport{r.Name(), r.New, r.Refs, r.Staged, r.Notes, r.Held, r.Refused})
		}
		return printInertJSON(out, report)
	}
	if len(changes)+len(repos) == 0 {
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
		printer.Stat(changes, repos)
	} else {
		printer.Diff(changes, repos)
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
func startPager(terminal *os.File, project string) (input io.Writer, wait func()) {
	// An activated environment puts folders of the project first in PATH, and a
	// run may have written a "less" there.
	dirs := slices.DeleteFunc(filepath.SplitList(os.Getenv("PATH")), func(dir string) bool {
		resolved, _ := filepath.EvalSymlinks(dir)
		return !filepath.IsAbs(dir) || pathFilter{project}.covers(dir) || pathFilter{project}.covers(resolved)
	})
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
