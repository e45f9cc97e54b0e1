//go:build integration

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest/writers"
)

func TestWritersCommitInTurn(t *testing.T) {
	writersCase(t, []writers.Mode{writers.Direct}, func(h *sandboxtest.Host, setup writers.Setup) {
		s := writers.Start(h, setup, writersSh(`git init -q; git config user.name Tester; git config user.email tester@example.test
			git add -A; git commit -qm first`))
		s.Inside.Must(writersSh("echo 1 > one; git add -A; git commit -qm run"))
		s.Host.Must(writersSh("echo 2 > two; git add -A; git commit -qm host"))
		s.Inside.Must(writersSh("echo 3 > three; git add -A; git commit -qm again"))
		s.Host.Expect(writersSh("git fsck; git status --porcelain; git log --format=%s"), "again\nhost\nrun\nfirst\n")
	})
}

func TestWritersRaceToCommit(t *testing.T) {
	test := func(h *sandboxtest.Host, setup writers.Setup) { writers.RaceCommits(h, setup, 6) }
	writersEach(t, writersThrough, test)
	writersInTrouble(t, []writers.Mode{writers.Direct}, test)
}

// The machine is emulated, so each call is slow.
func TestWritersInAMicroVM(t *testing.T) {
	modes, turns, rounds := []writers.Mode{writers.Review, writers.Direct}, 200, 3
	if sandboxtest.All() {
		modes, turns, rounds = writers.Modes, 1500, 30
	}
	for _, mode := range modes {
		setup := writers.Setup{Mode: mode, Cold: !sandboxtest.All()}
		t.Run(string(mode)+"/turns", func(t *testing.T) {
			t.Parallel()
			writers.TakeTurns(sandboxtest.New(t, "microvm", false), setup, turns)
		})
		t.Run(string(mode)+"/race", func(t *testing.T) {
			t.Parallel()
			writers.Race(sandboxtest.New(t, "microvm", false), setup, rounds)
		})
	}
}

func TestWritersViteReloads(t *testing.T) {
	vite, err := exec.LookPath("vite")
	if err != nil {
		t.Fatal("Vite is needed: run `make integration`, or export PATH=$(.ci/tools .ci/needs/writers.txt)")
	}
	script, err := os.ReadFile("testdata/vite.mjs")
	h := sandboxtest.New(t, "gvisor", false)
	h.Must(err)
	// As `npm install` leaves it: in the project.
	h.HostSh("mkdir node_modules; cp -r '" + filepath.Dir(vite) + "/../lib/node_modules/vite' node_modules")
	h.Write("package.json", `{"type": "module"}`)
	h.Write("index.html", `<script type="module" src="/src/main.js"></script>`)
	h.Write("browser.mjs", string(script))
	module := func(text string) string { return "document.title = '" + text + "'; import.meta.hot.accept()" }
	h.Write("src/main.js", module("the first text"))

	// Node has had a WebSocket client behind this flag since 20.10.
	job := h.StartSh("exec node --experimental-websocket browser.mjs", "--workspace=review").Await("loaded: the first text\n")
	h.Write("src/main.js", module("a longer text, saved in place"))
	job.Await("js-update of /src/main.js: a longer text, saved in place\n")
	for _, text := range []string{"saved by rename", "saved by rename again"} {
		h.Must(os.Rename(h.Write("src/.main.js.new", module(text)), h.Path("src/main.js")))
		job.Await("js-update of /src/main.js: " + text + "\n")
	}
}
