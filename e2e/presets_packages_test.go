//go:build integration

package e2e

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// presetAsRoot keeps to whoever runs the tests, whose tools another user may not reach.
var presetAsRoot = os.Geteuid() == 0

// presetLogin serves only requests that carry the real token.
func presetLogin(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != presetToken && r.Header.Get("Authorization") != "Bearer "+presetToken {
			w.Header().Set("WWW-Authenticate", `Basic realm="mirror"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func TestPresetNPMLocksWorkOnTheHost(t *testing.T) {
	registry := httptest.NewServer(presetLogin(toolsNPMPackage(t)))
	t.Cleanup(registry.Close)
	address := strings.Replace(registry.URL, "127.0.0.1", "localhost", 1)
	for _, c := range []struct{ install, lock, again string }{
		{"npm install", "package-lock.json", "npm ci --no-audit --no-update-notifier"},
		{"yarn install", "yarn.lock", "yarn install --frozen-lockfile --non-interactive"},
		{"pnpm install", "pnpm-lock.yaml", "pnpm install --frozen-lockfile --config.update-notifier=false"},
	} {
		t.Run(c.lock, func(t *testing.T) {
			each := presetHost
			if c.install == "npm install" {
				each = sandboxtest.EachKind // the port of localhost is offered by each kind's init
			}
			each(t, func(h *sandboxtest.Host) {
				h.Write(h.Home+"/.npmrc", fmt.Sprintf("registry=%s\nalways-auth=true\n%s/:_authToken=%s\n", address, address[len("http:"):], presetToken))
				h.Write("package.json", `{"license": "MIT", "dependencies": {"double": "^1.0.0"}}`)
				h.Sh(c.install+" && node_modules/.bin/double 21 && cat /etc/glassroom/npmrc && curl -sX PUT "+address+"/double && rm -r node_modules",
					"--use", "npm", "--workspace", "direct").OK().Says("twice is 42", "Glassroom refused PUT").Omits(presetToken)
				if lock := h.Read(c.lock); strings.Contains(lock, "glassroom") {
					h.T.Errorf("%s holds %s", c.lock, lock)
				}
				h.HostSh(c.again + " && test -e node_modules/double/cli.js")
				if c.lock == "pnpm-lock.yaml" { // it refuses a node_modules that is from another store
					h.Sh("pnpm add double@1.0.0", "--use", "npm", "--apply").OK()
					h.HostSh("test ! -e node_modules/.pnpm-store && pnpm remove double --config.update-notifier=false")
				}
			})
		})
	}
}

func TestPresetMavenMirror(t *testing.T) {
	mirror := httptest.NewServer(presetLogin(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/maven/test/parent/1/parent-1.pom" {
			http.NotFound(w, r)
			return
		}
		fmt.Fprint(w, `<project><modelVersion>4.0.0</modelVersion><groupId>test</groupId><artifactId>parent</artifactId>
			<version>1</version><packaging>pom</packaging></project>`)
	})))
	t.Cleanup(mirror.Close)
	presetHost(t, func(h *sandboxtest.Host) {
		h.Env = append(h.Env, "MIRROR_TOKEN="+presetToken)
		h.Write(h.Home+"/.m2/settings.xml", `<?xml version="1.0" encoding="ISO-8859-1"?><settings xmlns="http://maven.apache.org/SETTINGS/1.0.0">
			<servers><server><id>corp</id><username>me</username><password>${env.MIRROR_TOKEN}</password></server></servers>
			<mirrors><mirror><id>corp</id><mirrorOf>*</mirrorOf><url>`+mirror.URL+`/maven</url></mirror></mirrors></settings>`)
		h.Write("pom.xml", `<project><modelVersion>4.0.0</modelVersion><artifactId>app</artifactId>
			<parent><groupId>test</groupId><artifactId>parent</artifactId><version>1</version><relativePath/></parent></project>`)
		h.Sh("mvn -B validate && cat ~/.m2/settings.xml", "--use", "maven").OK().
			Says("Downloaded from corp", "BUILD SUCCESS").Omits(presetToken).Omits("WARNING] Some")
	})
}

func TestPresetDownloads(t *testing.T) {
	lab := enterNetworkLab(t)
	if lab == nil {
		return
	}
	serveNetworkRegistries(lab.mux)
	packages := toolsNPMPackage(t)
	lab.mux.Handle("registry.yarnpkg.com/double/", packages)
	lab.mux.Handle("pkg-npm.githubusercontent.com/double/", packages)
	lab.mux.Handle("npm.pkg.github.com/acme/", presetLogin(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"name": "@acme/double", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {"name": "@acme/double",
			"version": "1.0.0", "dist": {"tarball": "https://npm.pkg.github.com/download/@acme/double/1.0.0/ab"}}}}`)
	})))
	lab.mux.Handle("npm.pkg.github.com/download/",
		presetLogin(http.RedirectHandler("https://pkg-npm.githubusercontent.com/double/-/double-1.0.0.tgz?se=1%3A2&sig=a%2Bb", http.StatusFound)))

	lab.run(t, "a lock of Yarn 1, and GitHub Packages", presetHost, func(h *networkHost) {
		h.Write(h.Home+"/.npmrc", "@acme:registry=https://npm.pkg.github.com/acme\n//npm.pkg.github.com/:_authToken="+presetToken+"\n")
		h.Write("package.json", `{"license": "MIT", "dependencies": {"double": "1.0.0"}}`)
		h.Write("yarn.lock", "# yarn lockfile v1\n\ndouble@1.0.0:\n  version \"1.0.0\"\n  resolved \"https://registry.yarnpkg.com/double/-/double-1.0.0.tgz\"\n")
		h.Sh(`yarn install --frozen-lockfile && node node_modules/double/cli.js 2 &&
			mkdir other && cd other && echo {} >package.json && npm install @acme/double && node node_modules/@acme/double/cli.js 3`, "--use", "npm").
			OK().Says("twice is 4", "twice is 6")
	})
	lab.run(t, "uv keeps its own index", presetHost, func(h *networkHost) {
		h.Write(h.Home+"/.config/pip/pip.conf", "[global]\nindex-url = https://pip.test/simple\n")
		h.Write(h.Home+"/.config/uv/uv.toml", "[[index]]\nurl = 'https://me:"+presetToken+"@uv.test/simple'\ndefault = true\n")
		h.Write("pyproject.toml", "[project]\nname = 'app'\nversion = '1'\nrequires-python = '>=3.8'\ndependencies = ['demo']\n")
		h.Sh("uv -q run python -m demo && cat uv.lock", "--use", "pip").OK().
			Says("hello", `registry = "https://uv.test/simple"`).Omits("pip.test").Omits("glassroomplaceholder")
		if _, password, _ := h.seen()[0].BasicAuth(); password != presetToken {
			h.T.Errorf("the index got the password %q", password)
		}
	})

	const weights = "weights\n"
	commit, sum := strings.Repeat("a", 40), fmt.Sprintf("%x", sha256.Sum256([]byte(weights)))
	hub := http.NewServeMux()
	hub.HandleFunc("/api/models/me/tiny/", func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.URL.Path, "/tree/") {
			fmt.Fprintf(w, `[{"type": "file", "path": "model.bin", "size": %d, "oid": %q}]`, len(weights), commit)
		} else {
			fmt.Fprintf(w, `{"id": "me/tiny", "sha": %q, "siblings": [{"rfilename": "model.bin"}]}`, commit)
		}
	})
	hub.HandleFunc("/me/tiny/resolve/", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Repo-Commit", commit)
		w.Header().Set("X-Linked-Etag", `"`+sum+`"`)
		w.Header().Set("X-Linked-Size", fmt.Sprint(len(weights)))
		http.Redirect(w, r, "https://us.aws.cdn.hf.co/weights", http.StatusFound)
	})
	lab.mux.Handle("huggingface.co/", presetLogin(hub))
	lab.mux.HandleFunc("us.aws.cdn.hf.co/weights", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, weights) })
	lab.run(t, "Hugging Face", presetHost, func(h *networkHost) {
		h.Write(h.Home+"/.cache/huggingface/token", presetToken+"\n")
		h.Sh("hf download me/tiny --local-dir m && cat m/model.bin && env && ! hf upload me/tiny m/model.bin", "--use", "huggingface").
			OK().Says(weights).Omits(presetToken)
		h.Recorded(audit.HTTPRequest, audit.Blocked, "https://huggingface.co/api/repos/create")
		for _, r := range h.seen() {
			if r.Method != http.MethodGet && r.Method != http.MethodHead {
				h.T.Errorf("the Hub got %s %s", r.Method, r.URL)
			}
		}
	})
}
