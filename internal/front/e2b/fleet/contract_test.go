package fleet_test

// This file is the contract of a fleet: what a client sees, whichever backend is behind the server.

import (
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

func TestARefusedCreateStartsNothing(t *testing.T) {
	onEachBackend(t, 1, 0, func(w *world) {
		w.await(200, `glassroom_sandboxes{state="warm"} 1`, "GET /metrics")
		for _, c := range []struct {
			status     int
			text, body string
		}{
			{404, "glassroom template create", `{"templateID": "missing"}`},
			{404, "was not found", `{"templateID": "base:other"}`},
			{403, "limits.time", `{"timeout": 3601}`},
			{403, "does not allow other.test", `{"network": {"allowOut": ["other.test"]}}`},
			{400, "denyOut", `{"network": {"denyOut": ["ok.test"]}}`},
			{429, "may store 0", `{"autoPause": true}`},
		} {
			w.expect(c.status, c.text, "POST /sandboxes", c.body)
		}
		w.expect(200, `glassroom_creates_total{start="warm"} 0`, "GET /metrics", "")
		s := w.create(`"templateID": "base:default", "timeout": 3600, "network": {"allowOut": ["ok.test"]}`)
		w.expect(200, `"templateID":"base"`, s.route("GET"), "")
		w.expect(429, "may run 1", "POST /sandboxes", "")

		w.expect(403, "limits.time", s.route("POST /timeout"), `{"timeout": 3601}`)
		w.expect(403, "limits.time", s.route("POST /connect"), `{"timeout": 3601}`)
		w.expect(403, "limits.time", s.route("POST /fork"), `{"timeout": 3601}`)
		w.expect(403, "does not allow", s.route("PUT /network"), `{"allowOut": ["other.test"]}`)
		w.expect(204, "", s.route("PUT /network"), `{"denyOut": ["192.0.2.0/24"]}`)
		w.expect(200, "192.0.2.0/24", s.route("GET"), "")
		w.expect(429, "may store 0", s.route("POST /pause"), "")
		w.expect(429, "may store 0", s.route("POST /snapshots"), "")
		w.expect(400, "cannot name a snapshot", s.route("POST /snapshots"), `{"name": "a/b"}`)
		w.expect(403, "is a template", "DELETE /templates/base", "")
		w.expect(403, "is a template", "DELETE /templates/base:default", "")
		w.expect(404, "was not found", "DELETE /templates/missing", "")

		metrics := w.expect(200, "", "GET /metrics", "")
		for _, series := range []string{
			`glassroom_sandboxes{state="running"} 1`, `glassroom_sandboxes{state="paused"} 0`, `glassroom_snapshots 0`,
			`glassroom_creates_total{start="warm"} 1`, `glassroom_creates_total{start="cold"} 0`, `glassroom_start_failures_total 0`,
			`glassroom_pauses_total 0`, `glassroom_resumes_total 0`, `glassroom_requests_in_flight 1`,
			`glassroom_requests_total{code="201",plane="control"} 1`, `glassroom_create_duration_seconds_count 1`,
			`glassroom_request_duration_seconds_count{route="PUT /sandboxes/{sandbox}/network"} 2`,
			`go_goroutines `, `process_open_fds `, `process_resident_memory_bytes `,
		} {
			if !strings.Contains(metrics, "\n"+series) {
				w.Errorf("the metrics lack %s", series)
			}
		}
	})
}

func TestPauseAndResume(t *testing.T) {
	onEachBackend(t, 1, 1, func(w *world) {
		s := w.create(`"timeout": 600, "envVars": {"A": "1"}`)
		w.sh(s, `echo kept > ~/file; sleep 600 >/dev/null 2>&1 & echo $! > ~/pid`)
		remaining := func() time.Duration { return time.Until(decode[sandbox](w, w.expect(200, "", s.route("GET"), "")).End) }
		w.expect(200, s.Token, s.route("POST /connect"), `{"timeout": 60}`)
		if left := remaining(); left < 2*time.Minute {
			w.Errorf("a connect brought the end nearer, to %s", left)
		}
		w.expect(204, "", s.route("POST /timeout"), `{"timeout": 120}`)
		if left := remaining(); left > 2*time.Minute {
			w.Errorf("a new timeout of 2 minutes left %s", left)
		}
		w.expect(200, "memUsed", s.route("GET /metrics"), "")

		stranger := w.withKey(1, 1)
		for _, request := range []string{"GET", "DELETE", "POST /connect", "POST /pause", "POST /fork", "POST /snapshots", "PUT /network"} {
			stranger.expect(404, "was not found", s.route(request), "")
		}
		stranger.expect(200, "[]", "GET /v2/sandboxes", "")

		w.expect(204, "", s.route("POST /pause"), "")
		w.expect(200, `"paused"`, "GET /v2/sandboxes", "")
		w.expect(409, "paused already", s.route("POST /pause"), "")
		w.expect(404, "is paused", s.route("POST /timeout"), `{"timeout": 60}`)
		for _, request := range []string{"POST /fork", "POST /snapshots", "PUT /network"} {
			w.expect(409, "is paused", s.route(request), "")
		}
		w.expect(200, "[]", s.route("GET /metrics"), "")
		w.expect(502, "is paused", "GET /health", "", s.daemon()...)
		if memory, _ := w.savedMemory(); memory == 0 {
			w.Error("the pause stored no memory")
		}

		// A paused sandbox counts as stored, and not as running.
		other := w.create("")
		w.expect(429, "may store 1", other.route("POST /pause"), "")
		w.expect(429, "may run 1", s.route("POST /connect"), "")
		w.expect(204, "", other.route("DELETE"), "")
		w.expect(404, "was not found", other.route("GET"), "")

		w.expect(201, s.Token, s.route("POST /connect"), "")
		w.sh(s, `test "$A" = 1 && grep kept ~/file && kill -0 $(cat ~/pid)`)
		w.expect(200, "glassroom_resumes_total 1", "GET /metrics", "")
	})
}

func TestSavingFilesAloneStoresNoMemory(t *testing.T) {
	onEachBackend(t, 1, 2, func(w *world) {
		s := w.create("")
		w.sh(s, `echo kept > ~/file; sleep 600 >/dev/null 2>&1 &`)
		w.expect(201, "", s.route("POST /snapshots"), `{"memory": false}`)
		w.expect(204, "", s.route("POST /pause"), `{"memory": false}`)
		if memory, states := w.savedMemory(); memory != 0 || states != 2 {
			w.Errorf("%d saved states have %d bytes of memory", states, memory)
		}
		w.expect(201, "", s.route("POST /connect"), "")
		w.sh(s, `grep kept ~/file && ! grep -x sleep /proc/[0-9]*/comm`)
	})
}

func TestSnapshotsAndForks(t *testing.T) {
	onEachBackend(t, 2, 2, func(w *world) {
		w.await(200, `glassroom_sandboxes{state="warm"} 1`, "GET /metrics")
		s := w.create(`"envVars": {"A": "1", "B": "1"}`)
		// The second replaces the first, and both come before the template of their name.
		for _, version := range []string{"first", "second"} {
			w.sh(s, "echo "+version+" > ~/file")
			w.expect(201, `"base:default"`, s.route("POST /snapshots"), `{"name": "base"}`)
		}
		copied := w.create(`"envVars": {"B": "2"}`)
		w.sh(copied, `test "$A$B" = 12 && grep second ~/file`)
		if list := w.expect(200, "", "GET /snapshots", ""); strings.Count(list, "snapshotID") != 1 {
			w.Errorf("the snapshots are %s", list)
		}
		w.expect(200, `{start="cold"} 0`+"\n"+`glassroom_creates_total{start="warm"} 1`, "GET /metrics", "") // a restore is neither
		stranger := w.withKey(1, 1)
		stranger.expect(200, "[]", "GET /snapshots", "")
		stranger.expect(403, "is a template", "DELETE /templates/base", "")
		w.expect(204, "", "DELETE /templates/base", "")
		w.sh(copied, "true")
		w.expect(204, "", copied.route("DELETE"), "")

		// The quota has room for one of two.
		type fork struct {
			Sandbox *sandbox
			Error   struct{ Code int }
		}
		forks := decode[[]fork](w, w.expect(201, "may run 2", s.route("POST /fork"), `{"count": 2}`))
		forks = slices.DeleteFunc(forks, func(f fork) bool { return f.Error.Code == 429 })
		if len(forks) != 1 || forks[0].Sandbox.ID == s.ID || forks[0].Sandbox.Token == s.Token {
			w.Fatalf("the forks are %+v", forks)
		}
		w.sh(*forks[0].Sandbox, `grep second ~/file && test $E2B_SANDBOX_ID = `+forks[0].Sandbox.ID)
		w.expect(200, "[]", "GET /snapshots", "")
		if _, states := w.savedMemory(); states != 0 {
			w.Errorf("%d saved states are left", states)
		}
	})
}

func TestAnIdempotencyKeyGivesOneSandbox(t *testing.T) {
	onEachBackend(t, 2, 1, func(w *world) {
		const options = `"autoPause": true`
		once := []string{"Idempotency-Key", "once"}
		var answers [3]string
		var racing sync.WaitGroup
		for i := range answers {
			racing.Go(func() { _, answers[i] = w.try("POST /sandboxes", "{"+options+"}", once...) })
		}
		racing.Wait()
		s := decode[sandbox](w, answers[0])
		if s.ID == "" || answers[1] != answers[0] || answers[2] != answers[0] {
			w.Fatalf("got %q", answers)
		}

		// It also does with the quota full, and on the next server.
		w.expect(204, "", s.route("POST /pause"), "")
		w.stop()
		w.start()
		w.expect(429, "may store 1", "POST /sandboxes", "{"+options+"}")
		w.expect(201, s.Token, "POST /sandboxes", "{"+options+"}", once...)

		if theirs := w.withKey(1, 1).create("", once...); theirs.ID == s.ID {
			w.Error("another key got the same sandbox")
		}
		w.expect(204, "", s.route("DELETE"), "")
		if next := w.create("", once...); next.Token == s.Token {
			w.Error("a sandbox that was killed came back")
		}
	})
}

func TestTimeouts(t *testing.T) {
	onEachBackend(t, 2, 1, func(w *world) {
		ending, pausing := w.create(""), w.create(`"autoPause": true, "autoResume": {"enabled": true}`)
		w.sh(pausing, "echo kept > ~/file")
		for _, s := range []sandbox{ending, pausing} {
			w.expect(204, "", s.route("POST /timeout"), `{"timeout": 1}`)
		}
		w.await(404, "was not found", ending.route("GET"))
		w.await(200, `"paused"`, pausing.route("GET"))
		w.sh(pausing, "grep kept ~/file")
		w.expect(200, `"running"`, pausing.route("GET"), "")
	})
}

func TestARevokedKeyLosesEverything(t *testing.T) {
	onEachBackend(t, 1, 1, func(w *world) {
		other := w.withKey(1, 1)
		lost, kept := w.create(""), other.create("")
		w.expect(201, "", lost.route("POST /snapshots"), `{"memory": false}`)
		must(w.T, w.keys.Remove(w.Context(), w.keyID))
		w.await(401, "revoked", "GET /sandboxes")
		w.await(502, "was not found", "GET /health", lost.daemon()...)
		w.await(200, "glassroom_snapshots 0", "GET /metrics")
		other.sh(kept, "true")
	})
}
