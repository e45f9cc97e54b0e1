//go:build integration

package e2e

import (
	"fmt"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/imagetest"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// daemonScript runs one of testdata/daemon, whose checks all must pass.
func daemonScript(s *server, sdk, name string, env ...string) sandboxtest.Result {
	s.T.Helper()
	common, err := os.ReadFile("testdata/daemon/common.mjs")
	s.Must(err)
	script, err := os.ReadFile("testdata/daemon/" + name)
	s.Must(err)
	return s.Node(sdk, string(common)+string(script)+"await box.kill()\nconsole.log('finished')", env...).OK().Says("ok ", "finished")
}

func TestDaemonCommandsWithTheSDKs(t *testing.T) {
	serve(sandboxtest.New(t, "gvisor", false)).eachSDK(func(s *server, sdk string) { daemonScript(s, sdk, "commands.mjs") })
}

func TestDaemonFilesWithTheSDKs(t *testing.T) {
	serve(sandboxtest.New(t, "gvisor", false)).eachSDK(func(s *server, sdk string) { daemonScript(s, sdk, "files.mjs") })
}

func TestDaemonBinaryCodecWithTheSDKs(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	hook, err := filepath.Abs("testdata/daemon/binary.cjs")
	h.Must(err)
	serve(h).eachSDK(func(s *server, sdk string) {
		for _, name := range []string{"commands.mjs", "files.mjs"} {
			daemonScript(s, sdk, name, fmt.Sprintf("NODE_OPTIONS=--require=%q", hook)).
				Says("codecs: application/connect+proto application/proto only")
		}
	})
}

func TestDaemonGitWithTheSDKs(t *testing.T) {
	h, repos := sandboxtest.New(t, "gvisor", false), t.TempDir()
	program, err := exec.LookPath("git")
	h.Must(err)
	backend := &cgi.Handler{Path: program, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + repos, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=agent"}}
	origin := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if name, password, _ := r.BasicAuth(); name != "agent" || password != "sesame" {
			w.Header().Set("WWW-Authenticate", `Basic realm="git"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		backend.ServeHTTP(w, r)
	}))
	defer origin.Close()
	host := strings.Replace(origin.Listener.Addr().String(), "127.0.0.1", "git.test", 1)
	policy := h.Policy(fmt.Sprintf("network: {allow: [%q], hosts: {git.test: 127.0.0.1}}", host))
	serve(h, policy).eachSDK(func(s *server, sdk string) {
		repo := repos + "/" + sdk + ".git"
		s.Must(exec.Command(program, "init", "--bare", "--initial-branch=main", repo).Run())
		daemonScript(s, sdk, "git.mjs", "GIT_URL=http://"+host)
		if log, err := exec.Command(program, "-C", repo, "log", "--format=%an: %s").Output(); string(log) != "An Agent: Second\nAn Agent: It's the first\n" {
			s.T.Errorf("the origin has %q (%v)", log, err)
		}
	})
}

func TestDaemonOnPulledImages(t *testing.T) {
	busybox, err := os.ReadFile("/bin/busybox")
	imagetest.Check(t, err)
	small := []imagetest.Entry{imagetest.File("bin/busybox", string(busybox)).WithMode(0o755), imagetest.File("etc/profile", "")}
	for _, name := range []string{"sh", "id", "touch"} {
		small = append(small, imagetest.Symlink("bin/"+name, "busybox"))
	}
	resetsPath := imagetest.File("etc/profile", "PATH=/usr/bin:/bin\nfor f in /etc/profile.d/*.sh; do . $f; done\n")
	registry, config := startRegistry(t), v1.Config{Env: []string{"PATH=/opt/tool:/usr/sbin:/usr/bin:/sbin:/bin", "COLOUR=green"}}
	imagetest.Push(t, registry+"/small:1", imagetest.Image(t, config, imagetest.Tar(t, small...)))
	imagetest.Push(t, registry+"/debian:1", imagetest.Image(t, config, imagetest.Debian(t), imagetest.Tar(t, resetsPath)))
	const script = `import {Sandbox} from 'e2b'
const s = await Sandbox.create(process.env.TEMPLATE)
console.log((await s.commands.run(process.env.SCRIPT)).stdout, (await s.commands.run('id -un', {user: process.env.AS})).stdout)`
	const users = `echo $(id -un) $PWD $COLOUR $PATH; touch mine && ! touch /etc/made 2>/dev/null && sudo touch /etc/made && echo sudo works`
	const want = "user /home/user green /.glassroom/bin:/opt/tool:/home/user/.local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/.glassroom/fallback\nsudo works\n"

	h := sandboxtest.New(t, "gvisor", os.Geteuid() == 0)
	policy, install := imageAptRepository(h)
	for _, name := range []string{"small", "debian"} {
		h.Glassroom("image", "pull", registry+"/"+name+":1").OK()
		h.Glassroom("template", "create", name, "--image", registry+"/"+name+":1").OK()
	}
	s := serve(h, policy)
	s.Node("current", script, "TEMPLATE=small", "AS=root", "SCRIPT="+users).OK().Says(want, " root\n")
	s.Node("current", script, "TEMPLATE=debian", "AS=greeter",
		"SCRIPT="+users+"; sudo sh -ec \""+install+"\" && greet").OK().Says(want, "greetings\n greeter\n")
}
