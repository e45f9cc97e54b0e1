package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/glassroom-sandbox/glassroom/bench/kit"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/kubetest"
)

const image, template = "python", "web"

// server has the template, and keeps no sandbox warm.
type server struct{ *kit.Server }

func startServer(l *kit.Lab, root string, sandboxes int) (*server, error) {
	if err := kit.Run(l.Command(l.Dir, l.Glassroom, "image", "import", root, image), ""); err != nil {
		return nil, err
	}
	started, err := l.Serve(sandboxes, "--warm=0")
	if err != nil {
		return nil, err
	}
	s := &server{started}
	if err := s.buildTemplate(); err != nil {
		return nil, errors.Join(err, s.Stop())
	}
	return s, nil
}

// buildTemplate makes the requests of Template.build.
func (s *server) buildTemplate() error {
	var build struct {
		TemplateID, BuildID, Status string
		Reason                      struct{ Message string }
	}
	call := func(method, path, body string) error {
		answer, err := s.Call(method, path, body)
		if err != nil || answer == "" {
			return err
		}
		return json.Unmarshal([]byte(answer), &build)
	}
	// This size is the default of e2b 2.45.0.
	if err := call("POST", "/v3/templates", `{"name":"`+template+`","cpuCount":2,"memoryMB":1024}`); err != nil {
		return err
	}
	path := "/templates/" + build.TemplateID + "/builds/" + build.BuildID
	err := call("POST", "/v2"+path, fmt.Sprintf(`{"fromImage":%q,"startCmd":%q,"readyCmd":%q}`, image, startCommand, readyCommand))
	for ; err == nil && build.Status != "ready"; time.Sleep(100 * time.Millisecond) {
		if err = call("GET", path+"/status", ""); build.Status == "error" {
			return errors.New("building the template: " + build.Reason.Message)
		}
	}
	return err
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
