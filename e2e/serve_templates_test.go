//go:build integration

package e2e

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/gatewaytest"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/imagetest"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// The old SDK has a server that root runs, and an image from a registry. The current one has an ordinary user's, and a stored image.
func TestServeTemplates(t *testing.T) {
	registry := startRegistry(t)
	imagetest.Push(t, registry+"/base:1", imagetest.Image(t, v1.Config{}, buildBase(t)))
	for sdk, base := range map[string]string{"old": registry + "/base:1", "current": "base"} {
		t.Run(sdk, func(t *testing.T) {
			t.Parallel()
			h := sandboxtest.New(t, "gvisor", sdk == "old" && os.Geteuid() == 0)
			importBuildBase(h)
			h.Glassroom("template", "create", "shared", "--image=base").OK()
			serve(h, "--registry", registry, "--warm=0").NodeFile(sdk, "serve_templates.mjs", "BASE="+base, "SHARED=shared").OK()
			h.Glassroom("image", "ls").OK().Omits("template")
		})
	}
}

func TestServeSecretsAndOpenAI(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	origin := gatewaytest.NewOrigin(t, func(w http.ResponseWriter, r *http.Request) {
		reversed := []byte(r.Header.Get("Authorization"))
		slices.Reverse(reversed)
		fmt.Fprintf(w, "%s %s", reversed, r.Header.Get("Authorization"))
	})
	root, err := os.ReadFile(origin.RootFile)
	h.Must(err)
	s := serve(h, h.Policy(fmt.Sprintf(`network:
  allow: ["api.test:%d", {host: "other.test:%[1]d", inspect: true}]
  hosts: {api.test: 127.0.0.1, other.test: 127.0.0.1}
  ca: [%q]`, origin.TLS, h.Write(h.Dir+"/root.pem", string(root)))))
	s.eachSDK(func(s *server, sdk string) {
		s.NodeFile(sdk, "serve_secrets.mjs", fmt.Sprint("ORIGIN=", origin.TLS)).OK()
		s.NodeFile(sdk, "serve_openai.mjs", "EXTENSIONS="+s.packages()+"/@openai/agents-extensions",
			"NODE_OPTIONS=--preserve-symlinks", "OPENAI_AGENTS_DISABLE_TRACING=1").OK()
	})
	h.Must(filepath.WalkDir(h.State, func(name string, _ fs.DirEntry, _ error) error {
		if data, _ := os.ReadFile(name); !strings.Contains(name, "/helpers/") && regexp.MustCompile(`(first|second)-made-up`).Match(data) {
			t.Errorf("%s has a secret's value", name)
		}
		return nil
	}))
}

// e2b runs E2B's command line against the server.
func (s *server) e2b(args ...string) sandboxtest.Result {
	s.T.Helper()
	cmd := s.Command(s.packages()+"/@e2b/cli/dist/index.js", args...)
	cmd.SysProcAttr, cmd.Env = nil, append(s.clientEnv(s.Home), "NO_UPDATE_NOTIFIER=1") // or it asks npm for its latest version
	return s.Start(cmd).Wait()
}

func TestServeToTheCLI(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	importBuildBase(h)
	s := serve(h, "--registry=none", "--warm=0")
	h.Write("e2b.Dockerfile", "FROM base\r\nCOPY page /srv/index.html\r\nRUN echo built-$((1+1))\r\n")
	h.Write("page", "served")
	s.e2b("template", "create", "site", "--cmd", "busybox httpd -f -p 3000 -h /srv", "--ready-cmd", "wget -q -O- 127.0.0.1:3000").OK().Says("built-2")
	s.e2b("template", "list").OK().Says("site")
	s.e2b("template", "publish", "-y", "site").Exits(1).Says("templates are its own")

	id := regexp.MustCompile(`[a-z2-7]{20}`).FindAllString(s.e2b("sandbox", "create", "--detach", "site").OK().Stdout, -1)
	sandbox := id[len(id)-1]
	s.e2b("sandbox", "exec", sandbox, "--", "wget", "-qO-", "127.0.0.1:3000").OK().Says("served")
	s.e2b("sandbox", "logs", sandbox).OK().Says("wget -qO-")
	s.e2b("sandbox", "metrics", sandbox).OK().Says("CPU")
	s.e2b("sandbox", "list", "--template", "site").OK().Says(sandbox)
	s.e2b("sandbox", "snapshot", "create", sandbox, "--name", "kept").OK()
	s.e2b("sandbox", "pause", sandbox).OK()
	s.e2b("sandbox", "resume", sandbox).OK()
	s.e2b("sandbox", "kill", sandbox).OK()
	s.e2b("template", "delete", "-y", "site").OK()
	s.Ask("GET", "/templates", "").Is(200, "[]")
	s.Ask("GET", "/v2/sandboxes/"+sandbox+"/logs?search=wget+-qO-", "").Is(200, "process.exec")
	s.Create(`"templateID": "kept"`)
}

// Each route that a client's code names is in the docs' table, and is served.
func TestServeHasEveryRouteOfItsClients(t *testing.T) {
	s := serve(sandboxtest.New(t, "gvisor", false), "--warm=0")
	table, err := os.ReadFile("../docs/e2b-routes.md")
	s.Must(err)
	call, parameter := regexp.MustCompile(`\.(GET|POST|PUT|PATCH|DELETE)\(\s*["\x60](/[\w/{}]+)`), regexp.MustCompile(`\{\w+\}`)
	for _, client := range []string{"e2b-old", "e2b-current", "@e2b/cli"} {
		code, err := os.ReadFile(s.packages() + "/" + client + "/dist/index.js")
		s.Must(err)
		calls := call.FindAllStringSubmatch(string(code), -1)
		if len(calls) < 20 {
			t.Fatalf("%s names only %q", client, calls)
		}
		for _, route := range calls {
			method, path := route[1], parameter.ReplaceAllString(route[2], "ID")
			if !strings.Contains(string(table), "`"+method+" "+path+"`") {
				t.Errorf("the docs lack %s %s, which %s calls", method, path, client)
			}
			got := s.Ask(method, path, `{"templateID": "missing"}`)
			if got.Status == 501 && path != "/teams" || got.Status == 405 || strings.Contains(got.Body, "there is no route") {
				t.Errorf("%s %s: %d %s", method, path, got.Status, got.Body)
			}
		}
	}
}

func TestServeKilledDuringABuildAndAnUpload(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	importBuildBase(h)
	s := serve(h, "--warm=0")
	build := func(order string) string {
		var b struct{ BuildID string }
		h.Must(json.Unmarshal([]byte(s.Ask("POST", "/v3/templates", `{"name": "app"}`).Is(202).Body), &b))
		s.Ask("POST", "/v2/templates/app/builds/"+b.BuildID, `{"fromImage": "base", `+order+`}`).Is(202)
		return "/templates/app/builds/" + b.BuildID + "/status"
	}
	await := func(what string, done func() bool) {
		for late := time.Now().Add(time.Minute); !done(); time.Sleep(20 * time.Millisecond) {
			if time.Now().After(late) {
				t.Fatal("gave up waiting for " + what)
			}
		}
	}
	awaitLog := func(status, text string) {
		await(text, func() bool { return strings.Contains(s.Ask("GET", status, "").Is(200).Body, text) })
	}
	const first = `{"type": "RUN", "args": ["echo old > version"]}`
	awaitLog(build(`"steps": [`+first+`]`), `"status":"ready"`)
	inStep := build(`"steps": [` + first + `, {"type": "RUN", "args": ["echo new > version; echo step-$((1+1)); sleep 600"]}]`)
	inStart := build(`"steps": [{"type": "ENV", "args": ["A", "new"]}], "startCmd": "echo start-$((1+1))", "readyCmd": "false"`)
	awaitLog(inStep, "step-2")
	awaitLog(inStart, "start-2")

	var link struct{ URL string }
	files := "/templates/app/files/" + strings.Repeat("a", 64)
	h.Must(json.Unmarshal([]byte(s.Ask("GET", files, "").Is(201).Body), &link))
	conn, err := net.Dial("tcp", strings.TrimPrefix(s.URL, "http://"))
	h.Must(err)
	defer conn.Close()
	fmt.Fprintf(conn, "PUT %s HTTP/1.1\r\nHost: server\r\nContent-Length: 100\r\n\r\nhalf", strings.TrimPrefix(link.URL, s.URL))
	count := func(pattern string) int {
		found, err := filepath.Glob(h.State + "/server/accounts/*/" + pattern)
		h.Must(err)
		return len(found)
	}
	await("the upload", func() bool { return count("uploads/*") == 1 })

	h.Must(s.Job.Cmd.Process.Signal(syscall.SIGKILL))
	s.Job.Wait()
	s.start("--warm=0")
	for _, status := range []string{inStep, inStart} {
		s.Ask("GET", status, "").Is(200, `"status":"error"`, "the server stopped during the build")
	}
	s.Ask("GET", files, "").Is(201, `"present":false`)
	s.Ask("GET", "/v2/sandboxes", "").Is(200, "[]")
	if got := s.Create(`"templateID": "app"`).Sh("echo $(cat version) $A"); got != "old" {
		t.Errorf("the template has %q", got)
	}
	await("the clean-up", func() bool {
		names, _ := filepath.Glob(h.State + "/server/accounts/*/images/names.json")
		text, _ := os.ReadFile(names[0])
		return count("uploads/*") == 0 && strings.Count(string(text), "/template/") == 1
	})
	awaitLog(build(`"steps": [`+first+`]`), "CACHED")
}

// After an upgrade, saved memory does not fit. Another limit has the same effect.
func TestServeSavesATemplateAgain(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	importBuildBase(h)
	s := serve(h, "--warm=0")
	s.Node("current", `import { Template } from 'e2b'
const start = 'mkdir /tmp/lock && cat /proc/sys/kernel/random/uuid > /tmp/id'
await Template.build(Template().fromImage('base').setStartCmd(start, 'test -s /tmp/id'), 'app')`).OK()
	started := func() string {
		b := s.Create(`"templateID": "app"`)
		defer s.Ask("DELETE", b.Path(""), "")
		return b.Sh("cat /tmp/id")
	}
	before := started()
	h.Must(s.Job.Cmd.Process.Signal(syscall.SIGTERM))
	s.Job.Wait()
	s.start("--warm=0", "--memory=1GiB")
	late := time.Now().Add(time.Minute)
	for last, now := "", started(); now != last; last, now = now, started() {
		if now == before || time.Now().After(late) {
			t.Fatalf("the start command gave %q before the change, and then %q and %q", before, last, now)
		}
	}
}
