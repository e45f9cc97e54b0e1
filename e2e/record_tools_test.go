//go:build integration

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// Each of these succeeds under a path that the policy forbids, and harms nothing.
func TestRecordRaisesNoFalseBreach(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	h.Write("file", "text")
	h.Must(os.Symlink("/tmp/elsewhere", h.Path("link")))
	h.Write("tricks.py", `import ctypes, os
os.open("/etc/passwd", os.O_RDONLY | os.O_CREAT)
os.open("file", os.O_RDONLY | os.O_CREAT)
open("/proc/self/fd/%d" % os.memfd_create("m"), "w")
open("link", "w")
os.chmod("link", 0o600)
os.system("unshare -rm sh -c 'mount -t tmpfs x /usr/share && touch /usr/share/f && echo mounted'")
os.system("""mkdir /tmp/r; unshare -r python3 -c 'import os; os.chroot("/tmp/r"); os.mkdir("/d"); print("chrooted")'""")
`)
	h.Env = append(h.Env, "PATH=/usr/bin:/bin")
	h.Sh("python3 tricks.py", "--workspace=readonly").OK().Says("mounted", "chrooted")
	h.Sh("mkdir app; echo own > app/.env; cat app/.env").OK().Says("own")
	h.Sh("cat app/.env", "--continue").OK().Says("own")
}

func TestRecordOpensWithTheAgeProgram(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	recipient := strings.TrimSpace(h.HostSh("age-keygen -o ../key.txt; age-keygen -y ../key.txt"))
	h.Sh("echo made > new", h.Policy("audit: {encrypt_to: ["+recipient+"]}")).OK()
	decrypt := "age -d -i ../key.txt " + filepath.Join(h.State, "runs", h.Inspect().ID)
	h.HostSh(decrypt + "/audit.jsonl.age > ../audit.jsonl")
	h.Glassroom("log", "--verify", "../audit.jsonl").OK().Says("ok: all")
	if got := h.HostSh(decrypt + "/layer.age | tar -xO upper/new"); got != "made\n" {
		t.Errorf("got %q", got)
	}
}
