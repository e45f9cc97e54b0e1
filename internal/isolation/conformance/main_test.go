package conformance

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/sandboxtest"
)

type host = sandboxtest.Host

func TestMain(m *testing.M) { os.Exit(sandboxtest.Main(m)) }

func attemptProgram(h *host) string {
	return sandboxtest.Build(h.T, "internal/isolation/conformance/attempt")
}

// withAttempt returns the flags that share the attempt program and name it $A.
func withAttempt(h *host, flags ...string) []string {
	program := attemptProgram(h)
	return slices.Concat([]string{"-q", "--ro", filepath.Dir(program), "-e", "A=" + program}, flags)
}

// byKind picks what one kind of isolation answers.
func byKind(h *host, gvisor, container string) string {
	if h.Kind == "gvisor" {
		return gvisor
	}
	return container
}
