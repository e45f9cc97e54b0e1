//go:build integration

package e2e

import (
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

func TestServeToTheSDKs(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	other := "OTHER_KEY=" + newKey(h, "--sandboxes=1")
	serve(h, "--allow=ok.test", "--memory=512MiB", "--timeout=1h", "--warm=1").eachSDK(func(s *server, sdk string) {
		s.NodeFile(sdk, "serve_control.mjs", other).OK()
		s.NodeFile(sdk, "serve_snapshots.mjs", other).OK()
	})
}
