//go:build integration && slow

package install

import (
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// In another folder, every package of ours is compiled again.
func TestGoInstallFromAClone(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	build(h, "1", `git clone -q --depth 1 "file://$TOP" clone; GOBIN=$PWD/bin go -C clone install -buildvcs=true ./cmd/glassroom; rm -rf clone`)
	h.Binary = h.Dir + "/bin/glassroom"
	h.Glassroom("version").OK().Says("glassroom v", "gvisor    v0.0.0-").Omits("unknown")
	h.MainJob(h.Binary, "run", "--")
}
