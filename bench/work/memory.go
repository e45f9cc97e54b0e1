package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"time"

	"github.com/glassroom-sandbox/glassroom/bench/kit"
)

const (
	walkedFiles = 200_000
	walkedSize  = 1024 // of each file
	allowedMiB  = 300
)

// walk waits for a line, stats and reads every file, prints how many bytes that gave, and waits for its input to end.
const walk = "echo ready; read go; find . -type f -size +0 -exec cat {} + | wc -c; cat"

// weighWalk measures by how much a walk raises the memory of the supervisor and all beneath it, at its highest.
func weighWalk(l *kit.Lab) error {
	dir := l.Dir + "/large"
	if err := kit.WriteFiles(dir, walkedFiles, bytes.Repeat([]byte("x"), walkedSize)); err != nil {
		return err
	}
	cmd := l.Command(dir, l.Glassroom, "run", "-q", "--isolation", "gvisor", "--", "sh", "-c", walk)
	cmd.Stderr = os.Stderr
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		return err
	}
	added, err := followWalk(cmd.Process.Pid, in, bufio.NewScanner(out))
	if err := errors.Join(err, in.Close(), cmd.Wait()); err != nil {
		return fmt.Errorf("walking %d files: %w", walkedFiles, err)
	}
	work := fmt.Sprintf("Memory added by reading %d files", walkedFiles)
	l.Compare(work, kit.Samples{added}, "the bound", kit.Samples{allowedMiB}, "MiB", kit.AtMost(1))
	return nil
}

func followWalk(supervisor int, in io.Writer, lines *bufio.Scanner) (addedMiB float64, err error) {
	expect := func(want string) error {
		if !lines.Scan() || lines.Text() != want {
			return fmt.Errorf("the sandbox printed %q, not %q", lines.Text(), want)
		}
		return nil
	}
	if err := expect("ready"); err != nil {
		return 0, err
	}
	before := kit.Weigh(supervisor)
	if _, err := io.WriteString(in, "\n"); err != nil {
		return 0, err
	}
	walked := make(chan error, 1)
	go func() { walked <- expect(strconv.Itoa(walkedFiles * walkedSize)) }()
	for most, ticks := before, time.Tick(250*time.Millisecond); ; {
		select {
		case <-ticks:
			most = max(most, kit.Weigh(supervisor))
		case err := <-walked:
			return max(most, kit.Weigh(supervisor)) - before, err
		}
	}
}
