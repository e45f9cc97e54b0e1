// Package output carries a task's streams from its pod to its caller. Both ends
// are outside the sandbox.
//
// The way is the pod's log, which merges streams, buffers part of a line, and
// may be rotated. So each write is a line of its own:
//
//	12 out "text, quoted as in Go\n"
package output

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
)

const (
	stdoutName, stderrName = "out", "err"
	maxChunk               = 32 << 10
	maxLine                = 4*maxChunk + 64
)

// Frame returns the streams of a task whose log is log.
func Frame(log io.Writer) (stdout, stderr io.Writer) {
	shared := &framer{log: log}
	return stream{shared, stdoutName}, stream{shared, stderrName}
}

type framer struct {
	mu    sync.Mutex
	log   io.Writer
	lines int64
}

type stream struct {
	*framer
	name string
}

func (s stream) Write(p []byte) (n int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for chunk := range slices.Chunk(p, maxChunk) {
		s.lines++
		if _, err := fmt.Fprintf(s.log, "%d %s %q\n", s.lines, s.name, chunk); err != nil {
			return n, err
		}
		n += len(chunk)
	}
	return n, nil
}

// ErrGap says that some of a task's output was rotated out of its log unread.
var ErrGap = errors.New("the node dropped part of the output; write less at once, or raise the kubelet's containerLogMaxSize")

// Unframe undoes Frame, to the end of the log. Any other line is the runtime's, and goes to stderr.
func Unframe(log io.Reader, stdout, stderr io.Writer) (gap error) {
	lines, last := bufio.NewScanner(log), int64(0)
	lines.Buffer(nil, maxLine)
	for lines.Scan() {
		count, rest, _ := strings.Cut(lines.Text(), " ")
		name, quoted, _ := strings.Cut(rest, " ")
		n, countErr := strconv.ParseInt(count, 10, 64)
		text, err := strconv.Unquote(quoted)
		to := stderr
		if countErr != nil || err != nil {
			text, n = plain.Line(lines.Text())+"\n", last
		} else if name == stdoutName {
			to = stdout
		}
		if n > last+1 {
			gap = ErrGap
		}
		last = n
		if _, err := io.WriteString(to, text); err != nil {
			return err
		}
	}
	return errors.Join(lines.Err(), gap)
}
