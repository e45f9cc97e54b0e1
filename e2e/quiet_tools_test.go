//go:build integration

package e2e

import (
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// The job is a file, since a name on a command line counts as asked for. -S leaves out the host's own start-up hooks.
const quietJob = `set -e
echo ls | bash -li; echo ls | sh -li; echo ls | HISTFILE=~/.zsh_history SAVEHIST=9 zsh -li
git status; python3 -S -c 'import json'; node -e 'try { require("absent") } catch {}'; java -version
psql -h /tmp/none -c 'select 1' 2>&1 | grep 'connection to server'
`

func TestOrdinaryProgramsAreNotBlocked(t *testing.T) {
	sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
		quietHome(h)
		h.Write(h.Home+"/package.json", "{}")
		h.Write("package.json", `{"name": "app"}`)
		h.Write(".env", "SECRET")
		h.Write("job", quietJob)
		h.HostSh("git init -q && git add job")
		h.Sh("sh job && pnpm install").OK().Omits("blocked")
		h.Sh("git status", "--workspace=readonly").OK().Omits("blocked")
	})
}
