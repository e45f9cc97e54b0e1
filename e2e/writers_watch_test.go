package e2e

import (
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest/writers"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest/writers/fileop"
)

// writersWatching has an inotify watcher in a sandbox, and keeps the events that it got.
type writersWatching struct {
	*writers.Share
	events string
}

func writersWatch(t *testing.T, modes []writers.Mode, first string, test func(*testing.T, *writersWatching)) {
	run := func(name string, setup writers.Setup) {
		t.Run(name, func(t *testing.T) {
			t.Parallel() // with no inotify on the host, each event waits for a poll
			test(t, &writersWatching{Share: writers.Start(sandboxtest.New(t, "gvisor", false), setup, writersSh(first))})
		})
	}
	for _, mode := range modes {
		run(string(mode), writers.Setup{Mode: mode, Cold: true})
	}
	for _, state := range []writers.Inotify{writers.Unavailable, writers.OutOfWatches} {
		run(string(state), writers.Setup{Mode: writers.Review, Inotify: state})
	}
}

func (w *writersWatching) watch(path string) {
	w.Inside.Must(fileop.Op{Kind: fileop.Watch, Path: path})
}

// after runs a script on the host, and waits for an event that matches each pattern, in that order.
func (w *writersWatching) after(script string, patterns ...string) {
	w.Host.Must(writersSh(script))
	for _, pattern := range patterns {
		w.events += w.Inside.Must(fileop.Op{Kind: fileop.Await, Data: pattern})
	}
}

func TestWritersWatchAFolder(t *testing.T) {
	writersWatch(t, writers.Modes, "mkdir src; echo old > src/a; touch src/b", func(_ *testing.T, w *writersWatching) {
		w.watch("src")
		w.after("touch src/new", "create src/new")
		w.after("echo more >> src/a", "modify src/a")
		w.Inside.Expect(fileop.Op{Kind: fileop.ReadText, Path: "src/a"}, "old\nmore\n")
		w.after("rm src/new", "delete src/new")
		if w.Inotify == "" {
			w.after("mv src/b src/c", "moved-from src/b", "moved-to src/c")
		} else { // a poll sees only what is gone and what is new
			w.after("mv src/b src/c", "(moved-to|create) src/c")
		}
		w.after("echo saved > a.new; mv a.new src/a", "(moved-to|create|modify) src/a")
		w.after("mkdir src/sub", "create src/sub/")
		w.watch("src/sub")
		w.after("touch src/sub/deep", "create src/sub/deep")
		w.after("rm -r src/sub", "delete src/sub/")
	})
}

func TestWritersWatchAFile(t *testing.T) {
	writersWatch(t, writers.Modes, "mkdir src; echo old > src/a", func(_ *testing.T, w *writersWatching) {
		w.watch("src/a")
		w.after("echo more >> src/a", "modify src/a")
		w.after("chmod 600 src/a", "attrib src/a")
		w.after("echo saved > src/a.new; mv src/a.new src/a", "delete-self src/a")
		w.Inside.Expect(fileop.Op{Kind: fileop.ReadText, Path: "src/a"}, "saved\n")
		w.watch("src/a")
		w.after("echo more >> src/a", "modify src/a")
		w.after("rm src/a", "delete-self src/a")
	})
}

func TestWritersWatcherGetsNoEventsOfHiddenFiles(t *testing.T) {
	modes := []writers.Mode{writers.Review, writers.Direct, writers.ReadOnly}
	writersWatch(t, modes, "echo SECRET > .env", func(t *testing.T, w *writersWatching) {
		w.watch(".")
		w.after("echo SECRET >> .env; echo SECRET > .env.local; touch plain", "create plain")
		w.after("mv .env.local .env.test; rm .env; touch later", "create later")
		w.after("touch last", "create last")
		if strings.Contains(w.events, ".env") {
			t.Errorf("the watcher got:\n%s", w.events)
		}
	})
}

// The host's inotify reports a write that went through as well, but a second event would make a server reload twice.
func TestWritersWatcherSeesItsOwnChangeOnce(t *testing.T) {
	modes := []writers.Mode{writers.Review, writers.Direct}
	writersWatch(t, modes, "mkdir src", func(t *testing.T, w *writersWatching) {
		w.watch("src")
		w.Inside.Must(fileop.Op{Kind: fileop.Write, Path: "src/own", Data: "text"})
		w.after("touch src/later", "create src/later")
		w.after("touch src/last", "create src/last")
		if strings.Count(w.events, "create src/own\n") != 1 {
			t.Errorf("the watcher got:\n%s", w.events)
		}
	})
}

func TestWritersWatcherOutlivesAnOverflow(t *testing.T) {
	s := writers.Start(sandboxtest.New(t, "gvisor", false), writers.Setup{Mode: writers.Review}, writersSh("mkdir src"))
	w := &writersWatching{Share: s}
	w.watch("src")
	resume := s.Overflow()
	s.Host.Must(writersSh("touch src/lost"))
	resume()
	// Either word has a watcher look again.
	s.Inside.Must(fileop.Op{Kind: fileop.Await, Data: "create src/lost|overflow.*"})
	w.after("touch src/later", "create src/later")
}
