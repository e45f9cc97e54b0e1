// Package e2e tests the built binary as its users run it.
//
// Tests that call t.Parallel run last, side by side. Leave it out of one that a busy machine could fail.
package e2e

import (
	"os"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

func TestMain(m *testing.M) { os.Exit(sandboxtest.Main(m)) }
