package cli

import (
	"cmp"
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
	// whilePaused is set in a process that is the sandbox's supervisor too.
	whilePaused func(func() error) error
	// hosted says that a session has the streams, and onlyKeys that the command has no terminal, so that keys can only detach.
	hosted, onlyKeys bool

	mu     sync.Mutex
	cooked *term.State // set while the terminal is raw
}

// signallable is a started command.
type signallable interface {
	Signal(sig syscall.Signal, group bool) error
	Resize(rows, columns int) error
	Stopped() <-chan struct{}
}

// newStdio starts catching signals. Call close when the command has ended.
func newStdio(args []string) *stdio {
	s := &stdio{
		command: glassroom.Command{Args: args, Stdout: os.Stdout, Stderr: os.Stderr, MergeOutput: sameFile(os.Stdout, os.Stderr)},
		signals: make(chan os.Signal, 16),
	}
	use := glassroom.Terminal{Stdout: isTerminal(os.Stdout), Stderr: isTerminal(os.Stderr)}
	use.Stdin = isInteractive()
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
	for _, sig := range []os.Signal{
		unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2, unix.SIGWINCH, unix.SIGTSTP,
	} {
		// As under nohup, or for a script's background job.
		if !signal.Ignored(sig) {
			signal.Notify(s.signals, sig)
		}
	}
	// A reader that goes away must stop the command, not its supervisor.
	signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE)
	return s
}

// isInteractive reports whether a command can be given the keyboard. In a pipeline, another program may be using its modes.
func isInteractive() bool { return isTerminal(os.Stdout) && isTerminal(os.Stdin) && inForeground() }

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

// hasKeyboard reports whether every key goes to the command's own terminal.
func (s *stdio) hasKeyboard() bool {
	return s.command.Terminal != nil && s.command.Terminal.Stdin && !s.hosted && !s.onlyKeys
}

// makeRaw hands every key to the command's own terminal, if it has one.
func (s *stdio) makeRaw() (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.cooked != nil:
	case s.hasKeyboard():
		s.cooked, err = term.MakeRaw(unix.Stdin)
	case s.onlyKeys:
		s.cooked, err = readSingleKeys()
	}
	return err
}

// readSingleKeys leaves output and Ctrl-C as they are.
func readSingleKeys() (*term.State, error) {
	before, err := term.GetState(unix.Stdin)
	modes, getErr := unix.IoctlGetTermios(unix.Stdin, unix.TCGETS)
	if err = cmp.Or(err, getErr); err != nil {
		return nil, err
	}
	modes.Lflag &^= unix.ICANON | unix.ECHO
	modes.Cc[unix.VQUIT], modes.Cc[unix.VSUSP], modes.Cc[unix.VMIN], modes.Cc[unix.VTIME] = 0, 0, 1, 0
	return before, unix.IoctlSetTermios(unix.Stdin, unix.TCSETS, modes)
}

// forwardSignals passes signals and changes of size on. They fail only once the command has gone.
func (s *stdio) forwardSignals(process signallable) {
	var stops <-chan struct{}
	if s.hasKeyboard() {
		stops = process.Stopped()
	}
	for {
		select {
		case <-stops:
			s.followStop(process)
		case sig := <-s.signals:
			switch sig {
			case unix.SIGWINCH:
				s.resize(process)
			case unix.SIGTSTP:
				s.passStop(process)
			default:
				// A terminal sends these three to a whole job.
				_ = process.Signal(sig.(syscall.Signal), sig == unix.SIGINT || sig == unix.SIGQUIT || sig == unix.SIGHUP)
			}
		}
	}
}

func (s *stdio) resize(process signallable) {
	if s.screen == nil {
		return
	}
	if columns, rows, err := term.GetSize(int(s.screen.Fd())); err == nil {
		_ = process.Resize(rows, columns)
	}
}

// say writes lines of our own between the command's.
func (s *stdio) say(text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if text += "\n"; s.cooked != nil && s.hasKeyboard() && s.command.Terminal.Stderr {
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
