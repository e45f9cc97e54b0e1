package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

func learnSh(h *sandboxtest.Host, script string, flags ...string) sandboxtest.Result {
	h.T.Helper()
	return h.Glassroom(append(append([]string{"learn"}, flags...), "--", "sh", "-c", script)...)
}

func TestLearnOnTheNetwork(t *testing.T) {
	lab := enterNetworkLab(t)
	if lab == nil {
		return
	}
	tools := "--ro=" + filepath.Dir(lab.client)
	lab.run(t, "runs merge", sandboxtest.EachKind, func(h *networkHost) {
		first := lab.client + " get https://a.test/items/17 tcp a.test:7"
		second := lab.client + " get https://a.test/users get https://b.test/x > out; cat out"
		learnSh(h.Host, first, tools).OK().Says("wrote glassroom.yaml")
		h.Write(h.Dir+"/first.yaml", h.Read("glassroom.yaml"))
		h.Sh(second).Omits("hello").Says("blocked")

		learnSh(h.Host, second).OK().Says("added to glassroom.yaml")
		h.Sh(first + "; " + second).OK().Prints("hello\necho\nhello\nhello").Omits("blocked")
		h.Sh(lab.client + " get https://a.test/items/99 get https://a.test/x get https://b.test/users tcp b.test:7").
			Prints("hello\n403 Forbidden\n403 Forbidden\nconnection refused")
		h.Glassroom("policy", "diff", h.Dir+"/first.yaml").Exits(1).Says("b.test", "/users")

		merged := h.Read("glassroom.yaml")
		learnSh(h.Host, first).OK()
		if again := h.Read("glassroom.yaml"); again != merged {
			h.T.Errorf("a run with nothing new changed\n%s\nto\n%s", merged, again)
		}
	})
	lab.run(t, "some things stay shut", sandboxtest.EachKind, func(h *networkHost) {
		h.Write("../.ssh/id_ed25519", "SECRET")
		h.Write(".env", "SECRET")
		script := "cat ~/.ssh/id_ed25519 .env; " + lab.client + " get http://private.test/ get http://loopback.test/ get http://10.0.0.7/ get http://no.test/ get http://ok.test/"
		learnSh(h.Host, script, tools, h.Policy("network: {deny: no.test}"), "-e", "MINE=SECRET").OK().Omits("SECRET")
		h.originGot("ok.test/")
		learned := h.Read("glassroom.yaml")
		for _, word := range []string{"SECRET", ".ssh", ".env", "private", "loopback", "10.0.0.7"} {
			if strings.Contains(learned, word) {
				h.T.Errorf("%s is in\n%s", word, learned)
			}
		}
		h.Sh(script).OK().Omits("SECRET")
		h.originGot("ok.test/", "ok.test/")
	})
}

func TestLearnLeavesSharingToTheUser(t *testing.T) {
	sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
		h.Write("../data/a", "data")
		learnSh(h, "cat ~/data/a").Exits(1).Says("it now shares "+h.Home+"/data/a", "the command failed")
		h.Sh("cat ~/data/a").Exits(125).Says("has not been accepted")
		learnSh(h, "cat ~/data/a").Exits(125).Prints("")
		h.Glassroom("trust").OK()
		h.Sh("cat ~/data/a").OK().Prints("data")
	})
}

func TestLearnKeepsTheUsersPolicy(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	const own = "version: 1\nworkspace: {hide: notes}\n"
	h.Write("glassroom.yaml", own)
	h.Write("notes", "SECRET")
	h.Glassroom("trust").OK()
	learnSh(h, "true", "-o", "glassroom.yaml").Exits(125).Says("was not written by learn")
	learnSh(h, "cat notes").Omits("SECRET").Says("wrote glassroom.learned.yaml")
	h.Sh("cat notes", "-p", "glassroom.learned.yaml").Exits(1).Omits("SECRET")
	if got := h.Read("glassroom.yaml"); got != own {
		t.Errorf("glassroom.yaml is now\n%s", got)
	}

	// A run that adds to a file starts from that file, so another is never passed over in silence.
	learnSh(h, "echo started", h.Policy("commands: {deny: seq}")).Exits(125).Prints("").Says("-o")
	learnSh(h, "seq 1", "-p", "glassroom.learned.yaml").OK().Says("added to")
	h.Sh("echo 'user: root' >> glassroom.learned.yaml", "--apply").OK().Says("held back")
}

func TestLearningOneTaskLeavesTheRest(t *testing.T) {
	sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
		const other = "seq 2 > out && cat out"
		learnSh(h, "true").OK().Says("wrote glassroom.yaml", "-o FILE")
		h.Sh(other).OK().Prints("1\n2").Omits("blocked")
		h.Glassroom("policy", "diff", h.Write(h.Dir+"/default.yaml", "version: 1\n")).Omits("commands").Omits("workspace").Omits("limits")

		learnSh(h, "true", "-o", "task.yaml").OK().Says("-p task.yaml")
		h.Sh("true", "-p", "task.yaml").OK()
		h.Sh("seq 2", "-p", "task.yaml").Exits(126)
		h.Sh("echo > out", "-p", "task.yaml").Says("read-only")
		h.Sh(other).OK().Prints("1\n2")
	})
}
