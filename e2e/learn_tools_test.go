//go:build integration

package e2e

import (
	"archive/zip"
	"fmt"
	"net/http"
	"slices"
	"testing"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

func serveLearnModule(mux *http.ServeMux) {
	const at, goMod = "proxy.test/example.test/greet/@v/v1.0.0", "module example.test/greet\n"
	mux.HandleFunc(at+".info", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"Version": "v1.0.0"}`) })
	mux.HandleFunc(at+".mod", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, goMod) })
	mux.HandleFunc(at+".zip", func(w http.ResponseWriter, _ *http.Request) {
		archive := zip.NewWriter(w)
		defer archive.Close()
		for _, file := range [][2]string{{"go.mod", goMod}, {"greet.go", "package greet\n\nconst Word = \"from the module\"\n"}} {
			entry, _ := archive.Create("example.test/greet@v1.0.0/" + file[0])
			fmt.Fprint(entry, file[1])
		}
	})
}

// learnAndRerun learns a job, and runs it again under what was learned. fetch is
// the job's own tool asking for a host that the job did not use.
func learnAndRerun(h *networkHost, job, shows, fetch string) {
	h.T.Helper()
	learnSh(h.Host, job, "-o", "task.yaml").OK().Says(shows, "wrote task.yaml").Omits("not limited")
	h.Glassroom("discard").OK()
	requests := len(h.seen())
	h.Sh(job, "-p", "task.yaml").OK().Says(shows)
	h.Glassroom("why").OK().Says("Nothing was blocked")
	if again := len(h.seen()) - requests; requests == 0 || again != requests {
		h.T.Errorf("the job made %d requests, and then %d", requests, again)
	}

	h.Sh(fetch+"; seq 1", "-p", "task.yaml").Exits(126)
	h.Recorded(audit.DNSQuery, audit.Blocked, "no.test")
	h.Recorded(audit.ProcessExec, audit.Blocked, "/seq")
	if slices.ContainsFunc(h.seen(), func(r *http.Request) bool { return r.Host == "no.test" }) {
		h.T.Error("no.test was reached")
	}
}

func TestLearnedPoliciesRerunTheirJobs(t *testing.T) {
	lab := enterNetworkLab(t)
	if lab == nil {
		return
	}
	serveLearnModule(lab.mux)
	lab.mux.Handle("npm.test/", toolsNPMPackage(t))

	// Compiling is slow, so this job has the default kind only.
	once := func(t *testing.T, test func(*sandboxtest.Host)) { test(sandboxtest.New(t, "gvisor", false)) }
	lab.run(t, "go", once, func(h *networkHost) {
		h.Env = append(h.Env, "GOPROXY=https://proxy.test", "GOSUMDB=off")
		h.Write("go.mod", "module example.test/app\n\ngo 1.21\n\nrequire example.test/greet v1.0.0\n")
		h.Write("main.go", "package main\n\nimport \"example.test/greet\"\n\nfunc main() { println(greet.Word) }\n")
		// Each sandbox compiles the runtime anew, and does so faster without optimising.
		learnAndRerun(h, "go build -mod=mod -gcflags='all=-N -l' -o app . && grep -ao 'from the module' app", "from the module",
			"GOPROXY=https://no.test go mod download")
	})
	lab.run(t, "npm", sandboxtest.EachKind, func(h *networkHost) {
		h.Write(h.Home+"/.npmrc", "registry=http://npm.test/\n")
		h.Write("package.json", `{"dependencies": {"double": "^1.0.0"}}`)
		learnAndRerun(h, `npm install && node -p '"twice is " + require("double")(21)'`, "twice is 42",
			"npm view --fetch-retries=0 --registry=https://no.test/ double")
	})
	lab.run(t, "python", sandboxtest.EachKind, func(h *networkHost) {
		h.Write("client.py", `import sys
from urllib.request import Request, urlopen
for call in sys.argv[1:]:
    method, url = call.split("=", 1)
    print(urlopen(Request(url, b"{}" if method == "POST" else None, method=method)).read().decode(), end=" ")
`)
		const client, items = "python3 -S client.py ", "=https://api.test/v1/items" // -S leaves out the host's own start-up hooks
		learnAndRerun(h, client+"GET"+items+"?page=1 GET"+items+"/17 POST"+items, "hello hello hello", client+"GET=https://no.test/")
		h.Sh(client+"GET"+items+"/18 DELETE"+items+"/17", "-p", "task.yaml").Exits(1).Prints("hello").Says("403")
		h.Sh(client+"GET=https://api.test/v1/admin", "-p", "task.yaml").Exits(1).Says("403")
	})
}
