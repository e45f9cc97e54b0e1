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
func build(h *sandboxtest.Host, cgo, script string) {
	h.T.Helper()
	top, err := filepath.Abs("../..")
	h.Must(err)
	cmd := exec.CommandContext(h.T.Context(), "sh", "-ec", "umask 022\n"+script)
	cmd.Dir, cmd.Env = h.Dir, append(os.Environ(), "TOP="+top, "CGO_ENABLED="+cgo)
	if output, err := cmd.CombinedOutput(); err != nil {
		h.T.Fatalf("%v: %s", err, output)
	}
}

// A build without packaging/build has no helpers embedded, and is each of them itself.
func TestAnotherModuleImportsTheAPI(t *testing.T) {
	for _, cgo := range []string{"0", "1"} {
		t.Run("cgo="+cgo, func(t *testing.T) {
			built := sandboxtest.New(t, "gvisor", false)
			build(built, cgo, `mkdir other; cd other; cp "$TOP/e2e/install/testdata/main.go.txt" main.go; cp "$TOP/go.sum" .
				module=$(go -C "$TOP" list -m); go mod init example.test/other
				go mod edit -require="$module@v0.0.0" -replace="$module=$TOP"; go build -mod=mod -ldflags=-w -o ../program .`)
			sandboxtest.EachUser(t, "gvisor", func(h *sandboxtest.Host) { h.MainJob(built.Dir + "/program") })
		})
	}
}

func TestGoInstallWithCgo(t *testing.T) {
	built := sandboxtest.New(t, "gvisor", false)
	build(built, "1", `GOBIN=$PWD/bin go -C "$TOP" install -ldflags=-w ./cmd/glassroom; ldd bin/glassroom | grep -q libc`)
	program := built.Dir + "/bin/glassroom"
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		h.Binary = program
		h.MainJob(program, "run", "--isolation", h.Kind, "--")
		// Every thread has given up its rights, those that the C library made too.
		h.Sh(`grep -hE '^(CapPrm|NoNewPrivs)' /proc/1/task/*/status | sort -u | tr -d ' \t0'`).OK().Prints("CapPrm:\nNoNewPrivs:1")
		if !h.Root {
			h.Glassroom("verify", "--isolation", h.Kind, "--only=files,privileges,syscalls,jail,commands", "--fail-inconclusive").OK()
		}
	})
	built.Binary = program
	built.Glassroom("run", "--image", "absent.test/image", "--", "true").Exits(125).Says("cannot run an image", "CGO_ENABLED=0")
	built.Glassroom("run", "--isolation", "microvm", "--", "true").Exits(125).Says("cannot run a microVM", "CGO_ENABLED=0")
}
