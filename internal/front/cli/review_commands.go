package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/workspace"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/patch"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/project"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/review"
)

// printWorktrees says where the files are that a run left in worktrees outside its project.
func printWorktrees(cmd *cobra.Command, run *store.Run) {
	_ = run.Reload() // the API may have changed it; failing that, what was read before will do
	for _, note := range run.WorktreeNotes() {
		cmd.PrintErrln("glassroom:", plain.Line(note))
	}
}

// nothingLeft says why a run has no changes, and which run has some.
func nothingLeft(run *store.Run) string {
	_ = run.Reload() // as above
	return review.NothingLeft(run) + review.Elsewhere(run)
}

func isEmpty(c glassroom.Counts) bool { return workspace.Summary(c).Empty() }

// describeChanges puts a summary in words: "3 files, 1 deleted, 1 held back".
func describeChanges(s glassroom.Counts) string {
	var parts []string
	if s.Changed > 0 {
		parts = append(parts, patch.Count(s.Changed, "file"))
	}
	if s.Deleted > 0 {
		parts = append(parts, fmt.Sprintf("%d deleted", s.Deleted))
	}
	if s.Repos > 0 {
		parts = append(parts, "git changes")
	}
	if s.Held > 0 {
		parts = append(parts, fmt.Sprintf("%d held back", s.Held))
	}
	if parts == nil {
		return "nothing"
	}
	return strings.Join(parts, ", ")
}

// runAndPaths reads the arguments [RUN] [--] [PATH...]. A first word that could
// be either is a run only if it is a whole id or name, or names no file.
func runAndPaths(cmd *cobra.Command, args []string) (*store.Run, []string, error) {
	dash := cmd.ArgsLenAtDash()
	if dash > 1 {
		return nil, nil, errors.New("only a run can come before --")
	}
	ref := ""
	if dash == 1 || dash < 0 && len(args) > 0 && namesRun(args[0]) {
		ref, args = args[0], args[1:]
	}
	run, err := chooseRun(cmd, ref, overlappingUnapplied, cmd.CommandPath()+" RUN")
	if err == nil {
		err = adoptIfAsked(cmd, run)
	}
	if err != nil {
		return nil, nil, err
	}
	var paths []string
	for _, arg := range args {
		paths = append(paths, projectPath(run, arg))
	}
	return run, paths, nil
}

func namesRun(word string) bool {
	named, err := openRun(word)
	if err == nil && (word == named.ID || word == named.Info().Name) {
		return true
	}
	if _, err := os.Lstat(word); err == nil || strings.Contains(word, "/") {
		return false
	}
	if newest, err := openRun(""); err == nil {
		if w, err := workspace.Open(newest); err == nil && w.Has(projectPath(newest, word)) {
			return false
		}
	}
	return err == nil || !strings.Contains(word, ".")
}

// projectPath makes a path full. It is relative to the current folder if that
// is in the run's project, and to the project otherwise.
func projectPath(run *store.Run, path string) string {
	project := run.Info().Project
	if filepath.IsAbs(path) {
		if dir, err := filepath.EvalSymlinks(filepath.Dir(path)); err == nil {
			return filepath.Join(dir, filepath.Base(path))
		}
		return filepath.Clean(path)
	}
	cwd, _ := os.Getwd()
	cwd, _ = filepath.EvalSymlinks(cwd)
	if _, inside := subpath.Rel(cwd, project); !inside {
		cwd = project
	}
	return filepath.Join(cwd, path)
}

// addHereFlag adds --here to a command that calls runAndPaths.
func addHereFlag(cmd *cobra.Command) {
	cmd.Flags().Bool("here", false, "treat the current folder as the run's project, after a move that was not detected")
}

// adoptIfAsked carries out --here.
func adoptIfAsked(cmd *cobra.Command, run *store.Run) error {
	if here, _ := cmd.Flags().GetBool("here"); !here {
		return nil
	}
	at, err := findPlace()
	if err != nil {
		return err
	}
	before, root := run.Info(), at.root
	if before.Project != "" && project.Contains(before.Project, at.dir) {
		root = before.Project
	} else if project.TooWide(root, at.home) {
		return fmt.Errorf("--here would take %s for the project; run this in the project's folder", root)
	}
	if err := run.Adopt(root); err != nil {
		return err
	}
	if after := run.Info(); after.Project != before.Project || after.Identity != before.Identity {
		cmd.PrintErrf("glassroom: the project of run %s is now %s\n", run.ID, plain.Line(root))
	}
	return nil
}
