package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// Doctor's trial workspaces lie in the state folder, which other tests keep outside the home.
func TestDoctorWithTheStateFolderInTheHome(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	h.Env = slices.DeleteFunc(h.Env, func(pair string) bool { return strings.HasPrefix(pair, "GLASSROOM_HOME=") })
	h.Glassroom("doctor").OK().Omits("cannot be the workspace")
	h.Cwd = h.Home + "/.local/state/glassroom"
	h.Sh("true").Exits(125).Says("state folder")
}
