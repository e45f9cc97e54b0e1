//go:build integration

package e2e

import (
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

const innerShell = `env PS1='inner$ ' bash --norc`

func TestCtrlZStopsVimAndFgContinuesIt(t *testing.T) {
	t.Parallel()
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		term := h.NewTerminal().Type("run --apply -- vim -u NONE -N note").Await(`"note" [New]`).Type("ifirst").Press("Escape")
		for range 2 {
			term.AwaitMatch(`(?s)^first\n.*~\s*$`).Press("C-z").Await("Stopped").AwaitPrompt()
			term.Type("clear; echo $((6*7))").AwaitMatch(`^42\n`).Type("fg")
		}
		term.AwaitMatch(`^first\n`).Type("isecond").Press("Escape").Type(":wq").AwaitPrompt()
		if h.Read("note") != "first\nsecond\n\n" {
			h.T.Errorf("vim wrote %q", h.Read("note"))
		}
	})
}

func TestCtrlZStopsAPlainCommandWithItsChildren(t *testing.T) {
	t.Parallel()
	sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
		term := h.NewTerminal().Type(`run --name z -- sh -c 'echo is-$((1+1)); (` + awaitGo + `; echo woke-$((2+2))); read a; exit $a'`)
		term.Await("is-2").Press("C-z").Await("Stopped").AwaitPrompt()
		h.Glassroom("exec", "z", "--", "sh", "-c", "touch /tmp/go; sleep 0.5").OK()
		if term.Type("echo $((6*7))").Await("42"); strings.Contains(term.Screen(), "woke-4") {
			h.T.Fatal("a child went on")
		}
		term.Type("bg").Await("woke-4").Type("fg; echo status-$?").AwaitMatch(`status-\$\?\n.*exit \$a'\n`).Type("9").Await("status-9")
	})
}

func TestAShellInsideKeepsItsOwnJobs(t *testing.T) {
	t.Parallel()
	sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
		term := h.NewTerminal().Type("run -- " + innerShell).AwaitMatch(`\ninner\$ `)
		term.Type("sh -c 'echo is-$((1+1)); exec sleep 600'").Await("is-2").Press("C-z").AwaitMatch(`Stopped.*\ninner\$ `)
		term.Type("kill -9 %1; wait; exec true").AwaitPrompt()
	})
}

func TestATerminalIsDetachedClosedAndAttached(t *testing.T) {
	t.Parallel()
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		term := h.NewTerminal().Type("run --name day -- vim -u NONE -N note").Await(`"note" [New]`).Type("ifirst").Await("first")
		term.Press(`C-\`, "d").Await("detached from run").AwaitPrompt()
		if term.Format("alternate_on") != "0" {
			h.T.Error("the terminal was left on vim's screen")
		}
		term.Type("run -- true").Await("is still running here, detached").AwaitPrompt()
		term.Type("glassroom attach").AwaitMatch(`^first\n`).Type("second").Await("second").Close()

		term = h.NewTerminal().Type("glassroom attach day; echo status-$?").AwaitMatch(`^first\nsecond\n`)
		term.Press("Escape").Type(":w | cq 4").Await("status-4").Await("1 file")
		h.Glassroom("diff", "day").OK().Says("+first\n+second")
	})
}

func TestClosingATerminalEndsOnlyWhatWasNotInUse(t *testing.T) {
	t.Parallel()
	h := sandboxtest.New(t, "container", false)
	h.NewTerminal().Type("run -- sh -c 'echo is-$((1+1)); sleep 600'").Await("is-2").Close()
	awaitEnd(h)
	h.Glassroom("attach").Exits(128 + 1)

	h.NewTerminal().Type("run -- " + innerShell).AwaitMatch(`\ninner\$ `).Type("a=$((6*7)); echo is-$a").Await("is-42").Close()
	h.NewTerminal().Type("glassroom attach").Await("is-42").Type("echo still-$a; exit").Await("still-42").AwaitPrompt()
}

func TestARunDetachedFromTheStartHasATerminal(t *testing.T) {
	t.Parallel()
	h := sandboxtest.New(t, "gvisor", false)
	term := h.NewTerminal().Type("id=$(run -d -- " + innerShell + "); glassroom attach $id").AwaitMatch(`\ninner\$ `)
	term.Type("stty size").Await("40 120").Type("exit").AwaitPrompt()
}

func TestRiskyFilesOfALiveRunAreShownAsTheyAreApplied(t *testing.T) {
	t.Parallel()
	h := sandboxtest.New(t, "gvisor", false)
	liveRepository(h)
	run := h.StartLive("day")
	run.Sh("echo as-read > .bashrc; echo plain > plain").OK()
	h.Glassroom("diff").OK().Says("+as-read")
	run.Sh("echo as-shown > .bashrc; echo x > .exrc; git add .exrc; git commit -qm carries").OK()
	term := h.NewTerminal().Type("glassroom apply --risky").Await("+as-shown").Await("Apply .bashrc?")
	run.Sh("echo swapped > .bashrc").OK()
	term.Type("y").Await("Apply .exrc?").Type("n").Await("Apply the changes to .git?").Type("n").AwaitPrompt()
	reviewExpect(h, "cat .bashrc plain; git log --format=%s; test ! -e .exrc", "as-shown\nplain\nfirst")
	h.Glassroom("diff").OK().Says("+swapped")
}

// The user may allow a port on which TLS goes from end to end.
func TestARunWithATerminalHasThePublicRoots(t *testing.T) {
	t.Parallel()
	h := sandboxtest.New(t, "container", false)
	const count = `echo roots-$(grep -c BEGIN $SSL_CERT_FILE).`
	h.Sh(count).OK().Prints("roots-1.")
	h.NewTerminal().Type("run -- sh -c '" + count + "'").AwaitMatch(`roots-\d\d+\.`).AwaitPrompt()
}
