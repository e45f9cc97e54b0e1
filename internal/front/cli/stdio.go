package cli

import (
	"io"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/glassroom-sandbox/glassroom"
)

// stdio joins a command in a sandbox to this process's streams, terminal and
// signals, so that it feels as if it were run directly.
type stdio struct {
	command glassroom.Command
	screen  *os.File // the terminal that the command's own mirrors, or nil
	signals chan os.Signal

	mu     sync.Mutex
	cooked *term.State // set while the terminal is raw
}

// signallable is a started command.
type signallable interface {
	Signal(sig syscall.Signal, group bool) error
	Resize(rows, columns int) error
}

// newStdio starts catching signals. Call close when the command has ended.
func newStdio(args []string) *stdio {
	s := &stdio{
		command: glassroom.Command{Args: args, Stdout: os.Stdout, Stderr: os.Stderr, MergeOutput: sameFile(os.Stdout, os.Stderr)},
		signals: make(chan os.Signal, 16),
	}
	use := glassroom.Terminal{Stdout: isTerminal(os.Stdout), Stderr: isTerminal(os.Stderr)}
	// In a pipeline, another program may be using the keyboard's modes.
	use.Stdin = use.Stdout && isTerminal(os.Stdin) && inForeground()
	switch {
	case use.Stdout:
		s.screen = os.Stdout
	case use.Stderr:
		s.screen = os.Stderr
	}
	if s.screen != nil {
		use.Columns, use.Rows, _ = term.GetSize(int(s.screen.Fd())) // an unknown size is zero inside too
		s.command.Terminal = &use
	}
	if hasInput() {
		s.command.Stdin = os.Stdin
	}
	for _, sig := range []os.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2, unix.SIGWINCH} {
		// As under nohup, or for a script's background job.
		if !signal.Ignored(sig) {
			signal.Notify(s.signals, sig)
		}
	}
	// A reader that goes away must stop the command, not its supervisor.
	signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE)
	return s
}

func sameFile(a, b *os.File) bool {
	infoA, errA := a.Stat()
	infoB, errB := b.Stat()
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

// hasInput is false for /dev/null, which programs tell from an empty pipe, and
// for a terminal that reading would stop us on.
func hasInput() bool {
	if isTerminal(os.Stdin) {
		return inForeground()
	}
	ours, errOurs := os.Stdin.Stat()
	null, errNull := os.Stat(os.DevNull)
	return errOurs == nil && (errNull != nil || !os.SameFile(ours, null))
}

// inForeground is also true of a terminal that is not our controlling one.
func inForeground() bool {
	group, err := unix.IoctlGetUint32(int(os.Stdin.Fd()), unix.TIOCGPGRP)
	return err != nil || int(group) == unix.Getpgrp()
}

// makeRaw hands every key to the command's own terminal, if it has one.
func (s *stdio) makeRaw() (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.command.Terminal != nil && s.command.Terminal.Stdin {
		s.cooked, err = term.MakeRaw(int(os.Stdin.Fd()))
	}
	return err
}

// forwardSignals passes signals and changes of size on. They fail only once the command has gone.
func (s *stdio) forwardSignals(process signallable) {
	for sig := range s.signals {
		if sig != unix.SIGWINCH {
			// A terminal sends these three to a whole job.
			_ = process.Signal(sig.(syscall.Signal), sig == unix.SIGINT || sig == unix.SIGQUIT || sig == unix.SIGHUP)
		} else if s.screen != nil {
			if columns, rows, err := term.GetSize(int(s.screen.Fd())); err == nil {
				_ = process.Resize(rows, columns)
			}
		}
	}
}

// say writes lines of our own between the command's.
func (s *stdio) say(text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if text += "\n"; s.cooked != nil && s.command.Terminal.Stderr {
		text = strings.ReplaceAll(text, "\n", "\r\n")
	}
	_, _ = io.WriteString(os.Stderr, text) // there is nowhere else to say that this failed
}

// close gives the terminal back.
func (s *stdio) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.cooked == nil {
		return
	}
	// A terminal answers some escape codes as if they were typed. What the
	// command asked for and did not read must not reach the caller's shell.
	_ = unix.IoctlSetInt(int(os.Stdin.Fd()), unix.TCFLSH, unix.TCIFLUSH)
	_ = term.Restore(int(os.Stdin.Fd()), s.cooked) // fails only if the terminal has hung up
	s.cooked = nil
}
