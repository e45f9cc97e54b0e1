package web

import (
	"os"
	"strings"
	"testing"
)

// everyRoute returns a request for each route, about a run and a held request of alice's.
func everyRoute(f *fixture) (lines []string, run *testRun, outcome <-chan error) {
	run = f.begin(alice)
	held, outcome := run.queue()("mail")
	for _, route := range routes() {
		lines = append(lines, route.method+" "+strings.NewReplacer("{run}", run.ID, "/approvals/{id}", held).Replace(route.path))
	}
	return lines, run, outcome
}

func TestEveryRouteIsGuarded(t *testing.T) {
	f := newFixture(t)
	lines, _, outcome := everyRoute(f)
	for _, line := range lines {
		f.send("", line, "").is(401, "needs a token")
		f.send("", line+"?token="+person, "", "Cookie", "token="+person).is(401)
		f.send("wrong", line, "").is(401, "not valid")
		for _, host := range []string{"no.test:7070", "localhost.no.test", "127.0.0.1.no.test", "3000-id.localhost", "sub.box.test", ""} {
			f.send(person, line, "", "Host", host).is(421)
		}
		for _, origin := range []string{"http://no.test", "http://127.0.0.1:3000", "http://localhost:7070", "null"} {
			f.send(person, line, "", "Origin", origin).is(403, "other origins")
		}
		for _, site := range []string{"cross-site", "same-site"} {
			f.send(person, line, "", "Sec-Fetch-Site", site).is(403, "other origins")
		}
		_, path, _ := strings.Cut(line, " ")
		if got := f.send("", "OPTIONS "+path, "", "Origin", "http://no.test").is(403).Header(); got.Get("Access-Control-Allow-Origin") != "" {
			t.Errorf("a preflight got %v", got)
		}
	}
	if len(outcome) > 0 {
		t.Fatalf("a refused call answered the request: %v", <-outcome)
	}
	for _, headers := range [][]string{
		{"Host", "localhost:1"}, {"Host", "[::1]:7070"}, {"Host", "BOX.test"},
		{"Origin", "http://127.0.0.1:7070"}, {"Sec-Fetch-Site", "same-origin"},
	} {
		f.send(person, "GET /access", "", headers...).is(200, "true")
	}
	f.send("", "GET /access", "", "X-API-Key", alice).is(200, "false")
}

func TestAKeySeesOnlyItsOwnRuns(t *testing.T) {
	f := newFixture(t)
	lines, run, outcome := everyRoute(f)
	for _, line := range lines {
		switch got := f.send(bob, line, ""); {
		case !strings.Contains(line, run.ID):
			got.is(200).omits(run.ID)
		case strings.HasSuffix(line, "/approve"):
			got.is(403)
		default:
			absent := f.send(bob, strings.ReplaceAll(line, run.ID, "zzzzzz"), "").is(404).Body.String()
			got.is(404, strings.ReplaceAll(absent, "zzzzzz", run.ID))
		}
		if strings.HasSuffix(line, "/checkpoints/diff") {
			f.send(alice, line, "").is(403, "takes a checkpoint")
			line += "?to=0"
		}
		if strings.HasSuffix(line, "/screen") {
			f.send(alice, line, "").is(204)
		} else if strings.HasPrefix(line, "GET") {
			f.send(alice, line, "").is(200).omits(f.project, f.st.Dir())
		}
	}
	if len(outcome) > 0 {
		t.Fatalf("another key answered the request: %v", <-outcome)
	}
	f.send(alice, "GET /runs", "").is(200, run.ID, `"total":1`)
	f.send(alice, "GET /approvals", "").is(200, run.ID)
	f.send(person, "GET /runs", "").is(200, f.project)

	// Nor do errors name the host's paths, or a neighbour's run.
	run.write("a", "a")
	run.end()
	other := f.begin(bob)
	other.end()
	f.must(os.RemoveAll(other.LayerDir()))
	f.must(os.Remove(other.RecordPath()))
	f.send(bob, "GET "+other.url+"/diff", "").is(200, "kept no changes").omits(run.ID)
	f.send(bob, "GET "+other.url+"/patch", "").is(409).omits(run.ID)
	f.send(bob, "GET "+other.url+"/events", "").is(500).omits(f.st.Dir())
	f.send(person, "GET "+other.url+"/events", "").is(500, other.RecordPath())
}

// The routes come from the table, so one that is added later is covered too.
func TestAKeyChangesNothingButByRejecting(t *testing.T) {
	f := newFixture(t)
	lines, _, _ := everyRoute(f)
	for _, line := range lines {
		if !strings.HasPrefix(line, "GET") && !strings.HasSuffix(line, "/reject") {
			f.send(alice, line, "").is(403, "an API key cannot")
		}
	}
}

func TestPagesAreLockedDown(t *testing.T) {
	f := newFixture(t)
	entries, err := files.ReadDir("assets")
	f.must(err)
	for _, entry := range entries {
		got := f.send("", "GET "+Prefix+entry.Name(), "").is(200)
		if policy := got.Header().Get("Content-Security-Policy"); !strings.HasPrefix(policy, "default-src 'none'") ||
			!strings.Contains(policy, "frame-ancestors 'none'") || strings.Contains(policy, "unsafe") || got.Header().Get("Content-Type") == "" {
			t.Errorf("%s is served with %v", entry.Name(), got.Header())
		}
		if text := strings.ReplaceAll(got.Body.String(), "http://www.w3.org/2000/svg", ""); strings.Contains(text, "://") {
			t.Errorf("%s names an outside address", entry.Name())
		}
	}
	f.send("", "GET "+Prefix, "").is(200, "<title>Glassroom")
	f.send("", "GET "+Prefix, "", "Host", "no.test").is(421)
}

func TestTokens(t *testing.T) {
	first, _ := NewToken("")
	second, _ := NewToken("")
	if !first.Is(string(first)) || first.Is(string(second)) || first.Is(string(first[1:])) || Token("").Is("") {
		t.Errorf("%q and %q are confused", first, second)
	}
	for chosen, fit := range map[string]bool{string(first): true, "short": false, string(first) + "&": false, string(first) + " x": false} {
		if _, err := NewToken(chosen); (err == nil) != fit {
			t.Errorf("%q: %v", chosen, err)
		}
	}
}
