//go:build integration

package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/gatewaytest"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// A shell that was there before the preset has none of its variables, as an agent has not.
func TestPresetsReachProgramsThatAlreadyRun(t *testing.T) {
	t.Parallel()
	npm := httptest.NewServer(presetLogin(toolsNPMPackage(t)))
	t.Cleanup(npm.Close)
	registries := http.NewServeMux()
	serveNetworkRegistries(registries)
	sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
		pip := gatewaytest.NewOrigin(h.T, presetLogin(registries).ServeHTTP)
		address := strings.Replace(npm.URL, "127.0.0.1", "localhost", 1)
		h.Write(h.Home+"/.npmrc", fmt.Sprintf("registry=%s\n%s/:_authToken=%s\n", address, address[len("http:"):], presetToken))
		h.Write(h.Home+"/.config/pip/pip.conf", fmt.Sprintf("[global]\nindex-url = https://me:%s@pip.test:%d/simple\n", presetToken, pip.TLS))
		h.Write("package.json", `{"license": "MIT", "dependencies": {"double": "^1.0.0"}}`)
		policy := h.Policy("network: {hosts: {pip.test: 127.0.0.1}, ca: " + h.Write(h.Dir+"/origin.pem", h.Read(pip.RootFile)) + "}")
		run := h.StartLive("day", policy)
		early := run.StartSh("echo waiting; " + awaitGo + `; npm install && node_modules/.bin/double 21 &&
			pip -q install --target lib demo && python3 lib/demo.py && env && cat ~/.npmrc /tmp/glassroom/env`).Await("waiting")
		h.Glassroom("allow", "--use", "npm,pip").OK()
		run.Sh("touch /tmp/go").OK()
		early.Wait().OK().Says("twice is 42", "hello").Omits(presetToken)

		h.Glassroom("deny", "--use", "pip").OK()
		run.Sh("pip install --retries 0 --no-cache-dir --target other demo").Exits(1)
		run.Sh("npm view --prefer-online double").OK()
		h.Glassroom("allow", "--use", "claude").Exits(1).Says("glassroom run")
		run.End().OK()
		steerings(h, "day")
	})
}

func TestHTTPSWorksAfterAllowInARunWithNoNetwork(t *testing.T) {
	t.Parallel()
	h := sandboxtest.New(t, "container", false)
	origin := gatewaytest.NewOrigin(t, nil)
	host := fmt.Sprint("a.test:", origin.TLS)
	h.Write("Get.java", `class Get { public static void main(String[] a) throws Exception {
		new java.net.URL(a[0]).openStream().transferTo(System.out); } }`)
	run := h.StartLive("day", h.Policy("network: {hosts: {a.test: 127.0.0.1}, ca: "+h.Write(h.Dir+"/origin.pem", h.Read(origin.RootFile))+"}"))
	run.Sh("curl -sS https://" + host).Exits(6)
	h.Glassroom("allow", host).OK()
	for _, client := range []string{
		"curl -sS", "/usr/bin/java Get.java",
		`python3 -c 'import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read().decode())'`,
	} {
		run.Sh(client + " https://" + host).OK().Says("hello")
	}
	run.End().OK()
}
