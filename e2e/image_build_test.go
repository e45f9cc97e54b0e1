//go:build integration

package e2e

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/gatewaytest"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/imagetest"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// buildBase is a root with busybox, in which /bin is a link as in most images.
func buildBase(t *testing.T) []byte {
	path, err := exec.LookPath("busybox")
	imagetest.Check(t, err)
	program, err := os.ReadFile(path)
	imagetest.Check(t, err)
	home := imagetest.Dir("home/app").WithMode(0o750)
	home.Uid, home.Gid = 70, 71
	entries := []imagetest.Entry{
		imagetest.File("usr/bin/busybox", string(program)).WithMode(0o755), imagetest.Symlink("bin", "usr/bin"),
		imagetest.File("etc/passwd", "root:x:0:0::/root:/bin/sh\napp:x:70:71::/home/app:/bin/sh\n").WithMode(0o644),
		imagetest.File("etc/group", "root:x:0:\napp:x:71:\n").WithMode(0o644),
		imagetest.File("etc/ssl/certs/ca-certificates.crt", "own roots\n").WithMode(0o644),
		home, imagetest.Dir("root").WithMode(0o700), imagetest.Dir("tmp").WithMode(0o1777),
	}
	for applet := range strings.FieldsSeq("sh awk cat cp env grep id ln ls mkdir rm sleep stat touch wc wget") {
		entries = append(entries, imagetest.Symlink("usr/bin/"+applet, "busybox"))
	}
	return imagetest.Tar(t, entries...)
}

func importBuildBase(h *sandboxtest.Host) {
	h.Glassroom("image", "import", h.Write(h.Dir+"/base.tar", string(buildBase(h.T))), "base").OK()
}

func buildImage(h *sandboxtest.Host, dockerfile string, flags ...string) sandboxtest.Result {
	h.T.Helper()
	h.Write("Dockerfile", dockerfile)
	return h.Glassroom(append([]string{"image", "build", "-t", "app", "."}, flags...)...)
}

// builtFiles returns what the layers of an exported image have, but for the base's: each name, and each file's content.
func builtFiles(h *sandboxtest.Host) map[string]string {
	files := map[string]string{}
	for _, blob := range imagetest.Entries(h.T, strings.NewReader(h.Glassroom("image", "export", "app").OK().Stdout)) {
		zipped, err := gzip.NewReader(strings.NewReader(blob.Content))
		if err != nil {
			continue
		}
		layer, err := io.ReadAll(zipped)
		if h.Must(err); bytes.Contains(layer, []byte("usr/bin/busybox")) {
			continue
		}
		for _, e := range imagetest.Entries(h.T, bytes.NewReader(layer)) {
			files[e.Name] = e.Content
		}
	}
	return files
}

func wantBuilt(h *sandboxtest.Host, want map[string]string) {
	h.T.Helper()
	if got := builtFiles(h); fmt.Sprintf("%q", got) != fmt.Sprintf("%q", want) {
		h.T.Errorf("the layers have\n%q\nwant\n%q", got, want)
	}
}

func TestBuildOfSeveralStages(t *testing.T) {
	base := startRegistry(t) + "/base:1"
	imagetest.Push(t, base, imagetest.Image(t, v1.Config{Env: []string{"FROM_BASE=yes"}}, buildBase(t)))
	const dockerfile = `ARG BASE
FROM $BASE AS compile
ARG GREETING=hello
WORKDIR /src
COPY *.txt ./
RUN <<END
set -e
echo $GREETING $FROM_BASE $HOME $(cat a.txt) > /tmp/out; echo kept > /root/note
rm /bin/wget; ln -s /etc/passwd /src/link
END
FROM $BASE AS never
RUN false
FROM compile
COPY --from=compile --chown=app /tmp/out /home/app/
COPY --chmod=755 <<'END' /bin/hello
#!/bin/sh
cat ~/out /made/*; stat -c '%n %u:%g %a' /home/app ~/out /made; ls /bin/wget /tmp/out; id -u
END
USER app
WORKDIR /made
RUN <<END
#!/bin/awk -f
BEGIN { print ENVIRON["HOME"] > "by-awk" }
END
ENV HOME=/home/app
RUN hello > ~/report 2>&1
CMD ["cat", "/home/app/report"]
`
	sandboxtest.EachUser(t, "gvisor", func(h *sandboxtest.Host) {
		h.T.Parallel()
		h.Write("a.txt", "one")
		build := func(flags ...string) (sandboxtest.Result, int) {
			result := buildImage(h, dockerfile, append(flags, "--build-arg", "BASE="+base)...).OK()
			return result, strings.Count(result.Stderr, "\n  cached")
		}
		first, _ := build()
		first.Says("pulling "+base, "[3/8 compile] RUN <<END").Omits("cached")
		const report = "hello yes /root one\n/home/app\n/home/app 70:71 750\n/home/app/out 70:71 644\n/made 70:71 755\n"
		h.Glassroom("run", "--image", "app").OK().Says(report, "/bin/wget: No such file", "/tmp/out\n70\n")

		h.Must(os.Chtimes(h.Path("a.txt"), time.Now(), time.Unix(1, 0)))
		h.Write("unused", "")
		if again, hits := build(); hits != 8 || strings.Fields(again.Stdout)[1] != strings.Fields(first.Stdout)[1] {
			h.T.Errorf("a touched file gave %v", again)
		}
		if changed, hits := build("--build-arg", "GREETING=bye"); hits != 2 || !strings.HasPrefix(builtFiles(h)["home/app/report"], "bye") {
			h.T.Errorf("another argument gave %v", changed)
		}
		h.Write("a.txt", "two")
		if changed, hits := build("--target", "compile"); hits != 1 || builtFiles(h)["tmp/out"]+builtFiles(h)["root/note"] != "hello yes /root two\nkept\n" {
			h.T.Errorf("a changed file gave %v", changed)
		}
		if afresh, hits := build("--target", "compile", "--no-cache"); hits != 0 {
			h.T.Errorf("--no-cache gave %v", afresh)
		}
	})
}

func TestBuildKeepsSecretsAndItsOwnFilesOut(t *testing.T) {
	const secret = "npm_0123456789abcdefghijklmnopqrstuvwxyz"
	sandboxtest.EachUser(t, "gvisor", func(h *sandboxtest.Host) {
		h.T.Parallel()
		importBuildBase(h)
		origin := gatewaytest.NewOrigin(h.T, func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, r.Header.Get("Authorization") == "Bearer "+secret)
		})
		host := fmt.Sprint("api.test:", origin.Plain)
		h.Env = append(h.Env, "TOKEN="+secret, "GIT_AUTHOR_NAME=hush")
		h.Write(h.Home+"/.gitconfig", "[user]\nname = hush\n")
		h.Write(".env", "KEY="+secret)
		h.Write("private/plan", "hush")
		h.Write("junk.log", "")
		h.Write("code", "code")
		h.Write(".dockerignore", "\ufeff*.log\r\n*ocker*\r\n")
		policy := h.Policy(fmt.Sprintf(`workspace: {hide: [/private]}
filesystem: {read: [%q], files: {/opt/tool/settings: "token ${secrets.TOKEN}\n", ~/.tool/login: "${secrets.TOKEN}"}}
network: {allow: [%q], hosts: {api.test: 127.0.0.1}}
secrets: {TOKEN: {from: "env:TOKEN", hosts: [%[2]q], plain_http: true}}`, h.Home, host))
		buildImage(h, `FROM base
COPY . /src
RUN --mount=type=secret,id=token set -e; wget -qO /answer --header "Authorization: Bearer $(cat /run/secrets/token)" http://`+host+`
RUN set -e; grep -q BEGIN $SSL_CERT_FILE; cp $SSL_CERT_FILE /roots; echo added >> /etc/ssl/certs/ca-certificates.crt; \
  echo more >> /opt/tool/settings; echo x >> /etc/hosts; echo x >> /etc/resolv.conf; echo new:x:9: >> /etc/group; \
  env; cat /etc/gitconfig; ls `+h.Home+` || echo no home
USER app
RUN test "$(cat ~/.tool/login)" = $TOKEN && touch ~/.tool/own
`, policy).OK().Says("the policy hides them: .env, private", "no home").Omits(secret).Omits("hush")
		h.Recorded(audit.FileWrite, audit.Allowed, "/.tool/own")
		wantBuilt(h, map[string]string{
			"src/": "", "src/code": "code", "answer": "true", "roots": "own roots\n", "etc/": "", "etc/group": "root:x:0:\napp:x:71:\nnew:x:9:\n",
			"etc/ssl/": "", "etc/ssl/certs/": "", "etc/ssl/certs/ca-certificates.crt": "own roots\nadded\n",
			"opt/": "", "opt/tool/": "", "opt/tool/settings": "more\n", "home/": "", "home/app/": "", "home/app/.tool/": "", "home/app/.tool/own": "",
		})
		buildImage(h, "FROM base\nCOPY .env /").Exits(1).Says("Dockerfile:2: cannot take .env", "workspace.show")
		buildImage(h, "FROM base\nCOPY .env /", h.Policy("workspace: {show: [.env]}")).OK()
		wantBuilt(h, map[string]string{".env": "KEY=" + secret})
	})
}

func TestBuildSaysWhatToAllow(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	importBuildBase(h)
	host := fmt.Sprint("api.test:", gatewaytest.NewOrigin(t, nil).Plain)
	policy, fetch := h.Policy("network: {hosts: {api.test: 127.0.0.1}}"), "wget -qO /got http://"+host
	buildImage(h, "FROM base\nRUN printf '\\033]0;title\\007\\033[31mred\\n'; "+fetch, policy, "-q").Exits(1).
		Says("Dockerfile:2: RUN exited 1", "To allow it, pass --allow api.test", "titl").Omits("\x1b").Omits("\a")
	h.Glassroom("image", "ls").OK().Omits("app")

	// A step that shrugs off the refusal is not taken from the cache once the host is allowed.
	shrugs := "FROM base\nRUN " + fetch + " || echo nothing > /got"
	buildImage(h, shrugs, policy).OK().Says("blocked")
	buildImage(h, shrugs, policy).OK().Says("cached")
	buildImage(h, shrugs, policy, "--allow", host).OK().Omits("cached")
	wantBuilt(h, map[string]string{"got": "hello"})
	buildImage(h, "FROM base\nRUN --network=none "+fetch, policy, "--allow", host).Exits(1).Says("RUN exited 1")
	buildImage(h, "FROM base\nRUN sleep 60", "--timeout", "200ms").Exits(1).Says("RUN was ended")

	runs := h.Glassroom("ls", "--json").OK().Stdout
	buildImage(h, "FROM base\nRUN touch /x\nADD http://"+host+" /").Exits(1).Says("Dockerfile:3: a URL")
	buildImage(h, "FROM base\nRUN touch /x", "--rw", h.Home).Exits(1).Says("--rw is not for a build")
	h.Write("glassroom.yaml", "version: 1\nnetwork: {allow: ['"+host+"']}\n")
	buildImage(h, "FROM base\nRUN touch /x").Exits(1).Says("glassroom trust")
	h.Cwd = h.Dir
	h.Glassroom("image", "build", "-t", "app", h.Project).Exits(1).Says("glassroom trust")
	h.Cwd = h.Project
	h.Glassroom("ls", "--json").OK().Prints(strings.TrimSpace(runs))
}

func TestWhatAnImageLacksIsNotBlocked(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	importBuildBase(h)
	notes := h.Write(h.Home+"/notes", "the host's")
	const installs = "mkdir /var; cat /var/lib /etc/shadow; touch ''; "
	buildImage(h, "FROM base\nRUN "+installs+"cat "+notes+"; true").OK().Says("notes").Omits("blocked")
	h.Sh("cd /; "+installs+"true", "--image", "base", "--user", "root", "--root", "ephemeral").OK()
	blockedNothing(h)
	h.Sh("cat /var/lib; true", "--image", "base").OK()
	blockedNothing(h)

	h.Sh("cat "+notes, "--image", "base").Exits(1)
	h.Recorded(audit.FileRead, audit.Blocked, notes)
	h.Sh("cat /var/lib").Exits(1)
	h.Recorded(audit.FileRead, audit.Blocked, "/var/lib")
}

func TestBuildMounts(t *testing.T) {
	sandboxtest.EachUser(t, "gvisor", func(h *sandboxtest.Host) {
		h.T.Parallel()
		importBuildBase(h)
		h.Write(".env", "KEY=hush")
		const dockerfile = `FROM base AS tools
RUN echo tool > /tool
FROM base
USER app
WORKDIR /home/app
RUN --mount=type=cache,target=.cache,uid=70 --mount=source=list,target=/in/list --mount=from=tools,source=/tool,target=/tool \
    --mount=type=tmpfs,target=/scratch cat /in/list >> .cache/all && cat .cache/all /tool > out && touch /scratch/x
USER root
COPY list /root/covered
RUN --mount=target=/root,rw cd /home/app; ls -A /root > seen && ln /root/list linked && echo changed > /root/Dockerfile
`
		for _, round := range []struct{ list, all, flag string }{{"1", "1", "-q"}, {"2", "12", "-q"}, {"3", "3", "--no-cache"}} {
			h.Write("list", round.list)
			buildImage(h, dockerfile, round.flag).OK()
			wantBuilt(h, map[string]string{
				"home/": "", "home/app/": "", "home/app/out": round.all + "tool\n", "home/app/seen": "Dockerfile\nlist\n", "home/app/linked": round.list,
				"root/": "", "root/covered": round.list,
			})
		}
		if h.Read("Dockerfile") != dockerfile {
			h.T.Error("a write to a bind mount reached the context")
		}
	})
}

func TestBuildThatIsInterruptedLeavesNothing(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	importBuildBase(h)
	const dockerfile = "FROM base\nRUN touch /first\nARG WAIT\nRUN --mount=type=cache,target=/c ls /c > /found; touch /c/half; echo now$WAIT; sleep $WAIT"
	h.Write("Dockerfile", dockerfile)
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
		job := h.Start(h.CLI("image", "build", "-t", "app", "--build-arg", "WAIT=60", ".")).Await("now60")
		h.Must(job.Cmd.Process.Signal(signal))
		if result := job.Wait(); signal == syscall.SIGINT {
			result.Exits(1).Says("interrupted")
		}
		h.Glassroom("image", "ls").OK().Omits("app")
	}
	if result := buildImage(h, dockerfile, "--build-arg", "WAIT=0").OK(); !strings.Contains(result.Stderr, "first\n  cached") {
		t.Errorf("the finished step was made again: %v", result)
	}
	wantBuilt(h, map[string]string{"first": "", "found": ""})
	h.Glassroom("image", "prune").OK()
	for _, pattern := range []string{"images/work/*", "images/mounts/*", "runs/*/root.tar"} {
		if left, _ := filepath.Glob(filepath.Join(h.State, pattern)); len(left) > 0 {
			t.Errorf("left behind: %q", left)
		}
	}
}
