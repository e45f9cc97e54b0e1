//go:build integration

package e2e

import (
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"golang.org/x/crypto/bcrypt"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/imagetest"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

const registryPassword = "made-up-registry-password"

// lockedRegistry is Debian's docker-registry on loopback, with a login.
type lockedRegistry struct {
	address string
	login   remote.Option
	stop    func()
}

func startLockedRegistry(t *testing.T) lockedRegistry {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	imagetest.Check(t, err)
	r := lockedRegistry{address: free.Addr().String(), login: remote.WithAuth(&authn.Basic{Username: "tester", Password: registryPassword})}
	imagetest.Check(t, free.Close())
	hash, err := bcrypt.GenerateFromPassword([]byte(registryPassword), bcrypt.MinCost)
	imagetest.Check(t, err)
	dir := t.TempDir()
	imagetest.Check(t, os.WriteFile(dir+"/htpasswd", fmt.Appendf(nil, "tester:%s\n", hash), 0o600))
	imagetest.Check(t, os.WriteFile(dir+"/config.yml", fmt.Appendf(nil, "version: 0.1\nstorage: {filesystem: {rootdirectory: %q}}\n"+
		"http: {addr: %q}\nauth: {htpasswd: {realm: test, path: %q}}\n", dir, r.address, dir+"/htpasswd"), 0o600))
	server := exec.CommandContext(t.Context(), "docker-registry", "serve", dir+"/config.yml")
	imagetest.Check(t, server.Start())
	r.stop = func() { _, _ = server.Process.Kill(), server.Wait() }
	t.Cleanup(r.stop)
	if !sandboxtest.Eventually(func() bool {
		conn, err := net.Dial("tcp", r.address)
		return err == nil && conn.Close() == nil
	}) {
		t.Fatal("the registry did not start")
	}
	return r
}

func (r lockedRegistry) logIn(h *sandboxtest.Host) (encoded string) {
	encoded = base64.StdEncoding.EncodeToString([]byte("tester:" + registryPassword))
	h.Write(filepath.Join(h.Home, ".docker/config.json"), fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, r.address, encoded))
	return encoded
}

func pullsOf(h *sandboxtest.Host) (lines []string) {
	for _, e := range h.Events() {
		if e.Kind == audit.ImagePull {
			lines = append(lines, strings.Join(strings.Fields(fmt.Sprint(e.Verdict, " ", e.Op, " ", e.Target, " ", e.Outcome)), " "))
		}
	}
	return lines
}

func expectPulls(h *sandboxtest.Host, want ...string) {
	h.T.Helper()
	// A slow machine may spread one pull over more than the time in which its requests count as one.
	if got := slices.Compact(pullsOf(h)); !slices.Equal(got, want) {
		h.T.Errorf("the record has the pulls\n%s\nwanted\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func smallImage(t *testing.T, text string) v1.Image {
	return imagetest.Image(t, v1.Config{Cmd: []string{"/none"}}, imagetest.Tar(t, imagetest.File("note", text)))
}

func TestDockerPullsThroughTheHost(t *testing.T) {
	sandboxtest.EachUser(t, "gvisor", func(h *sandboxtest.Host) {
		h.T.Parallel()
		r := startLockedRegistry(h.T)
		app, other, large := r.address+"/team/app:1", r.address+"/others/app:1", r.address+"/team/large:1"
		digest := imagetest.Push(h.T, app, smallImage(h.T, "first\n"), r.login)
		imagetest.Push(h.T, other, smallImage(h.T, "other\n"), r.login)
		noise, err := random.Image(3<<20, 1)
		h.Must(err)
		imagetest.Push(h.T, large, mutatePlatform(h.T, noise), r.login)
		index := mutate.AppendManifests(empty.Index, mutate.IndexAddendum{
			Add: smallImage(h.T, "pinned\n"), Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: runtime.GOARCH}},
		})
		ref, err := name.ParseReference(r.address + "/team/multi:1")
		h.Must(err)
		h.Must(remote.WriteIndex(ref, index, r.login))
		indexDigest, err := index.Digest()
		h.Must(err)
		pinned := r.address + "/team/multi@" + indexDigest.String()
		h.Write("own.tar", string(imagetest.Tar(h.T, imagetest.File("note", "imported\n"))))
		h.Glassroom("image", "import", "own.tar", "my-setup").OK()

		encoded := r.logIn(h)
		live := h.StartLive("pulls", "--use", "docker:"+r.address+"/team")
		note := func(image string) sandboxtest.Result {
			return live.Sh("docker pull " + image + " && docker cp $(docker create " + image + " /none):/note - | tar xO")
		}
		note(app).OK().Says(digest, "first\n")
		note(pinned).OK().Says("pinned\n")
		note("my-setup").OK().Says("imported\n")
		note(other).Exits(1).Says("not in docker.registries", "--use docker:"+r.address+"/others/app")
		note("registry.test/app").Exits(1).Says("Glassroom refused to pull registry.test/app:latest")
		note(app + "0").Exits(1).Says("has no such image")
		live.Sh("docker tag my-setup " + app + " && docker push " + app).Exits(1).Says("images cannot be pushed")
		live.Sh("env; cat ~/.docker/config.json /run/docker.log || true").OK().Omits(encoded).Omits(registryPassword)
		h.Glassroom("deny", "pulls", r.address).OK()
		note(large).Exits(1).Says("in network.deny")
		live.End().OK().Says("blocked")
		expectPulls(h, "allowed fetch "+app+" ok", "allowed fetch "+pinned+" ok", "allowed stored docker.io/library/my-setup:latest ok",
			"blocked "+other, "blocked registry.test/app:latest", "allowed fetch "+app+"0 failed", "blocked push "+r.address+"/team/app",
			"blocked "+large)
		h.Glassroom("why").OK().Says("--use docker:"+r.address+"/others/app", "glassroom image pull "+other, "No rule lets a sandbox push").
			Omits("--allow")
		h.Glassroom("log", "--json").OK().Says(digest).Omits(encoded)
		if h.Root {
			return // the rest does not depend on the caller
		}

		// The stored name wins over the registry's new image, and needs neither a registry in the policy nor a login.
		imagetest.Push(h.T, app, smallImage(h.T, "second\n"), r.login)
		h.Must(os.Remove(h.Home + "/.docker/config.json"))
		h.Sh("docker pull "+app+"; docker pull "+other, "--use", "docker:"+r.address).Exits(1).Says(digest, "docker login "+r.address)
		r.logIn(h)
		h.Sh("docker pull "+large, "--use", "docker:"+r.address, h.Policy("limits: {disk: 2MiB}")).Exits(1).Says("limits.disk")
		expectPulls(h, "blocked fetch "+large)
		r.stop()
		h.Sh("docker pull "+app, "--use", "docker", h.Policy("level: strict\nfilesystem: {noexec: false}")).OK().Says(digest)
		expectPulls(h, "allowed stored "+app+" ok")
	})
}

func mutatePlatform(t *testing.T, img v1.Image) v1.Image {
	config, err := img.ConfigFile()
	imagetest.Check(t, err)
	config.OS, config.Architecture = "linux", runtime.GOARCH
	img, err = mutate.ConfigFile(img, config)
	imagetest.Check(t, err)
	return img
}

func TestDockerBuildAddsAURLUnderTheNetworkRules(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "from the web") }))
	t.Cleanup(server.Close)
	address, err := url.Parse(server.URL)
	h.Must(err)
	port := address.Port()
	build := func(host string) string {
		return `printf 'FROM scratch\nADD http://` + host + ":" + port + `/v2/file /note\n' | DOCKER_BUILDKIT=0 docker build -t made - `
	}
	rules := h.Policy(fmt.Sprintf("network: {allow: [files.test:%s], hosts: {files.test: 127.0.0.1, other.test: 127.0.0.1}}", port))
	h.Sh(build("files.test")+"&& docker cp $(docker create made /none):/note - | tar xO; "+build("other.test"),
		"--use", "docker:registry.test", rules).Exits(1).Says("from the web\n", "Glassroom refused to connect to other.test")
	h.Recorded(audit.HTTPRequest, audit.Allowed, "/v2/file")
	h.Recorded(audit.DNSQuery, audit.Blocked, "other.test")
}

// A helper that the workload has put on the user's PATH must not run on the host.
func TestDockerPullRunsNoHelperFromTheSandbox(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	r := startLockedRegistry(t)
	imagetest.Push(t, r.address+"/app:1", smallImage(t, "note"), r.login)
	h.Write(h.Home+"/.docker/config.json", `{"credsStore": "test"}`)
	helper := "#!/bin/sh\n: > " + h.Dir + "/ran\necho '{\"Username\": \"tester\", \"Secret\": \"" + registryPassword + "\"}'\n"
	h.Must(os.Chmod(h.Write("bin/docker-credential-test", helper), 0o755))
	h.Env = append(h.Env, "PATH="+h.Project+"/bin:/usr/bin:/bin")
	pull := func(flags ...string) sandboxtest.Result {
		return h.Sh("curl -sS -x 198.18.0.1:3128 --noproxy '' http://"+r.address+"/v2/app/manifests/1",
			append(flags, "--use", "docker:"+r.address)...)
	}
	pull("--workspace", "direct").OK().Says("`glassroom log` on the host has the cause").Omits("docker-credential-test")
	h.Glassroom("log").OK().Says("docker-credential-test is not on PATH")
	h.Env = append(h.Env, "DOCKER_CONFIG="+h.Mkdir(h.Dir+"/settings"))
	pull("--workspace", "readonly", "--rw", h.Dir+"/settings").OK().Says("has the cause")
	h.Glassroom("log").OK().Says("the sandbox could write")
	// A folder that the sandbox cannot write has a link to the project's helper, or one that leads through the project.
	safe, link := h.Mkdir(h.Dir+"/safe"), h.Dir+"/safe/docker-credential-test"
	h.Env[len(h.Env)-1] = "PATH=" + safe + ":/usr/bin:/bin"
	h.Must(os.Chmod(h.Write(safe+"/real", helper), 0o755))
	h.Must(os.Symlink(safe+"/real", h.Project+"/hop"))
	for _, target := range []string{"/bin/docker-credential-test", "/hop"} {
		h.Must(os.RemoveAll(link))
		h.Must(os.Symlink(h.Project+target, link))
		pull("--workspace", "direct").OK().Says("has the cause")
		h.Glassroom("log").OK().Says("the sandbox could write " + link)
	}
	if h.Exists(h.Dir + "/ran") {
		t.Error("the helper ran")
	}
	pull("--workspace", "readonly").OK().Says(`"layers"`)
}

func TestLookingForDockerWithoutThePreset(t *testing.T) {
	sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
		h.Sh("test -S /run/user/1000/docker.sock; curl -s --unix-socket /tmp/docker.sock http://x; docker ps").
			Exits(1).Says("no Docker engine")
		if e := h.Recorded(audit.NetConnect, audit.Blocked, "/var/run/docker.sock"); e.Rule != "docker.engine" {
			h.T.Errorf("the rule is %s", e.Rule)
		}
		flags := "--isolation gvisor --use docker"
		if h.Kind == "gvisor" {
			flags = "--use docker"
			h.Recorded(audit.FileRead, audit.Blocked, "/run/user/1000/docker.sock")
		}
		h.Glassroom("why").OK().Says(flags).Omits("/tmp/docker.sock")
		h.Glassroom("log", "--kind", "alert").OK().Omits("docker")
	})
}

func TestDockerIsRefusedWithTheCause(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	h.Sh("true", "--use", "docker", "--isolation", "container").Exits(125).Says("only in gVisor's kernel")
	h.Sh("true", "--use", "docker", h.Policy("commands: {allow: [sh]}")).Exits(125).Says("commands.allow", "brings its own programs")
	live := h.StartLive("plain")
	h.Glassroom("allow", "plain", "--use", "docker").Exits(1).Says("when it starts")
	live.End().OK()
	h.Glassroom("doctor").OK().Says("ok       docker ")
}

func TestDockerPullsInServeAndMCP(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	address := startRegistry(t)
	first, second := imagetest.Push(t, address+"/app:1", smallImage(t, "1")), imagetest.Push(t, address+"/app:2", smallImage(t, "2"))
	ask := func(tag string) string {
		return "curl -sSi -x 198.18.0.1:3128 --noproxy '' http://" + address + "/v2/app/manifests/" + tag
	}
	s := serve(h, "--use", "docker:"+address)
	open, closed := s.Create(""), s.Create(`"allow_internet_access": false`)
	for _, step := range []struct {
		in        *served
		tag, want string
	}{{open, "1", first}, {closed, "1", first}, {closed, "2", "network options allow no download"}} {
		if got := step.in.Sh(ask(step.tag)); !strings.Contains(got, step.want) {
			t.Errorf("got %s, want %s", got, step.want)
		}
	}
	connectMCP(h, "mcp", "--use", "docker:"+address).expect("run_command", fmt.Sprintf(`{"command": %q}`, ask("2")), false, second)
}
