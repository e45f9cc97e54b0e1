//go:build integration

// Package install tests each way in which a user gets Glassroom, outside the checkout.
// e2e/vm installs the Debian package.
package install

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

func TestMain(m *testing.M) { os.Exit(sandboxtest.Main(m)) }

// build runs a script as this process's user, who has Go. $TOP is the checkout.
func build(h *sandboxtest.Host, script string) {
	h.T.Helper()
	top, err := filepath.Abs("../..")
	h.Must(err)
	cmd := exec.CommandContext(h.T.Context(), "sh", "-ec", "umask 022\n"+script)
	cmd.Dir, cmd.Env = h.Dir, append(os.Environ(), "TOP="+top, "CGO_ENABLED=0")
	if output, err := cmd.CombinedOutput(); err != nil {
		h.T.Fatalf("%v: %s", err, output)
	}
}

func TestAnotherModuleImportsTheAPI(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	build(h, `mkdir other; cd other; cp "$TOP/e2e/install/testdata/main.go.txt" main.go; cp "$TOP/go.sum" .
		module=$(go -C "$TOP" list -m); go mod init example.test/other
		go mod edit -require="$module@v0.0.0" -replace="$module=$TOP"; go build -mod=mod -ldflags=-w -o ../program .`)
	h.MainJob(h.Dir + "/program")
}
