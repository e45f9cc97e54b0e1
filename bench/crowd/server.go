package main

import (
	"errors"
	"fmt"

	"github.com/glassroom-sandbox/glassroom/bench/kit"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/kubetest"
)

const template = "web"

// server has the template, and keeps no sandbox warm.
type server struct{ *kit.Server }

func startServer(l *kit.Lab, root string, sandboxes int) (*server, error) {
	for _, args := range [][]string{
		{"image", "import", root, "python"},
		{"template", "create", "booted", "--image=python", "--start=" + startCommand, "--ready=" + readyCommand},
	} {
		if err := kit.Run(l.Command(l.Dir, append([]string{l.Glassroom}, args...)...), ""); err != nil {
			return nil, err
		}
	}
	started, err := l.Serve(sandboxes, "--warm=0")
	if err != nil {
		return nil, err
	}
	s := &server{started}
	if err := s.saveTemplate(); err != nil {
		return nil, errors.Join(err, s.Stop())
	}
	return s, nil
}

func (s *server) saveTemplate() error {
	b, err := s.Create(`{"templateID":"booted"}`)
	if err != nil {
		return err
	}
	_, err = s.Call("POST", b.Path()+"/snapshots", `{"name":"`+template+`"}`)
	return errors.Join(err, s.Kill(b))
}

// create returns when the new sandbox's web server has answered.
func (s *server) create() (kubetest.Sandbox, error) {
	b, err := s.Create(`{"templateID":"` + template + `","timeout":3600}`)
	if err != nil {
		return b, err
	}
	return b, s.getPage(b)
}

func (s *server) getPage(b kubetest.Sandbox) error {
	reply, err := s.Call("GET", "/", "", "E2b-Sandbox-Id", b.SandboxID, "E2b-Sandbox-Port", port)
	if err == nil && reply != page+"\n" {
		err = fmt.Errorf("the web server answered %q", reply)
	}
	return err
}

func (s *server) createStep() kit.Step {
	var b kubetest.Sandbox
	return kit.Step{
		Do:    func() (err error) { b, err = s.create(); return err },
		After: func() error { return s.Kill(b) },
	}
}
