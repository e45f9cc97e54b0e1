package sandboxtest

import (
	"os"
	"strings"
)

// AllVariable, if set, has the tests in emulated machines run whole. Each sandbox
// there takes seconds to start, so CI runs a part.
const AllVariable = "GLASSROOM_TEST_ALL"

// MachineVariable is set for the tests that run inside an emulated machine.
const MachineVariable = "GLASSROOM_TEST_IN_VM"

// InMachine reports whether MachineVariable is set.
func InMachine() bool { return os.Getenv(MachineVariable) != "" }

// All reports whether AllVariable is set.
func All() bool { return os.Getenv(AllVariable) != "" }

// Part is a pattern for -test.run that matches the named tests or, with All, every test.
func Part(names ...string) string {
	if All() {
		return "."
	}
	return "^(" + strings.Join(names, "|") + ")$"
}
