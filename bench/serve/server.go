package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/glassroom-sandbox/glassroom/bench/kit"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/kubetest"
)

const (
	warm = 2
	idle = 5 * time.Second
	// keptRecords is low, so that the disk has reached its level when churn first looks.
	keptRecords = 10
)

// server keeps some sandboxes warm.
type server struct{ *kit.Server }

func startServer(l *kit.Lab, sandboxes int) (*server, error) {
	s, err := l.Serve(sandboxes, fmt.Sprint("--warm=", warm), fmt.Sprint("--keep-records=", keptRecords))
	return &server{s}, err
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

// awaitPool waits until the pool is full.
func (s *server) awaitPool() error {
	for end := time.Now().Add(time.Minute); time.Now().Before(end); time.Sleep(20 * time.Millisecond) {
		if n, err := s.Metric(`glassroom_sandboxes{state="warm"}`); err != nil || n >= warm {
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
