package kit

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/kubetest"
)

// Server is a `glassroom serve`, and a client that sends it what the SDKs send.
type Server struct {
	kubetest.Client
	// State is its state folder.
	State string
	cmd   *exec.Cmd
}

// Serve starts a server with room for so many sandboxes.
func (l *Lab) Serve(sandboxes int, flags ...string) (*Server, error) {
	key, err := l.Command(l.Dir, l.Glassroom, "key", "create", fmt.Sprint("--sandboxes=", sandboxes)).Output()
	if err != nil {
		return nil, fmt.Errorf("key create: %w", err)
	}
	s := &Server{State: l.Dir + "/state", Client: kubetest.Client{Key: strings.TrimSpace(string(key))}}
	s.cmd = l.Command(l.Dir, l.Glassroom, "serve", "--listen=127.0.0.1:0", fmt.Sprint("--max-sandboxes=", sandboxes))
	s.cmd.Args = append(s.cmd.Args, flags...)
	s.cmd.Stderr, s.cmd.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	out, err := s.cmd.StdoutPipe()
	if err == nil {
		err = s.cmd.Start()
	}
	if err != nil {
		return nil, err
	}
	line, _ := bufio.NewReader(out).ReadString('\n')
	var ok bool
	if s.URL, ok = strings.CutPrefix(strings.TrimSpace(line), "export E2B_API_URL="); !ok {
		return nil, errors.Join(errors.New("the server did not start"), s.Stop())
	}
	return s, nil
}

// PID is the server's process.
func (s *Server) PID() int { return s.cmd.Process.Pid }

// Stop returns when the server has saved its sandboxes and is gone.
func (s *Server) Stop() error {
	return errors.Join(s.cmd.Process.Signal(syscall.SIGTERM), s.cmd.Wait())
}

// Kill ends a sandbox.
func (s *Server) Kill(b kubetest.Sandbox) error {
	_, err := s.Call("DELETE", b.Path(), "")
	return err
}

// Metric reads one series of /metrics.
func (s *Server) Metric(series string) (float64, error) {
	all, err := s.Call("GET", "/metrics", "")
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(all, "\n"+series+" ")
	text, _, _ := strings.Cut(rest, "\n")
	return strconv.ParseFloat(text, 64)
}
