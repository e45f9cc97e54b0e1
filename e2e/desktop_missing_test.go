//go:build integration

package e2e

import (
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

func TestAMissingDesktopNamesItsCommand(t *testing.T) {
	t.Parallel()
	h := sandboxtest.New(t, "gvisor", false)
	importBuildBase(h)
	s := serve(h, "--warm=0", "--image=base")
	s.Ask("POST", "/sandboxes", `{"templateID": "desktop"}`).Is(404, "`glassroom template build desktop`")
	if running := s.Metric(`glassroom_sandboxes{state="running"}`); running != 0 {
		t.Errorf("%d sandboxes are left running", running)
	}
	s.Create("")
}
