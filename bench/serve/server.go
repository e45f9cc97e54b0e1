package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/kubetest"
)

const (
	warm = 2
	idle = 5 * time.Second
	// keptRecords is low, so that the disk has reached its level when churn first looks.
	keptRecords = 10
)

// server is a `glassroom serve`, and a client that sends it what the SDKs send.
type server struct {
	kubetest.Client
	cmd   *exec.Cmd
	state string
}

func startServer(glassroom, state string, sandboxes int) (*server, error) {
	command := func(args ...string) *exec.Cmd {
		cmd := exec.Command(glassroom, args...)
		cmd.Env, cmd.Stderr = append(os.Environ(), "GLASSROOM_HOME="+state), os.Stderr
		cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
		return cmd
	}
	key, err := command("key", "create", fmt.Sprint("--sandboxes=", sandboxes)).Output()
	if err != nil {
		return nil, fmt.Errorf("key create: %w", err)
	}
	s := &server{state: state, Client: kubetest.Client{Key: strings.TrimSpace(string(key))}}
	s.cmd = command("serve", "--listen=127.0.0.1:0", fmt.Sprint("--max-sandboxes=", sandboxes),
		fmt.Sprint("--warm=", warm), fmt.Sprint("--keep-records=", keptRecords))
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
		return nil, errors.Join(errors.New("the server did not start"), s.stop())
	}
	return s, nil
}

func (s *server) stop() error {
	return errors.Join(s.cmd.Process.Signal(syscall.SIGTERM), s.cmd.Wait())
}

func (s *server) kill(b kubetest.Sandbox) error {
	_, err := s.Call("DELETE", b.Path(), "")
	return err
}

// viaShell is what the SDKs send for commands.run("echo ok").
var viaShell = []string{"/bin/bash", "-l", "-c", "echo ok"}

func (s *server) run(b kubetest.Sandbox) error {
	out, err := s.Sh(b, viaShell[3])
	if err == nil && out != "ok" {
		err = fmt.Errorf("the command printed %q, not ok", out)
	}
	return err
}

// use creates a sandbox and runs a first command in it.
func (s *server) use() (kubetest.Sandbox, error) {
	b, err := s.Create(`{"templateID":"base","timeout":3600}`)
	if err != nil {
		return b, err
	}
	return b, s.run(b)
}

func (s *server) metric(series string) (float64, error) {
	all, err := s.Call("GET", "/metrics", "")
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(all, "\n"+series+" ")
	text, _, _ := strings.Cut(rest, "\n")
	return strconv.ParseFloat(text, 64)
}

// awaitPool waits until the pool is full.
func (s *server) awaitPool() error {
	for end := time.Now().Add(time.Minute); time.Now().Before(end); time.Sleep(20 * time.Millisecond) {
		if n, err := s.metric(`glassroom_sandboxes{state="warm"}`); err != nil || n >= warm {
			return err
		}
	}
	return errors.New("the pool did not fill")
}

// settle waits until the server and its sandboxes have been idle for a while.
func (s *server) settle() error {
	defer time.Sleep(idle)
	return s.awaitPool()
}
