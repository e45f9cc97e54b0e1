//go:build integration

package e2e

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

func TestServeRestartsUnderTheSDKs(t *testing.T) {
	script, err := os.ReadFile("testdata/serve_restart.mjs")
	if err != nil {
		t.Fatal(err)
	}
	s := serve(sandboxtest.New(t, "gvisor", false), "--warm=0")
	// Both at once, as a stop waits some seconds for attached clients.
	clients := []*sandboxtest.Job{s.startNode("old", string(script)), s.startNode("current", string(script))}
	for _, client := range clients {
		client.Await("ready for the restart")
	}
	s.stop(syscall.SIGTERM)
	s.start("--warm=0", "--listen="+strings.TrimPrefix(s.URL, "http://"))
	for _, client := range clients {
		client.Wait().OK()
	}
}

func TestServeTellsTheSDKsOfEndings(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	s := serve(h, h.Policy("limits: {output: 2MiB}"), "--warm=1")
	s.eachSDK(func(s *server, sdk string) { s.NodeFile(sdk, "serve_endings.mjs").OK() })
	for _, line := range []string{"is paused", "killed by its client", "reached its timeout", "reached the output limit"} {
		s.Job.Await(line)
	}
}
