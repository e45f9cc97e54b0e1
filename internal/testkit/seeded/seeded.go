// Package seeded makes property tests repeatable. Only tests use it.
package seeded

import (
	"flag"
	"os"
	"testing"
)

// Main runs the tests with a fixed seed for rapid. -rapid.seed picks another.
func Main(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "300"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}
