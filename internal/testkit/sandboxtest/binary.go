// Package sandboxtest runs the built glassroom binary in tests, on every kind of
// isolation, as root and as an ordinary user. It runs on the host.
package sandboxtest

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/helper"
)

const module = "github.com/glassroom-sandbox/glassroom"

var (
	programs string // a folder that every user can read; set by Main
	helpers  string // likewise, but always this process's own
	building sync.Mutex
)

// ProgramsVariable hands what one test process has built to another.
const ProgramsVariable = "GLASSROOM_TEST_PROGRAMS"

// Programs is the folder of what Build has built.
func Programs() string { return programs }

// Main is the TestMain of a package that uses this one.
func Main(m *testing.M) int {
	dir, err := os.MkdirTemp("", "glassroom-programs")
	if err == nil {
		defer os.RemoveAll(dir)
		err = os.Chmod(dir, 0o755)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	helpers, programs = dir, cmp.Or(os.Getenv(ProgramsVariable), dir)
	return m.Run()
}

// Binary returns the glassroom binary, built once from this checkout, with its helpers embedded.
func Binary(t testing.TB) string { return Build(t, "cmd/glassroom") }

// shareHelpers spares each test the unpacking of them: its state folder gets a link to its user's.
func (h *Host) shareHelpers() {
	shared := filepath.Join(helpers, fmt.Sprint(helper.Folder, "-", h.UID))
	h.Must(errors.Join(os.MkdirAll(shared, 0o700), os.Chown(shared, h.UID, h.GID), os.Mkdir(h.State, 0o700)))
	h.Must(os.Symlink(shared, filepath.Join(h.State, helper.Folder)))
}

// Build returns a static program of this module, in a folder of its own that
// can be shared with a sandbox. It is built once for each set of tags.
func Build(t testing.TB, pkg string, tags ...string) string {
	t.Helper()
	if programs == "" {
		t.Fatal("call sandboxtest.Main from TestMain")
	}
	building.Lock()
	defer building.Unlock()
	name := filepath.Base(pkg)
	out := filepath.Join(programs, strings.Join(append([]string{name}, tags...), "-"), name)
	if _, err := os.Stat(out); err == nil {
		return out
	}
	build := exec.Command("go", "build", "-ldflags=-w", "-tags="+strings.Join(tags, ","), "-o", out, module+"/"+pkg)
	if pkg == "cmd/glassroom" && len(tags) == 0 {
		build = exec.Command("sh", "-c", `"$(dirname "$(go env GOMOD)")/packaging/build" "$0"`, out)
	}
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("building %s: %v\n%s", pkg, err, output)
	}
	if err := errors.Join(os.Chmod(filepath.Dir(out), 0o755), os.Chmod(out, 0o755)); err != nil {
		t.Fatal(err)
	}
	return out
}
