package cli

import (
	"os"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
)

func execCommand() *cobra.Command {
	var dir string
	cmd := &cobra.Command{
		Use:               "exec RUN -- CMD [ARG…]",
		Short:             "Run another command in a running sandbox",
		Args:              needsCommand(0),
		ValidArgsFunction: completeRun,
		Annotations:       map[string]string{passesStatus: "", workloadAt: "1"},
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.ArgsLenAtDash() == 0 {
				args = slices.Insert(args, 0, "") // the newest run
			}
			if err := needsCommand(1)(cmd, args); err != nil {
				return err
			}
			return execIn(cmd, args[0], args[1:], dir)
		},
	}
	cmd.Flags().StringVar(&dir, "dir", "", "start in this `FOLDER` of the sandbox")
	return cmd
}

func execIn(cmd *cobra.Command, ref string, args []string, dir string) error {
	conn, err := dialRun(cmd, ref)
	if err != nil {
		return err
	}
	streams := newStdio(args)
	defer streams.close()
	attached := streams.command
	command := control.Command{Args: args, Dir: dir}
	var terminal *control.TerminalUse
	if attached.Terminal != nil {
		terminal, command.Env = new(control.TerminalUse(*attached.Terminal)), []string{"TERM=" + os.Getenv("TERM")}
	}
	command.Connect(attached.Stdin != nil, attached.MergeOutput, terminal)
	if err := streams.makeRaw(); err != nil {
		return err
	}
	if streams.hasKeyboard() {
		attached.Stdin = &keyboard{}
	}
	process, err := control.Start(conn, command, control.Streams{Stdin: attached.Stdin, Stdout: attached.Stdout, Stderr: attached.Stderr})
	if err != nil {
		streams.say("glassroom: " + plain.Text(err.Error()))
		return exitStatus(glassroom.StatusOf(err))
	}
	go streams.forwardSignals(remoteProcess{process})
	status, err := process.Wait()
	if err != nil {
		streams.say("glassroom: the run ended before this command did")
		status = 128 + int(syscall.SIGKILL)
	}
	return exitStatus(status)
}

// remoteProcess is a command that another process has started for this one.
type remoteProcess struct{ control.Process }

func (p remoteProcess) Stopped() <-chan struct{} { return control.Stopped(p.Process) }
