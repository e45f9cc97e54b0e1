package fleet_test

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

type volume struct{ VolumeID, Token string }

func (v volume) file(method, name string) string {
	return method + " /volumecontent/" + v.VolumeID + "/file?path=" + name
}

func (v volume) bearer() []string { return []string{"Authorization", "Bearer " + v.Token} }

func TestVolumesAreSharedLive(t *testing.T) {
	onEachBackend(t, 3, 1, func(w *world) {
		v := decode[volume](w, w.expect(201, "", "POST /volumes", `{"name": "data"}`))
		w.expect(409, "already", "POST /volumes", `{"name": "data"}`)
		w.expect(201, "", v.file("PUT", "/a"), "uploaded", v.bearer()...)
		const mount = `"volumeMounts": [{"name": "data", "path": "/mnt/data"}]`
		for _, path := range []string{"relative", "/proc/a", "/home"} {
			w.expect(400, "volumeMounts", "POST /sandboxes", `{"volumeMounts": [{"name": "data", "path": "`+path+`"}]}`)
		}
		s := w.create(mount)
		w.expect(200, `"volumeMounts":[{"name":"data","path":"/mnt/data"}]`, s.route("GET"), "")
		w.sh(s, `grep uploaded /mnt/data/a && cd /mnt/data && { sleep 600 >> log 2>&1 & echo $! > ~/pid; }`)

		fork := *decode[[]struct{ Sandbox *sandbox }](w, w.expect(201, "sandboxID", s.route("POST /fork"), ""))[0].Sandbox
		w.expect(204, "", s.route("POST /pause"), "")
		w.sh(fork, `echo forked > /mnt/data/b`)
		w.expect(201, "", s.route("POST /connect"), "")
		w.sh(s, `grep forked /mnt/data/b && kill -0 $(cat ~/pid) && echo resumed > /mnt/data/b`)
		w.sh(fork, `grep resumed /mnt/data/b`)
		w.expect(200, "resumed", v.file("GET", "/b"), "", v.bearer()...)

		w.expect(400, "through a link", "POST /sandboxes", `{"volumeMounts": [{"name": "data", "path": "/usr/bin/env/x"}]}`)

		stranger := w.withKey(1, 0)
		stranger.expect(200, "[]", "GET /volumes", "")
		stranger.expect(404, "was not found", "GET /volumes/"+v.VolumeID, "")
		stranger.expect(404, "was not found", "DELETE /volumes/"+v.VolumeID, "")
		stranger.expect(404, "was not found", "POST /sandboxes", `{"volumeMounts": [{"name": "`+v.VolumeID+`", "path": "/x"}]}`)
		theirs := decode[volume](w, stranger.expect(201, "", "POST /volumes", `{"name": "data"}`))
		stranger.expect(401, "token", v.file("GET", "/b"), "", theirs.bearer()...)

		// A later volume of the same name is another.
		w.expect(409, "mounted", "DELETE /volumes/"+v.VolumeID, "")
		w.expect(204, "", fork.route("DELETE"), "")
		w.expect(204, "", s.route("POST /pause"), "")
		w.expect(204, "", "DELETE /volumes/"+v.VolumeID, "")
		w.expect(401, "token", v.file("GET", "/b"), "", v.bearer()...)
		next := decode[volume](w, w.expect(201, "", "POST /volumes", `{"name": "data"}`))
		w.expect(201, "", next.file("PUT", "/b"), "next", next.bearer()...)
		w.expect(201, "", s.route("POST /connect"), "")
		w.sh(s, `! cat /mnt/data/b && kill -0 $(cat ~/pid)`)
	})
}

// findInFiles returns a file below dir that has a text, if any does.
func findInFiles(dir, text string) (found string) {
	_ = filepath.WalkDir(dir, func(name string, entry fs.DirEntry, err error) error {
		if data, _ := os.ReadFile(name); bytes.Contains(data, []byte(text)) {
			found = name
		}
		return nil
	})
	return found
}

func TestSecretsAreWriteOnly(t *testing.T) {
	onEachBackend(t, 1, 0, func(w *world) {
		const value = "made-up-value"
		answers := w.expect(201, `"name":"token","currentVersion":1`, "POST /secrets", `{"name": "Token", "value": "`+value+`\n"}`)
		id := decode[struct{ SecretID string }](w, answers).SecretID
		w.expect(409, "already", "POST /secrets", `{"name": "token", "value": "other"}`)
		w.expect(400, "line break", "POST /secrets/token", `{"value": "two\nlines"}`)
		answers += w.expect(200, `"currentVersion":2`, "POST /secrets/"+id, `{"value": "`+value+`-2", "metadata": {"a": "b"}}`)
		answers += w.expect(200, `"a":"b"`, "GET /secrets/token", "") + w.expect(200, id, "GET /secrets", "")
		if file := findInFiles(w.accounts, value); file != "" || strings.Contains(answers, value) {
			w.Errorf("the value is in the file %q, or in %s", file, answers)
		}
		stranger := w.withKey(1, 0)
		stranger.expect(200, "[]", "GET /secrets", "")
		for _, method := range []string{"GET", "POST", "DELETE"} {
			stranger.expect(404, "was not found", method+" /secrets/"+id, `{"value": "other"}`)
		}
		w.expect(204, "", "DELETE /secrets/token", "")
		w.expect(404, "was not found", "GET /secrets/"+id, "")
	})
}

func TestAStoredSecretIsSentAndNeverSeen(t *testing.T) {
	onEachBackend(t, 1, 1, func(w *world) {
		const rules = `"rules": {"api.test": [{"transform": {"headers": {"X-Token": "${e2b.secrets.token}"}}}]}`
		secure := fmt.Sprint("curl -sS https://api.test:", w.origin.TLS)
		sends := func(s sandbox, value string) {
			w.Helper()
			w.sh(s, secure+" > ~/answer && grep ^got ~/answer && ! grep made-up ~/answer")
			seen := w.origin.Seen()
			if got := seen[len(seen)-1].Header.Get("X-Token"); got != value {
				w.Errorf("the origin got %q, want %q", got, value)
			}
		}
		w.expect(201, "", "POST /secrets", `{"name": "token", "value": "made-up-1"}`)
		s := w.create(`"network": {` + rules + `}`)
		sends(s, "made-up-1")
		w.sh(s, fmt.Sprint("curl -sS http://api.test:", w.origin.Plain, " | grep 'only over TLS'"))
		w.expect(200, "", "POST /secrets/token", `{"value": "made-up-2"}`)
		sends(s, "made-up-2")
		w.expect(204, "", s.route("POST /pause"), "")
		w.expect(200, "", "POST /secrets/token", `{"value": "made-up-3"}`)
		w.expect(201, "", s.route("POST /connect"), "")
		sends(s, "made-up-3")
		w.expect(204, "", s.route("PUT /network"), "")
		sends(s, "")
		w.expect(204, "", s.route("PUT /network"), "{"+rules+"}")
		sends(s, "made-up-3")

		stranger := w.withKey(1, 0)
		stranger.sh(stranger.create(`"network": {`+rules+`}`), secure+" | grep 'no stored secret'")
		w.expect(204, "", "DELETE /secrets/token", "")
		w.sh(s, secure+" | grep 'no stored secret'")
	})
}

func TestLogsMetricsAndRefreshes(t *testing.T) {
	onEachBackend(t, 1, 0, func(w *world) {
		s := w.create(`"timeout": 60`)
		w.sh(s, `/bin/echo marked; ! getent hosts no.test`)
		w.await(200, `echo marked`, s.route("GET /logs"))
		w.await(200, `"level":"warn"`, "GET /v2/sandboxes/"+s.ID+"/logs?level=warn&search=no.test")
		w.expect(200, `{"logs":[]}`, "GET /v2/sandboxes/"+s.ID+"/logs?level=warn&search=/bin/echo", "")
		w.expect(200, `{"sandboxes":{"`+s.ID+`":{`, "GET /sandboxes/metrics?sandbox_ids="+s.ID+",gone", "")
		stranger := w.withKey(1, 0)
		stranger.expect(404, "was not found", s.route("GET /logs"), "")
		stranger.expect(200, `{"sandboxes":{}}`, "GET /sandboxes/metrics?sandbox_ids="+s.ID, "")

		before := decode[sandbox](w, w.expect(200, "", s.route("GET"), "")).End
		w.expect(204, "", s.route("POST /refreshes"), `{"duration": 600}`)
		w.expect(204, "", s.route("POST /refreshes"), "")
		if after := decode[sandbox](w, w.expect(200, "", s.route("GET"), "")).End; after.Sub(before).Minutes() < 8 {
			w.Errorf("the end has moved from %s to %s", before, after)
		}
	})
}

func TestStrangersAreLimited(t *testing.T) {
	onEachBackend(t, 1, 0, func(w *world) {
		w.expect(200, "[]", "GET /sandboxes", "")
		stranger := *w
		stranger.key = "made-up"
		stranger.expect(401, "E2B_API_KEY", "GET /sandboxes", "")
		for _, request := range []string{"GET /sandboxes", "GET /nowhere", "PUT /uploads", "GET /volumecontent/a/file", "GET /files"} {
			limited := false
			for i := 0; i < 2000 && !limited; i++ {
				status, _ := stranger.try(request, "")
				limited = status == 429
			}
			if !limited {
				w.Errorf("%s was never limited", request)
			}
			w.expect(200, "[]", "GET /sandboxes", "") // from the same address
		}
	})
}
