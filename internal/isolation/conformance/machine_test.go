//go:build integration

package conformance

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// TestOnMicroVM runs this suite again, on that kind alone.
func TestOnMicroVM(t *testing.T) {
	parts := map[string][]string{
		"user": {"TestNoPrivileges", "TestTerminal", "TestExec", "TestFilesAndProcessesAreRecorded", "TestMappedWritesSurviveAKill", "TestPublish"},
		"root": {"TestOnlyGrantedFilesExist", "TestNeverHostRoot"},
	}
	for user, names := range parts {
		if user == "root" && os.Geteuid() != 0 {
			continue
		}
		t.Run(user, func(t *testing.T) {
			t.Parallel()
			sandboxtest.Binary(t)
			sandboxtest.Build(t, "internal/isolation/conformance/attempt")
			suite := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.v", "-test.parallel=1", "-test.run="+sandboxtest.Part(names...), "-test.skip=Wasm|TestOnMicroVM")
			suite.Env = append(os.Environ(), sandboxtest.KindsVariable+"=microvm", sandboxtest.UserVariable+"="+user, sandboxtest.ProgramsVariable+"="+sandboxtest.Programs())
			output, err := suite.CombinedOutput()
			// The margin keeps `go test` from reading these lines as its own.
			t.Log("\n| " + strings.ReplaceAll(string(output), "\n", "\n| "))
			for _, name := range names {
				if err != nil || !strings.Contains(string(output), "--- PASS: "+name+"/microvm") {
					t.Fatalf("%s did not pass, or another test failed: %v", name, err)
				}
			}
		})
	}
}
