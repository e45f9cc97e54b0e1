package cli

import (
	"cmp"
	"fmt"
	"io"
	"net"
	"os"
	"sync/atomic"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/front/session"
	"github.com/glassroom-sandbox/glassroom/internal/record/timeline"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
)

func attachCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "attach [RUN]",
		Short: "Join the terminal or the output of a detached run",
		Long: `Join the terminal or the output of a detached run, and exit with its status.

` + session.DetachKeys + ` detaches again, and so does closing the terminal. If the run has
ended meanwhile, this shows the end of its output. The last MiB is kept.`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeRun,
		Annotations:       map[string]string{passesStatus: ""},
		RunE: func(cmd *cobra.Command, args []string) error {
			run, err := chooseRun(cmd, runArg(args), severalSessions, "glassroom attach RUN")
			if err != nil {
				return err
			}
			if conn, err := run.Dial(cmd.Context(), session.SocketName); err == nil {
				streams := newStdio(nil)
				defer streams.close()
				if attached, err := attach(conn, run, streams, false); attached {
					return err
				}
			}
			return attachEnded(run)
		},
	}
}

func isLiveSession(run *store.Run) bool { return isLive(run) && session.Has(run) }

var severalSessions = ambiguity{"several runs can be attached", func(_ *store.Run, all []*store.Run) []*store.Run {
	return keepRuns(all, isLiveSession)
}, isLiveSession}

// attachEnded gives what there is of a run whose session takes no client.
func attachEnded(run *store.Run) error {
	status, found, err := session.Replay(run, os.Stdout, os.Stderr)
	if err = cmp.Or(err, run.Reload()); found || err != nil {
		return cmp.Or(err, error(exitStatus(status)))
	}
	info := run.Info()
	if info.State.Live() {
		return fmt.Errorf("run %s has the streams of the program that started it; only a run in a terminal, or one with --detach, "+
			"can be attached. `glassroom exec %[1]s -- sh` gives you a shell in it", run.ID)
	}
	fmt.Fprintf(os.Stderr, "glassroom: run %s has ended (%s)\n", run.ID, timeline.State(info))
	return exitStatus(*cmp.Or(info.Exit, new(statusRefused)))
}

// attachment is a session's command, to which a hang-up means that the terminal has gone.
type attachment struct {
	remoteProcess
	conn net.Conn
	left atomic.Bool
}

func (a *attachment) Signal(sig syscall.Signal, group bool) error {
	if sig == syscall.SIGHUP {
		a.leave(true)
		return nil
	}
	return a.Process.Signal(sig, group)
}

// leave has the session close the connection, once it knows why.
func (a *attachment) leave(closed bool) {
	a.left.Store(true)
	if a.Process.Signal(map[bool]syscall.Signal{false: session.Detach, true: session.Closed}[closed], false) != nil {
		a.conn.Close()
	}
}

// attach joins this process's streams to a session, and returns an exitStatus. attached is false if the session had just ended.
func attach(conn net.Conn, run *store.Run, streams *stdio, owner bool) (attached bool, err error) {
	a, modes := &attachment{conn: conn}, &session.Modes{}
	started := make(chan struct{})
	var command control.Command
	near := control.Streams{Stdin: streams.command.Stdin, Stdout: io.MultiWriter(modes, os.Stdout), Stderr: os.Stderr}
	if streams.hasKeyboard() {
		keys := &keyboard{leave: func(closed bool) { <-started; a.leave(closed) }}
		if near.Stdin = keys; !session.HasTerminal(run) {
			streams.onlyKeys, near.Stdin = true, nil
			go io.Copy(io.Discard, keys) //nolint:errcheck // it ends with the terminal
		} else {
			command.Stdin, command.Rows, command.Columns = control.Terminal, streams.command.Terminal.Rows, streams.command.Terminal.Columns
		}
		if !owner {
			streams.say("glassroom: attached to run " + run.ID + "; " + session.DetachKeys + " detaches")
		}
	} else if !session.HasTerminal(run) {
		near.Stdin = nil
	}
	if err := streams.makeRaw(); err != nil {
		return true, err
	}
	if a.Process, err = control.Start(conn, command, near); err != nil {
		streams.close()
		return owner, err
	}
	close(started)
	go streams.forwardSignals(a)
	status, err := a.Wait()
	if err == nil {
		return true, exitStatus(status)
	}
	if session.HasTerminal(run) && isTerminal(os.Stdout) {
		_, _ = io.WriteString(os.Stdout, modes.Leave()+"\r\n") // the terminal may have gone
	}
	streams.close()
	return true, explainLeaving(run, a.left.Load())
}

// explainLeaving is for a client that has not had the command's status.
func explainLeaving(run *store.Run, asked bool) error {
	_ = run.Reload() // failing that, what was read before will do
	switch info := run.Info(); {
	case asked:
		fmt.Fprintf(os.Stderr, "glassroom: detached from run %s, which goes on; `glassroom attach %[1]s` returns to it\n", run.ID)
	case info.State == store.Crashed:
		return fmt.Errorf("run %s has crashed: %s", run.ID, plain.Line(info.Reason))
	default:
		fmt.Fprintf(os.Stderr, "glassroom: run %s has been attached elsewhere\n", run.ID)
	}
	return exitStatus(0)
}
