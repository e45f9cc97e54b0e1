//go:build integration

package e2e

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/imagetest"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

func TestImageOfOneBinaryIsPulledByRun(t *testing.T) {
	program, err := os.ReadFile(sandboxtest.Build(t, "internal/testkit/imagetest/show"))
	imagetest.Check(t, err)
	name := startRegistry(t) + "/show:1"
	digest := imagetest.Push(t, name, imagetest.Image(t, v1.Config{Env: []string{"PATH=/app", "COLOUR=green"}, WorkingDir: "/app"},
		imagetest.Tar(t, imagetest.File("app/show", string(program)).WithMode(0o755))))
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		h.Glassroom("run", "--image", name, "--workspace", "none", "--", "show", "/etc/hostname").OK().Says("in /app with", "COLOUR=green", "glassroom\n")
		h.Glassroom("log", "--json").OK().Says(digest)
		h.Glassroom("run", "--image", name, "--", "show").OK().Says("in " + h.Project + " with")
		h.Glassroom("run", "--image", name, "--", "sh").Exits(127)
		h.Glassroom("run", "--image", name+"0", "--", "show").Exits(125).Says("has no such image")
	})
}

// imageAptRepository serves one package, whose script does what many do: it adds
// an account and gives it a folder. It returns the flag of a policy that allows
// the server, and a script that installs the package.
func imageAptRepository(h *sandboxtest.Host) (policy, install string) {
	dir := h.T.TempDir()
	build := exec.Command("sh", "-ec", `umask 022; mkdir -p p/DEBIAN p/usr/bin
		printf 'Package: greet\nVersion: 1\nArchitecture: all\nMaintainer: Test <test@example.test>\nDescription: test\n' > p/DEBIAN/control
		printf '#!/bin/sh -e\nuseradd -r greeter\ninstall -d -o greeter /var/lib/greet\n' > p/DEBIAN/postinst
		printf '#!/bin/sh\necho greetings\n' > p/usr/bin/greet
		chmod 755 p/DEBIAN/postinst p/usr/bin/greet
		dpkg-deb --root-owner-group -b p greet.deb
		{ cat p/DEBIAN/control; echo Filename: greet.deb; echo Size: $(wc -c < greet.deb); echo SHA256: $(sha256sum < greet.deb | cut -c-64); } > Packages`)
	build.Dir = dir
	if out, err := build.CombinedOutput(); err != nil {
		h.T.Fatalf("%v: %s", err, out)
	}
	server := httptest.NewServer(http.FileServer(http.Dir(dir)))
	h.T.Cleanup(server.Close)
	address, err := url.Parse(server.URL)
	h.Must(err)
	host := "apt.test:" + address.Port()
	return h.Policy(fmt.Sprintf("network: {allow: [%q], hosts: {apt.test: 127.0.0.1}}", host)),
		"rm -rf /etc/apt/sources.list.d/* && echo 'deb [trusted=yes] http://" + host + " /' > /etc/apt/sources.list && apt-get update && apt-get install -y greet"
}

func TestImageDebianInstallAndCommit(t *testing.T) {
	name := startRegistry(t) + "/debian:12"
	digest := imagetest.Push(t, name, imagetest.Image(t, v1.Config{Env: []string{"COLOUR=green"}},
		imagetest.Debian(t), imagetest.Tar(t, imagetest.File("usr/bin/.wh.yes", ""), imagetest.File("opt/old/file", ""))))
	sandboxtest.EachUser(t, "gvisor", func(h *sandboxtest.Host) {
		h.T.Parallel()
		h.Glassroom("image", "pull", name).OK().Says(digest)
		policy, install := imageAptRepository(h)
		h.Sh(install+" && rm -r /opt/old /usr/bin/tac && mkdir /opt/old && touch ~/mine /tmp/mine",
			policy, "--image", name, "--user", "root", "--root", "ephemeral").OK()
		h.Recorded(audit.NetConnect, audit.Allowed, "apt.test")
		h.Glassroom("image", "commit", "greeting").OK()

		const look = `for f in /usr/bin/greet /usr/bin/tac /usr/bin/yes /opt/old/file ~/mine /tmp/mine; do test -e $f && echo $f; done; echo $COLOUR`
		h.Sh(look, "--image", name).OK().Prints("/usr/bin/tac\n/opt/old/file\ngreen")
		h.Glassroom("image", "commit", "nothing").Exits(1).Says("--root ephemeral")
		h.Glassroom("image", "rm", name).OK()
		for _, h.Kind = range sandboxtest.Kinds {
			h.Sh(look, "--image", "greeting").OK().Prints("/usr/bin/greet\ngreen")
			job := h.StartSh("greet && id greeter && dpkg -s greet && echo ready && sleep 120", "--image", "greeting").Await("ready")
			h.Glassroom("image", "rm", "greeting").Exits(1).Says("a run is using it")
			h.Glassroom("kill").OK()
			job.Wait().Says("greetings", "install ok installed")
		}
		h.Glassroom("image", "rm", "greeting").OK()
		h.Glassroom("image", "ls", "--json").OK().Prints("[]")
	})
}

func TestImageHostTakesPackagesButCannotBeCommitted(t *testing.T) {
	sandboxtest.EachUser(t, "gvisor", func(h *sandboxtest.Host) {
		policy, install := imageAptRepository(h)
		h.Sh(install+" && greet", policy, "--user", "root", "--root", "ephemeral").OK().Says("greetings")
		if h.Exists("/usr/bin/greet") {
			h.T.Error("the package reached the host")
		}
		h.Glassroom("image", "commit", "mine").Exits(1).Says("image: host")
	})
}

// startRegistry starts Debian's docker-registry on loopback for the length of the
// test, and returns its address.
func startRegistry(t testing.TB) string {
	t.Helper()
	free, err := net.Listen("tcp", "127.0.0.1:0")
	imagetest.Check(t, err)
	address := free.Addr().String()
	imagetest.Check(t, free.Close())
	dir := t.TempDir()
	config := filepath.Join(dir, "config.yml")
	imagetest.Check(t, os.WriteFile(config, fmt.Appendf(nil,
		"version: 0.1\nstorage: {filesystem: {rootdirectory: %q}}\nhttp: {addr: %q}\n", dir, address), 0o600))
	server := exec.CommandContext(t.Context(), "docker-registry", "serve", config)
	imagetest.Check(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() })
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(50 * time.Millisecond) {
		conn, err := net.Dial("tcp", address)
		if err == nil {
			conn.Close()
			return address
		}
		if time.Now().After(deadline) {
			t.Fatalf("docker-registry did not start: %v", err)
		}
	}
}
