//go:build integration

package e2e

import (
	"archive/zip"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// networkAsCaller runs a test on each kind as whoever runs the tests, whose
// toolchains another user may not be able to reach.
func networkAsCaller(t *testing.T, test func(*sandboxtest.Host)) {
	for _, kind := range sandboxtest.Kinds {
		t.Run(kind, func(t *testing.T) {
			h := sandboxtest.New(t, kind, os.Geteuid() == 0)
			h.Env = append(h.Env, "HOME="+os.Getenv("HOME"))
			test(h)
		})
	}
}

func serveNetworkRegistries(mux *http.ServeMux) {
	text := func(pattern, kind, body string) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", kind)
			fmt.Fprint(w, body)
		})
	}
	const wheel = "/files/demo-1.0-py3-none-any.whl"
	text("/simple/demo/", "text/html", `<a href="`+wheel+`">`+filepath.Base(wheel)+`</a>`)
	mux.HandleFunc(wheel, func(w http.ResponseWriter, _ *http.Request) {
		archive := zip.NewWriter(w)
		defer archive.Close()
		for _, file := range [][2]string{
			{"demo.py", "print('hello')\n"},
			{"demo-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n"},
			{"demo-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"},
			{"demo-1.0.dist-info/RECORD", "demo.py,,\ndemo-1.0.dist-info/METADATA,,\ndemo-1.0.dist-info/WHEEL,,\ndemo-1.0.dist-info/RECORD,,\n"},
		} {
			entry, _ := archive.Create(file[0])
			fmt.Fprint(entry, file[1])
		}
	})
	text("/npm/", "application/json", `{"name": "@scope/pkg", "dist-tags": {"latest": "1.0.0"},
		"versions": {"1.0.0": {"name": "@scope/pkg", "version": "1.0.0", "description": "hello"}}}`)
	text("/crates/config.json", "application/json", `{"dl": "https://ok.test/crates/files"}`)
	text("/crates/he/ll/hello", "text/plain", `{"name":"hello","vers":"1.0.0","deps":[],"features":{},"cksum":"`+strings.Repeat("0", 64)+`"}`)
}

// Each program runs with no flag or setting that bears on proxies or trust.
func TestNetworkPrograms(t *testing.T) {
	lab := enterNetworkLab(t)
	if lab == nil {
		return
	}
	serveNetworkRegistries(lab.mux)
	for _, c := range []struct{ name, path, script string }{
		{"curl", "/x", `curl -sS --noproxy '*' https://ok.test/x`},
		{"curl without variables", "/x", `env -i /usr/bin/curl -sS https://ok.test/x`},
		{"python", "/x", `python3 -c 'from urllib.request import urlopen; print(urlopen("https://ok.test/x").read().decode())'`},
		{"requests", "/x", `python3 -c 'import requests; print(requests.get("https://ok.test/x").text)'`},
		{"certifi", "/x", `python3 -c 'import certifi, ssl, urllib.request
context = ssl.create_default_context(cafile=certifi.where())
context.verify_flags |= ssl.VERIFY_X509_STRICT
print(urllib.request.urlopen("https://ok.test/x", context=context).read().decode())'`},
		{"pip", "/simple/demo/", `python3 -m pip -q download --disable-pip-version-check -i https://ok.test/simple demo && PYTHONPATH=$(echo *.whl) python3 -m demo`},
		{"uv", "/simple/demo/", `uv -q pip install -i https://ok.test/simple --target lib demo && python3 lib/demo.py`},
		{"node", "/x", `node -e 'fetch("https://ok.test/x").then(r => r.text()).then(console.log)'`},
		{"npm", "/npm/@scope%2fpkg", `npm view --registry https://ok.test/npm/ @scope/pkg description`},
		{"cargo", "/crates/he/ll/hello", `export CARGO_REGISTRIES_LAB_INDEX=sparse+https://ok.test/crates/
			cargo -q init --vcs none --name app && echo 'hello = {version = "1", registry = "lab"}' >> Cargo.toml &&
			cargo -q generate-lockfile && sed -n 's/^name = "\(h.*\)"/\1/p' Cargo.lock`},
		{"java", "/x", `echo 'import java.net.http.*; class Get { public static void main(String[] a) throws Exception {
			var request = HttpRequest.newBuilder(java.net.URI.create("https://ok.test/x")).build();
			System.out.println(HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofString()).body()); }}' > Get.java && java Get.java`},
		{"chromium", "/x", `chromium --headless --no-sandbox --disable-gpu --disable-background-networking --dump-dom https://ok.test/x | grep -o hello`},
	} {
		lab.run(t, c.name, networkAsCaller, func(h *networkHost) {
			h.Sh(c.script, "--allow", "ok.test").OK().Prints("hello")
			h.Recorded(audit.HTTPRequest, audit.Allowed, "https://ok.test"+c.path)
			if !slices.ContainsFunc(h.seen(), func(r *http.Request) bool { return r.RequestURI == c.path }) {
				h.T.Errorf("the origin never got %s", c.path)
			}
		})
	}

	lab.run(t, "a project's own sitecustomize", networkAsCaller, func(h *networkHost) {
		h.Write("site/sitecustomize.py", "print('mine')")
		h.Write("site/certifi/__init__.py", "def where(): return 'its own'")
		// Without the site's packages, nothing imports certifi before the program does.
		h.Sh(`python3 -m venv --without-pip venv >/dev/null && venv/bin/python -c 'import certifi; print(certifi.where())'`, "--allow", "ok.test", "-e", "PYTHONPATH="+h.Path("site")).
			OK().Prints("mine\n/etc/glassroom/ca-bundle.pem")
	})
	lab.run(t, "lookups", sandboxtest.EachKind, func(h *networkHost) {
		h.Write("find.c", `#include <netdb.h>
			#include <stdio.h>
			int main(void) { struct addrinfo *found; printf("musl %d\n", getaddrinfo("ok.test", "443", 0, &found)); }`)
		h.HostSh("musl-gcc -static -o find find.c")
		h.Sh(`ask() { dig "$@" | grep -o 'status: [A-Z]*\|ANSWER: [0-9]' | xargs; }
			./find; ask ok.test A; ask ok.test AAAA; ask +tcp ok.test A
			for type in A TXT MX ANY; do ask no.test $type; ask +tcp @11.0.0.7 no.test $type; done | sort -u`, "--allow", "ok.test").OK().
			Prints("musl 0\nstatus: NOERROR ANSWER: 1\nstatus: NOERROR ANSWER: 0\nstatus: NOERROR ANSWER: 1\nstatus: NXDOMAIN ANSWER: 0")
		h.resolverGot()
	})
}
