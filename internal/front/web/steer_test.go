package web

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

func TestUndoAndDiscard(t *testing.T) {
	f := newFixture(t)
	run := f.begin(alice)
	for _, name := range []string{"a", "b", "c"} {
		run.write(name, "new\n")
	}
	f.send(person, "POST "+run.url+"/discard", "").is(409, "stop it first")
	run.end()
	undo := "POST " + run.url + "/undo"
	f.send(person, undo, "").is(409, "nothing of run")
	f.send(person, "POST "+run.url+"/apply", `{"paths": ["a"]}`).is(200)
	f.send(person, "POST "+run.url+"/apply", `{"paths": ["b"]}`).is(200)
	past := get[diffView](f, run.url+"/diff").history
	if past.Applies != 2 || past.Last.Report.Written.Changed != 1 {
		t.Fatalf("got %+v", past)
	}
	f.send(alice, "GET "+run.url+"/diff", "").is(200).omits("last_apply")

	last := fmt.Sprintf(`{"last": %q}`, past.Last.ID)
	f.send(person, undo, last).is(200, `"restored":1`)
	f.send(person, undo, last).is(409, "no longer the last")
	f.send(person, undo, `{"last": ""}`).is(409, "no longer the last")
	if !f.applied("a") || f.applied("b") {
		t.Fatal("not just the last apply is undone")
	}
	f.must(os.WriteFile(filepath.Join(f.project, "a"), []byte("my own edit\n"), 0o644))
	f.send(person, undo, "").is(200, `"edited":["a"]`)
	f.send(person, undo, `{"keep_edits": true}`).is(200, `"kept":["a"]`)

	f.send(person, "POST "+run.url+"/discard", `{"paths": ["c"]}`).is(400)
	f.send(person, "POST "+run.url+"/discard", "").is(204)
	f.send(person, "GET "+run.url+"/diff", "").is(200, "has been discarded", `"applies":0`)
}

func TestAConflictIsListedUntilItIsSettled(t *testing.T) {
	f := newFixture(t)
	run := f.begin(alice)
	run.write("a", "theirs\n")
	run.end()
	f.must(os.WriteFile(filepath.Join(f.project, "a"), []byte("mine\n"), 0o644))
	f.send(person, "POST "+run.url+"/apply", "").is(200, "conflicts")
	conflicts := get[diffView](f, run.url+"/diff").Conflicts
	if len(conflicts) != 1 || conflicts[0].Path != "a" {
		t.Fatalf("got %+v", conflicts)
	}
	f.must(os.Remove(filepath.Join(f.project, conflicts[0].Beside)))
	f.send(person, "GET "+run.url+"/diff", "").is(200).omits(`"conflicts"`)
}

func TestAnApplyCanBeKeptToWhatWasSeen(t *testing.T) {
	f := newFixture(t)
	run := f.begin(alice)
	seen := func() string {
		body, err := json.Marshal(applyRequest{Risky: true, Seen: get[diffView](f, run.url+"/diff").Digests})
		f.must(err)
		return string(body)
	}
	for _, name := range []string{".envrc", "src/a", "node_modules/x/index.js"} {
		run.write(name, "first\n")
	}
	early := seen()
	run.write(".envrc", "second\n")
	late := seen()
	run.end()
	f.send(person, "POST "+run.url+"/apply", early).is(409, ".envrc")
	if f.applied("src") {
		t.Fatal("a part was applied")
	}
	f.send(person, "POST "+run.url+"/apply", late).is(200)
	if !f.applied(".envrc") || !f.applied("node_modules/x/index.js") {
		t.Error("what was seen is not applied")
	}
}

func TestSteeringRefusesBadInput(t *testing.T) {
	f := newFixture(t)
	run := f.begin(alice)
	for route, bodies := range map[string][]string{
		"allow":  {"", `{"hosts": []}`, `{"hosts": [""]}`, `{"hosts": ["a.test/b"]}`, `{"hosts": ["a.test:0"]}`, `{"hosts": "a.test"}`},
		"deny":   {"", `{"hosts": ["a b"]}`},
		"resume": {`{"usd": -1}`, `{"tokens": 1.5}`},
		"rewind": {"", `{"checkpoint": -1}`, `{"checkpoint": null}`},
		"kill":   {`{"signal": 15}`},
	} {
		for _, body := range bodies {
			f.send(person, "POST "+run.url+"/"+route, body).is(400)
		}
	}
	f.send(person, "GET "+run.url+"/checkpoints/diff?from=x", "").is(400)
	run.end()
	f.send(person, "POST "+run.url+"/rewind", `{"checkpoint": 7}`).is(409, "7")
	f.send(alice, "GET "+run.url+"/checkpoints/diff?to=7", "").is(409).omits(f.st.Dir())
	f.send(person, "POST "+run.url+"/kill", "").is(409, "has ended")
	f.send(person, "POST "+run.url+"/allow", `{"hosts": ["a.test"]}`).is(409, "has ended")
}
