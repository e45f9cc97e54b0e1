package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/front/session"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// awaitGo is a script's wait for a file that the test makes with exec.
const awaitGo = "until [ -e /tmp/go ]; do sleep 0.05; done"

func startDetached(h *sandboxtest.Host, script string, flags ...string) (id string) {
	h.T.Helper()
	h.EndRunsAfter()
	return strings.TrimSpace(h.Sh(script, append(flags, "--detach")...).OK().Stdout)
}

func awaitEnd(h *sandboxtest.Host) {
	if h.T.Helper(); !sandboxtest.Eventually(func() bool { return !h.Inspect().State.Live() }) {
		h.T.Fatal("the run did not end")
	}
}

func TestAttachGivesADetachedRunsOutputAndStatus(t *testing.T) {
	t.Parallel()
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		id := startDetached(h, "echo early; echo aside >&2; "+awaitGo+"; echo late; echo made > made; exit 7")
		first := h.Start(h.CLI("attach", id)).Await("early").Await("aside")
		second := h.Start(h.CLI("attach"))
		first.Wait().OK().Prints("early\n").Says("attached elsewhere")
		h.Glassroom("exec", id, "--", "touch", "/tmp/go")
		second.Wait().Exits(7).Prints("late\n").Says("1 file")
		h.Glassroom("attach", id).Exits(7).Prints("").Says("has ended")
		h.Glassroom("apply", id).OK()
		h.Glassroom("log", "--verify", id).OK()
	})
}

func TestAttachAfterTheEndGivesTheLastOfTheOutput(t *testing.T) {
	t.Parallel()
	h := sandboxtest.New(t, "container", false)
	id := startDetached(h, "seq 1000000; echo aside >&2; exit 3")
	awaitEnd(h)
	for range 2 {
		out := h.Glassroom("attach", id).Exits(3).Says("bytes of output are dropped", "aside")
		if size := len(out.Stdout); size < session.MaxKept*9/10 || size > session.MaxKept*11/10 || !strings.HasSuffix(out.Stdout, "\n1000000\n") {
			t.Errorf("attach gave %d bytes", size)
		}
	}
}

func TestAnAttachedClientMissesNothing(t *testing.T) {
	t.Parallel()
	h := sandboxtest.New(t, "container", false)
	id := startDetached(h, "echo 0; "+awaitGo+"; seq 1000000")
	attached := h.Start(h.CLI("attach", id)).Await("0")
	h.Glassroom("exec", id, "--", "touch", "/tmp/go")
	var want strings.Builder
	for n := range 1000001 {
		fmt.Fprintln(&want, n)
	}
	if got := attached.Wait().OK().Stdout; got != want.String() {
		t.Errorf("attach gave %d bytes of %d", len(got), want.Len())
	}
}

func TestDetachReportsAStartThatFails(t *testing.T) {
	t.Parallel()
	h := sandboxtest.New(t, "container", false)
	h.Glassroom("run", "--detach", "--", "no-such-program").Exits(127).Prints("").Says("no-such-program")
	h.Glassroom("run", "--detach", "--use", "no-such-preset", "--", "true").Exits(125).Prints("").Says("no-such-preset")
}

func TestARunWithItsCallersStreamsCannotBeAttached(t *testing.T) {
	t.Parallel()
	h := sandboxtest.New(t, "container", false)
	run := h.StartLive("piped")
	h.Glassroom("attach", "piped").Exits(125).Says("--detach", "glassroom exec")
	run.End().OK()
}
