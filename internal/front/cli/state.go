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
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

// stateDir returns the path of the state folder.
func stateDir() (string, error) {
	if dir := os.Getenv("GLASSROOM_HOME"); dir != "" {
		return dir, nil
	}
	// The XDG specification has a relative path ignored.
	if dir := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "glassroom"), nil
	}
	if home := os.Getenv("HOME"); filepath.IsAbs(home) {
		return filepath.Join(home, ".local", "state", "glassroom"), nil
	}
	return "", errors.New("there is nowhere to keep runs, since HOME is not set; set GLASSROOM_HOME to a folder of your own")
}

func openStore() (*store.Store, error) {
	dir, err := stateDir()
	if err != nil {
		return nil, err
	}
	return store.Open(dir)
}

// withStore gives a command the store.
func withStore(run func(cmd *cobra.Command, st *store.Store, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		st, err := openStore()
		if err != nil {
			return err
		}
		return run(cmd, st, args)
	}
}

// stateOf is the API to the state folder of a run, with a command's --identity files.
func stateOf(run *store.Run, identityFiles []string) glassroom.State {
	return glassroom.State{Dir: run.Store().Dir(), IdentityFiles: identityFiles, Via: viaCommand}
}

// addIdentityFlag adds --identity to a command that reads what a run kept.
func addIdentityFlag(cmd *cobra.Command) *[]string {
	return cmd.Flags().StringArray("identity", nil, "`FILE` of the age private key that opens an encrypted run")
}

// openRun reads the run that a RUN argument names. An empty ref means the
// newest run of the current folder.
func openRun(ref string) (*store.Run, error) {
	st, err := openStore()
	if err != nil {
		return nil, err
	}
	cwd, err := os.Getwd()
	if err != nil && ref == "" {
		return nil, fmt.Errorf("find the current folder: %w", err)
	}
	return st.Resolve(ref, cwd)
}

// runArg returns the optional RUN that a command takes first.
func runArg(args []string) string {
	if len(args) == 0 {
		return ""
	}
	return args[0]
}

// completeRun is the shell completion of a first argument that names a run.
func completeRun(_ *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveDefault
	}
	st, err := openStore()
	if err != nil {
		return nil, cobra.ShellCompDirectiveError
	}
	const most = 50
	runs, _ := st.List()
	var found []cobra.Completion
	for _, run := range runs {
		info := run.Info()
		for _, word := range []string{info.Name, info.ID} {
			if word != "" && strings.HasPrefix(word, typed) && len(found) < most {
				found = append(found, cobra.CompletionWithDesc(word, plain.Line(fmt.Sprintf("%.60s", strings.Join(info.Command, " ")))))
			}
		}
	}
	return found, cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveKeepOrder
}

// openTidyStore opens the store and closes the runs that crashed since the
// last command.
func openTidyStore(cmd *cobra.Command) (*store.Store, error) {
	st, err := openStore()
	if err == nil {
		warnOf(cmd, glassroom.State{Dir: st.Dir()}.Recover())
	}
	return st, err
}

// openTidyRun is openRun after the same tidying.
func openTidyRun(cmd *cobra.Command, ref string) (*store.Run, error) {
	if _, err := openTidyStore(cmd); err != nil {
		return nil, err
	}
	return openRun(ref)
}

// warnOf reports an error that does not stop the command.
func warnOf(cmd *cobra.Command, err error) {
	if err != nil {
		cmd.PrintErrln("glassroom:", plain.Text(err.Error()))
	}
}
