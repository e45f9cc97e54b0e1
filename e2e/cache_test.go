package e2e

import (
	"fmt"
	"io"
	"path/filepath"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/gatewaytest"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// inCache starts a script in the folder of one tool's cache.
const inCache = "project=$PWD; cd ~/.cache/go-build && "

func cacheSh(h *sandboxtest.Host, script string, flags ...string) sandboxtest.Result {
	h.T.Helper()
	return h.Sh(inCache+script, append(flags, "--cache")...).OK()
}

// waitingRun is a run with a cache that has done a script, and waits.
type waitingRun struct {
	*sandboxtest.Job
	input io.Closer
}

func startWaitingRun(h *sandboxtest.Host, name, before, after string, flags ...string) waitingRun {
	h.T.Helper()
	args := append([]string{"run", "--cache", "--name", name}, flags...)
	cmd := h.CLI(append(args, "--", "sh", "-c", inCache+before+" && echo waiting >&2 && cat && "+after)...)
	input, err := cmd.StdinPipe()
	h.Must(err)
	return waitingRun{h.Start(cmd).Await("waiting"), input}
}

func (w waitingRun) finish() sandboxtest.Result {
	w.input.Close()
	return w.Wait()
}

func TestCacheKeepsOnlyCachesAndOnlyForItsProject(t *testing.T) {
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		outside := h.Write(h.Home+"/.cache/go-build/of-the-host", "host")
		cacheSh(h, `test ! -e of-the-host && mkdir -p ~/.cargo/bin ~/.gradle/init.d && cd &&
			for f in .cargo/bin/x .cargo/config.toml .m2/settings.xml .gradle/init.d/x .npm/x .cache/x .profile \
				.gradle/caches/kept .m2/repository/kept .cargo/git/kept; do echo 1 > $f; done &&
			cd ~/go/pkg && mkdir -p mod/lib && echo module > mod/lib/f && chmod -R a-w mod &&
			mkdir shut && echo secret > shut/f && chmod 0 shut/f shut && mkfifo pipe && ln -s `+filepath.Dir(outside)+` link`)
		const list = "cd && find . ! -type d ! -path './project/*' ! -name '.git*' | sort"
		const change = "rm link; mkdir link; echo 1 > link/of-the-host; rm -rf mod"
		cacheSh(h, list+"; cd go/pkg; cat mod/lib/f shut/f; "+change, "--name=two").
			Prints("./.cargo/git/kept\n./.gradle/caches/kept\n./.m2/repository/kept\n" +
				"./go/pkg/link\n./go/pkg/mod/lib/f\n./go/pkg/shut/f\nmodule\nsecret")
		cacheSh(h, "ls ~/go/pkg").Prints("link\nshut")
		h.Glassroom("discard", "two").OK().Says("added to the cache")
		cacheSh(h, "cd ~/go/pkg; cat mod/lib/f; readlink link").Prints("module\n" + filepath.Dir(outside))
		if h.Read(outside) != "host" {
			h.T.Error("a link in the cache led a write to the host")
		}
		h.Sh(list).OK().Prints("")

		h.HostSh("git init -q ../other && cp -a ../other ../copy")
		h.Cwd = h.Home + "/other"
		cacheSh(h, "ls ~/go/pkg; touch own").Prints("")
		h.Cwd = h.Home + "/copy"
		cacheSh(h, "ls").Prints("")
		h.HostSh("mv ../other ../moved")
		h.Cwd = h.Home + "/moved"
		cacheSh(h, "ls").Prints("own")
	})
}

func TestCacheDropsWhatADiscardedRunAdded(t *testing.T) {
	sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
		cacheSh(h, "mkdir d && echo good > a && echo good > d/b")
		cacheSh(h, "echo bad >> a && rm -r d && mkdir d && touch d/bad $project/work", "--name=bad")
		cacheSh(h, "ls d | tee built-on-it").Prints("bad")
		live := startWaitingRun(h, "live", "touch tainted", "ls d")
		h.Glassroom("discard", "bad").OK().Says("discarded the unapplied changes", "added to the cache")
		const clean = "./a:good\n./d/b:good"
		cacheSh(h, "grep -r . . | sort; find . -empty").Prints(clean)
		live.finish().OK().Prints("bad").Says("are not kept")

		// A run that goes on with another's changes answers for both.
		cacheSh(h, "touch first $project/work", "--name=first")
		cacheSh(h, "ls first", "--continue=first", "--name=second")
		h.Glassroom("rm", "first").OK()
		h.Glassroom("rm", "--force", "second").OK()
		cacheSh(h, "touch direct", "--workspace=direct")
		h.Glassroom("discard").OK().Says("added to the cache")
		cacheSh(h, "touch applied $project/work", "--apply")
		h.Glassroom("prune").OK()
		cacheSh(h, "ls").Prints("a\napplied\nd")
	})
}

func TestCacheOfRunsThatOverlap(t *testing.T) {
	sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
		cacheSh(h, "echo old > old")
		long := startWaitingRun(h, "long", "mkdir d && touch d/long ~/.gradle/caches/long", "ls . d")
		cacheSh(h, "test ! -e d && mkdir d && touch d/short ~/.gradle/caches/short && rm old")
		cacheSh(h, "touch dropped && find . -name short", "--name=dropped").Prints("./d/short")
		h.Glassroom("discard", "dropped").OK()
		long.finish().OK().Prints(".:\nd\nold\n\nd:\nlong")
		cacheSh(h, "find . -type f | sort; ls ~/.gradle/caches").Prints("./d/long\n./d/short\nshort")
	})
}

func TestCacheGetsNothingFromARunThatWasEnded(t *testing.T) {
	sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
		h.Sh(inCache+"touch failed && false", "--cache").Exits(1)
		killed := startWaitingRun(h, "killed", "touch killed", "true")
		h.Glassroom("kill", "killed").OK()
		killed.finish().Exits(137)
		crashed := startWaitingRun(h, "crashed", "rm failed && touch crashed", "true")
		h.Must(crashed.Cmd.Process.Kill())
		crashed.finish()

		api := gatewaytest.NewOrigin(h.T, nil)
		switchOff(h, "request-rules")
		rules := h.Policy(fmt.Sprintf(`network:
  allow: [{host: api.test, port: %d, inspect: true, requests: [{path: /ok}]}]
  hosts: {api.test: 127.0.0.1}`, api.Plain))
		ask := func(path string) string {
			return fmt.Sprintf("touch %s && curl -s http://api.test:%d/%[1]s", path, api.Plain)
		}
		cacheSh(h, ask("ok"), rules)
		h.Sh(inCache+ask("forbidden"), "--cache", rules).Exits(137).Says("contained")
		cacheSh(h, "ls").Prints("failed\nok")
		h.HostSh(`test -z "$(find "$GLASSROOM_HOME"/runs "$GLASSROOM_HOME"/caches -name crashed -o -name killed -o -name forbidden)"`)
	})
}

func TestCacheObeysLimitsAndNoExec(t *testing.T) {
	sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
		small := h.Policy("cache: true\nlimits: {disk: 8MiB}")
		cacheSh(h, "head -c 5M /dev/zero > big && cp /bin/true ~/.cache/pip && ~/.cache/pip/true", small).Omits("emptied")
		cacheSh(h, "test -e big && head -c 4M /dev/zero > ~/.cache/uv/more", small).Says("passed 8MiB", "go-build was emptied")
		cacheSh(h, "ls; ls ~/.cache/uv; ~/.cache/pip/true").Prints("more")
		h.Sh("~/.cache/pip/true", h.Policy("cache: true\nfilesystem: {noexec: true}")).Exits(126)
		h.Sh(inCache+"head -c 12M /dev/zero > a || exit 9; sleep 60", small).Says("limits.disk")
	})
}

func TestCacheBesideHomesAndShares(t *testing.T) {
	h := sandboxtest.New(t, sandboxtest.Kinds[0], false)
	h.Glassroom("ls", "--homes").OK().Says("No homes or caches")
	h.Sh("head -c 2M /dev/zero > ~/notes; mkdir -p ~/.cache/go-build; touch ~/.cache/go-build/of-the-home", "--home=work").OK()
	cacheSh(h, "ls ~/notes >&2 && ls && head -c 3M /dev/zero > cached", "--home=work").Prints("")
	h.Sh("ls ~/.cache/go-build", "--home=work").OK().Prints("of-the-home")
	h.Glassroom("ls", "--homes").OK().Says("work  2 MiB  "+h.Project, "-     3 MiB  "+h.Project)
	h.Glassroom("ls", "--homes", "-q").OK().Prints("work")
	h.Sh("rm -r ~/.m2 && ln -s /tmp ~/.m2", "--home=work").OK()
	h.Sh("true", "--home=work", "--cache").Exits(125).Says("symbolic link", ".m2")

	h.Write(h.Home+"/.m2/repository/of-the-host", "")
	cacheSh(h, "ls ~/.m2/repository", "--ro", h.Home+"/.m2").Prints("of-the-host").Says("the cache of maven is not kept")
	h.Sh("ls ~/elsewhere", "--cache", "-e", "GOCACHE="+h.Home+"/elsewhere").OK().Prints("cached")
	cacheSh(h, "ln -s /etc ~/.cache/uv/in")
	h.Sh("true", "--cache", "--ro", h.Mkdir(h.Home+"/.cache/uv/in/x")).Exits(125).Says("the cache has a symbolic link")

	h.Glassroom("rm", "--cache", "typo").Exits(1).Says("there is no cache")
	h.Glassroom("prune").OK().Omits("cache")
	h.Glassroom("rm", "--cache", ".").OK()
	cacheSh(h, "ls").Prints("")
	h.Cwd = h.Home
	h.HostSh("rm -r project")
	h.Glassroom("prune", "--dry-run").OK().Says("would remove the cache of " + h.Project)
	h.Glassroom("prune").OK().Says("removed the cache of " + h.Project)
	h.HostSh(`test -z "$(find "$GLASSROOM_HOME"/caches "$GLASSROOM_HOME"/cache-trash -mindepth 1)"`)
}

func TestCacheIsAskedForAndRefused(t *testing.T) {
	h := sandboxtest.New(t, sandboxtest.Kinds[0], false)
	fill := func(size string) string {
		return "mkdir -p ~/.npm/_cacache && head -c " + size + " /dev/zero > ~/.npm/_cacache/f"
	}
	h.Sh(fill("21M")).OK().Says("--cache keeps them")
	h.Sh(fill("1M")).OK().Omits("--cache")
	h.Sh(fill("21M"), "--level=strict").OK().Omits("--cache")

	h.Sh("true", "--cache", "--level=strict").Exits(125).Says("level strict starts every run clean")
	h.Sh("true", "--cache", "--workspace=none").Exits(125).Says("belongs to a project")
	h.Glassroom("serve", "--cache", "--listen=127.0.0.1:0").Says("cache", "attack the next")

	h.Write("glassroom.yaml", "version: 1\ncache: true\n")
	h.Sh("true").Exits(125).Says("cache: true", "affect later ones")
	h.Glassroom("policy", "diff", h.Write(h.Dir+"/old.yaml", "version: 1\n"), "glassroom.yaml").Exits(1).Says("cache")
	h.Glassroom("init", "--force").OK().Omits("caches")
	h.HostSh("grep -qx 'cache: false' glassroom.yaml")
	h.Env = append(h.Env, "GOPROXY=http://127.0.0.1:1", "GOSUMDB=off")
	h.Glassroom("init", "--force", "--use=go").OK().Says("caches kept")
	h.Sh("touch ~/.cache/pip/kept").OK()
	h.Sh("ls ~/.cache/pip/kept").OK()
	h.Sh("test ! -e ~/.cache/pip", "--cache=false").OK()
	h.Glassroom("learn", "--", "sh", "-c", "test ! -e ~/.cache/pip && echo clean").OK().Says("clean\n")
	h.Sh("ls ~/.cache/pip/kept").OK()
}
