package conformance

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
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

func either(which bool, ifSo, ifNot string) string {
	if which {
		return ifSo
	}
	return ifNot
}
