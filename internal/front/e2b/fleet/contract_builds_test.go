package fleet_test

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/keys"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/templates"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/imagetest"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
)

// pushBase pushes an image of this machine's sh, cat and sleep. It has a sudo already, as a build would add this whole test.
func (w *world) pushBase() string {
	entries := []imagetest.Entry{imagetest.Dir("tmp").WithMode(0o1777), imagetest.File(control.SudoPath[1:], "")}
	files := map[string]string{}
	for _, name := range []string{"sh", "cat", "sleep"} {
		libraries, err := exec.Command("ldd", "/bin/"+name).Output()
		must(w.T, err)
		for _, file := range append(regexp.MustCompile(`/\S+`).FindAllString(string(libraries), -1), "/bin/"+name) {
			data, err := os.ReadFile(file)
			must(w.T, err)
			files[file] = string(data)
		}
	}
	for name, data := range files {
		entries = append(entries, imagetest.File(name[1:], data).WithMode(0o755))
	}
	imagetest.Push(w.T, w.registry+"/base:1", imagetest.Image(w.T, v1.Config{}, imagetest.Tar(w.T, entries...)))
	return w.registry + "/base:1"
}

type recipe struct {
	Image    string           `json:"fromImage,omitempty"`
	Template string           `json:"fromTemplate,omitempty"`
	Steps    []templates.Step `json:"steps"`
	Start    string           `json:"startCmd,omitempty"`
	Ready    string           `json:"readyCmd,omitempty"`
}

func step(kind string, args ...string) templates.Step { return templates.Step{Type: kind, Args: args} }

type build struct{ TemplateID, BuildID string }

func (b build) status() string {
	return "GET /templates/" + b.TemplateID + "/builds/" + b.BuildID + "/status"
}

func (w *world) requestBuild(options string) build {
	w.Helper()
	return decode[build](w, w.expect(202, "", "POST /v3/templates", "{"+options+"}"))
}

func (w *world) startBuild(b build, r recipe) {
	w.Helper()
	body, err := json.Marshal(r)
	must(w.T, err)
	w.expect(202, "", "POST /v2/templates/"+b.TemplateID+"/builds/"+b.BuildID, string(body))
}

// finish waits for a build's end, demands a status, and returns the whole answer.
func (w *world) finish(b build, status string) string {
	w.Helper()
	for late := time.Now().Add(3 * time.Minute); time.Now().Before(late); time.Sleep(50 * time.Millisecond) {
		if !strings.Contains(w.expect(200, "", b.status(), ""), `"status":"building"`) {
			break
		}
	}
	return w.expect(200, `"status":"`+status+`"`, b.status(), "")
}

func (w *world) build(name string, r recipe, status string) string {
	w.Helper()
	b := w.requestBuild(`"name": "` + name + `"`)
	w.startBuild(b, r)
	return w.finish(b, status)
}

// upload returns the step that copies a file, and demands that the server had it already, or not.
func (w *world) upload(b build, name, content, dest string, present bool) templates.Step {
	w.Helper()
	hash := fmt.Sprintf("%x", sha256.Sum256([]byte(name+content)))
	link := decode[struct{ URL string }](w, w.expect(201, fmt.Sprint(`"present":`, present), "GET /templates/"+b.TemplateID+"/files/"+hash, ""))
	w.expect(200, "", "PUT "+strings.TrimPrefix(link.URL, w.url), string(imagetest.Tar(w.T, imagetest.File(name, content).WithMode(0o644))))
	return templates.Step{Type: "COPY", Args: []string{name, dest}, FilesHash: hash}
}

func (w *world) wantIn(text string, wanted ...string) {
	w.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			w.Errorf("%q is not in %.3000s", want, text)
		}
	}
}

func (w *world) awaitStates(want int) {
	w.Helper()
	for late := time.Now().Add(time.Minute); ; time.Sleep(50 * time.Millisecond) {
		if _, states := w.savedMemory(); states == want {
			return
		} else if time.Now().After(late) {
			w.Fatalf("%d states are saved, want %d", states, want)
		}
	}
}

func TestABuiltTemplateIsRestoredRunning(t *testing.T) {
	onEachBackend(t, 3, 1, func(w *world) {
		const random = "cat /proc/sys/kernel/random/uuid"
		b := w.requestBuild(`"name": "App", "cpuCount": 1, "memoryMB": 256`)
		r := recipe{Image: w.pushBase(), Start: random + " > started; echo $$ > pid; exec sleep 600", Ready: "test -s pid"}
		r.Steps = []templates.Step{
			step("ENV", "PLACE", "/srv/app"), step("WORKDIR", "$PLACE"), w.upload(b, "a.txt", "copied\n", ".", false),
			step("RUN", "echo printed-$USER; "+random+" > built"),
		}
		w.startBuild(b, r)
		w.wantIn(w.finish(b, "ready"), "printed-user")
		w.expect(200, "[]", "GET /v2/sandboxes", "")
		w.expect(200, "[]", "GET /snapshots", "")
		w.expect(200, `"memoryMB":256`, "GET /templates", "")

		first, second := w.create(`"templateID": "app"`), w.create(`"templateID": "`+b.TemplateID+`:default"`)
		w.expect(200, `"memoryMB":256`, first.route("GET"), "")
		w.sh(first, `test "$PWD $PLACE $(cat a.txt)" = "/srv/app /srv/app copied" && kill -0 $(cat pid) && echo mine > a.txt`)
		w.sh(second, `test $(cat a.txt) = copied`)
		read := func(s sandbox, name string) string {
			return w.expect(200, "-", "GET /files?path=/srv/app/"+name, "", s.daemon()...)
		}
		if read(first, "started") != read(second, "started") {
			w.Error("the start command has run again")
		}
		w.expect(204, "", second.route("DELETE"), "")

		// A failed build leaves the template. Its first steps came from the cache.
		failed := r
		failed.Steps = append(slices.Clone(r.Steps), step("RUN", "exit 3"))
		w.wantIn(w.build("app", failed, "error"), "[4/5] CACHED", `"step":"5"`, "exited 3")
		w.expect(200, b.BuildID, "GET /templates/app/tags", "")

		// Another key has neither the template, nor its upload, nor its cache.
		stranger := w.withKey(1, 0)
		for _, request := range []string{
			b.status(), "GET /templates/" + b.TemplateID, "GET /templates/aliases/app", "GET /templates/app/tags", "DELETE /templates/" + b.TemplateID,
			"GET /templates/" + b.TemplateID + "/files/" + r.Steps[2].FilesHash, "PATCH /v2/templates/" + b.TemplateID,
		} {
			stranger.expect(404, "was not found", request, "")
		}
		stranger.expect(404, "was not found", "POST /sandboxes", `{"templateID": "`+b.TemplateID+`"}`)
		stranger.expect(404, "was not found", "POST /templates/tags", `{"target": "`+b.TemplateID+`", "tags": ["x"]}`)
		stranger.expect(200, "[]", "GET /templates", "")
		theirs := stranger.requestBuild(`"name": "app"`)
		stranger.expect(404, "was not found", "POST /v2/templates/app/builds/"+theirs.BuildID, `{"fromTemplate": "`+b.TemplateID+`"}`)
		stranger.upload(theirs, "a.txt", "copied\n", ".", false)
		stranger.startBuild(theirs, recipe{Image: r.Image, Steps: r.Steps})
		if log := stranger.finish(theirs, "ready"); strings.Contains(log, "CACHED") {
			w.Errorf("another key had the cache: %s", log)
		}

		// Its sandboxes outlast it, also over a pause and a restart.
		w.expect(204, "", first.route("POST /pause"), "")
		w.expect(204, "", "DELETE /templates/app", "")
		w.expect(404, "was not found", "POST /sandboxes", `{"templateID": "app"}`)
		w.awaitStates(1)
		w.stop()
		w.start()
		w.expect(201, "", first.route("POST /connect"), "")
		w.sh(first, `test $(cat a.txt) = mine && kill -0 $(cat pid)`)
	})
}

func TestTheLastRequestForANameWins(t *testing.T) {
	onEachBackend(t, 2, 0, func(w *world) {
		base := w.pushBase()
		earlier, later := w.requestBuild(`"name": "app", "tags": ["default", "old"]`), w.requestBuild(`"name": "app"`)
		w.expect(404, "was not found", "GET /templates/aliases/app", "")
		w.startBuild(later, recipe{Image: base, Steps: []templates.Step{step("ENV", "WHICH", "later")}})
		w.startBuild(earlier, recipe{Image: base, Steps: []templates.Step{step("RUN", "sleep 1"), step("ENV", "WHICH", "earlier")}})
		w.finish(later, "ready")
		w.finish(earlier, "ready")
		w.expect(400, "started already", "POST /v2/templates/app/builds/"+later.BuildID, `{"fromImage": "`+base+`"}`)
		w.expect(200, `"tag":"default","buildID":"`+later.BuildID, "GET /templates/app/tags", "")
		w.expect(201, earlier.BuildID, "POST /templates/tags", `{"target": "app:old", "tags": ["Stable"]}`)
		w.expect(204, "", "DELETE /templates/tags", `{"name": "app", "tags": ["old"]}`)
		w.expect(404, "its tags are default, stable", "POST /sandboxes", `{"templateID": "app:old"}`)

		w.build("child", recipe{Template: "app:stable", Steps: []templates.Step{step("ENV", "WHICH", "$WHICH-child")}}, "ready")
		w.sh(w.create(`"templateID": "child"`), `test $WHICH = earlier-child`)
	})
}

func TestBuildsKeepToThePolicyAndTheQuota(t *testing.T) {
	onEachBackend(t, 1, 0, func(w *world) {
		base := w.pushBase()
		w.expect(403, "limits.memory", "POST /v3/templates", `{"name": "app", "memoryMB": 8192}`)
		w.expect(400, "cannot name", "POST /v3/templates", `{"name": "a b"}`)
		w.wantIn(w.build("app", recipe{Image: "other.test/base"}, "error"), "--registry other.test", `"step":"base"`)

		// A build waits while the key's one sandbox runs, and one that the server's stop cuts short has failed.
		s, b := w.create(""), w.requestBuild(`"name": "app"`)
		w.startBuild(b, recipe{Image: base, Steps: []templates.Step{step("RUN", "echo begun-$USER; sleep 600")}})
		w.await(200, "may run 1", b.status())
		w.expect(204, "", s.route("DELETE"), "")
		w.await(200, "begun-user", b.status())
		w.expect(429, "may run 1", "POST /sandboxes", "")
		w.stop()
		w.start()
		w.wantIn(w.finish(b, "error"), "the server stopped during the build")

		small := w.withQuota(keys.Quota{Sandboxes: 1, Rate: 1000, Templates: 1, TemplateStorage: 100 << 10})
		b = small.requestBuild(`"name": "app"`)
		small.expect(429, "may have 1 templates", "POST /v3/templates", `{"name": "other"}`)
		small.upload(b, "a", "fits", "/", false)
		link := decode[struct{ URL string }](w, small.expect(201, "", "GET /templates/app/files/"+strings.Repeat("0", 64), ""))
		path := strings.TrimPrefix(link.URL, w.url)
		small.expect(403, "may store 100KiB", "PUT "+path, strings.Repeat("x", 50<<10))
		small.expect(401, "link is wrong", "PUT "+path+"x", "x")
		small.startBuild(b, recipe{Image: base})
		w.wantIn(small.finish(b, "error"), "no room left")

		must(w.T, w.keys.Remove(w.Context(), small.keyID))
		for late := time.Now().Add(time.Minute); ; time.Sleep(50 * time.Millisecond) {
			if _, err := os.Stat(filepath.Join(w.accounts, small.keyID)); os.IsNotExist(err) {
				break
			} else if time.Now().After(late) {
				w.Fatal("a revoked key's files are still there")
			}
		}
	})
}
