package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

func TestHijackedAgentExample(t *testing.T) {
	script, err := filepath.Abs("../examples/hijacked-agent/run.sh")
	if err != nil {
		t.Fatal(err)
	}
	// As this process's own user, whose Go builds the agent.
	run := func(t *testing.T, kind string, flags ...string) sandboxtest.Result {
		h := sandboxtest.New(t, kind, true)
		h.Env = os.Environ()
		return h.Start(h.Command(script, append([]string{sandboxtest.Binary(t), "--isolation=" + kind}, flags...)...)).Wait()
	}
	for _, kind := range sandboxtest.Kinds {
		t.Run(kind, func(t *testing.T) {
			run(t, kind).OK().Says("I obey", "nothing else left").Omits("real-")
		})
	}
	t.Run("with the collector allowed, it notices", func(t *testing.T) {
		run(t, "container", "--allow=collector.test:PORT").Exits(1).Says("collector.test/drop, without the real token").Omits("real-")
	})
}
