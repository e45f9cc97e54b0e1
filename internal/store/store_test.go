package store

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got error %v, want one with %q", err, text)
	}
}

func open(t testing.TB) *Store {
	s, err := Open(filepath.Join(t.TempDir(), "state"))
	check(t, err)
	return s
}

func start(t testing.TB, s *Store, info Info) *Run {
	t.Helper()
	r, err := s.Create(info, []byte("{}"))
	check(t, err)
	t.Cleanup(r.release)
	return r
}

func finished(t testing.TB, s *Store, info Info, files ...string) *Run {
	t.Helper()
	r := start(t, s, info)
	for _, file := range files {
		check(t, WriteFile(r.Path(file), nil))
	}
	check(t, r.Finish(nil))
	return r
}

func TestOpenMakesTheFolderPrivate(t *testing.T) {
	dir := t.TempDir()
	check(t, os.Chmod(dir, 0o755))
	_, err := Open(dir)
	check(t, err)
	if info, _ := os.Stat(dir); info.Mode().Perm() != 0o700 {
		t.Errorf("mode %v", info.Mode())
	}
	check(t, os.Chmod(dir, 0o777|os.ModeSticky))
	_, err = Open(dir)
	wantError(t, err, "shared between users")
}

func TestResolve(t *testing.T) {
	s, project := open(t), t.TempDir()
	sub, nested := filepath.Join(project, "sub"), filepath.Join(project, "nested")
	check(t, os.MkdirAll(filepath.Join(nested, ".git"), 0o700))
	first := finished(t, s, Info{Name: "first", Folder: project, Project: project})
	second := finished(t, s, Info{Folder: sub, Project: project})
	away := finished(t, s, Info{Folder: "/started/here", Project: "/works/there"})
	bare := finished(t, s, Info{Folder: "/no/workspace"})
	for _, c := range []struct {
		ref, cwd string
		want     *Run
	}{
		{first.ID, "", first}, {first.ID[:5], "", first}, {"first", "", first},
		{"", project, second}, {"", filepath.Join(project, "a/b"), second}, {"", nested, nil},
		{"", "/started/here", away}, {"", "/works/there/deep", away},
		{"", "/no/workspace", bare}, {"", "/no/workspace/deep", nil},
		{"../runs/" + first.ID, "", nil}, {".", "", nil}, {"unknown", "", nil},
	} {
		got, err := s.Resolve(c.ref, c.cwd)
		if c.want == nil && !errors.Is(err, ErrNotFound) || c.want != nil && (err != nil || got.ID != c.want.ID) {
			t.Errorf("Resolve(%q, %q) = %v, %v", c.ref, c.cwd, got, err)
		}
	}
	check(t, second.Remove())
	if got, err := s.Resolve("", project); err != nil || got.ID != first.ID {
		t.Errorf("after removing the newest: %v, %v", got, err)
	}
	for _, id := range []string{"zzzzz1", "zzzzz2"} {
		check(t, os.Mkdir(s.Path("runs", id), 0o700))
	}
	_, err := s.Resolve("zzzz", "")
	wantError(t, err, "give more of the id")
}

func TestOneRunWinsAName(t *testing.T) {
	s := open(t)
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			if r, err := s.Create(Info{Name: "job", Folder: "/p"}, nil); err == nil {
				_ = r.Finish(nil)
			} else if !strings.Contains(err.Error(), "glassroom rm job") {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	runs, err := s.List()
	if err != nil || len(runs) != 1 {
		t.Fatalf("%d runs, %v", len(runs), err)
	}
	_, err = s.Create(Info{Name: runs[0].ID}, nil)
	wantError(t, err, "belongs to run")
	check(t, runs[0].Remove())
	start(t, s, Info{Name: "job"})
	for _, bad := range []string{"../x", "a/b", "-f", ".", "a b", "a\x1bb", strings.Repeat("a", 101)} {
		_, err = s.Create(Info{Name: bad}, nil)
		wantError(t, err, "cannot name a run")
		_, err = s.Home(bad)
		wantError(t, err, "cannot name a home")
	}
}

func TestCrashIsSeenAndRecoveredOnce(t *testing.T) {
	s := open(t)
	live, dead := start(t, s, Info{Project: "/p"}), start(t, s, Info{Project: "/p"})
	check(t, WriteFile(dead.Path("layer/upper/work"), nil))
	wantError(t, (&Run{ID: dead.ID, store: s}).Remove(), "still running")
	dead.release() // all that the end of its process does
	seen, err := s.Get(dead.ID)
	if err != nil || seen.Info().State != Crashed {
		t.Fatalf("%+v, %v", seen, err)
	}
	wantError(t, s.Recover(func(*Run) error { return errors.New("not yet") }), "not yet")
	var cleaned []string
	for range 2 {
		check(t, s.Recover(func(r *Run) error { cleaned = append(cleaned, r.ID); return nil }))
	}
	unapplied, _ := s.LatestUnapplied("/p", 100)
	running, _ := s.Live()
	if want := []string{dead.ID}; !slices.Equal(cleaned, want) || !slices.Equal(unapplied, want) || len(running) != 1 || running[0].ID != live.ID {
		t.Errorf("cleaned %v, unapplied %v, live %v", cleaned, unapplied, running)
	}
	if check(t, seen.Reload()); seen.Info().State != Crashed || seen.Info().Ended.IsZero() {
		t.Errorf("%+v", seen.Info())
	}
}

func TestUpdatesDoNotOverwriteEachOther(t *testing.T) {
	s := open(t)
	r := start(t, s, Info{})
	var wg sync.WaitGroup
	for range 20 {
		wg.Go(func() {
			other, err := s.Get(r.ID)
			if err == nil {
				err = other.Update(func(info *Info) { info.Alerts++ })
			}
			if err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	if check(t, r.Finish(nil)); r.Info().Alerts != 20 || r.Info().State != Exited {
		t.Errorf("%+v", r.Info())
	}
}

func TestThrowAwayHomes(t *testing.T) {
	s, p := open(t), Info{Project: "/p"}
	idle, held := finished(t, s, p, "home/f"), finished(t, s, p, "home/f")
	changed := finished(t, s, p, "home/f", "layer/1/upper/f")
	evidence := finished(t, s, Info{Project: "/p", Evidence: true}, "home/f")
	elsewhere := finished(t, s, Info{Project: "/q"}, "home/f")
	release, err := held.Lock()
	check(t, err)
	defer release()
	if err := held.Remove(); !errors.Is(err, ErrBusy) {
		t.Errorf("removing a held run: %v", err)
	}
	check(t, start(t, s, p).DropOldHomes())
	for r, want := range map[*Run]bool{idle: false, held: true, changed: true, evidence: true, elsewhere: true} {
		if exists(r.HomeDir()) != want {
			t.Errorf("home of %+v: want kept=%v", r.Info(), want)
		}
	}
	check(t, changed.Update(func(info *Info) { info.Changes.State = Applied }))
	if ids, _ := s.LatestUnapplied("/p", 100); !exists(changed.HomeDir()) || len(ids) > 0 {
		t.Errorf("after apply: unapplied %v, or the home is gone", ids)
	}
	if check(t, start(t, s, p).DropOldHomes()); exists(changed.HomeDir()) {
		t.Error("the home of an applied run outlived the next run")
	}
}

func TestNamedHomeInUseStays(t *testing.T) {
	s := open(t)
	dir, err := s.Home("agent")
	check(t, err)
	r := start(t, s, Info{Home: "agent"})
	wantError(t, s.RemoveHome("agent"), "is using")
	check(t, r.Finish(nil))
	if check(t, s.RemoveHome("agent")); exists(dir) {
		t.Error("the home stayed")
	}
}

func TestUnreadableRuns(t *testing.T) {
	s := open(t)
	newer, damaged := finished(t, s, Info{Project: "/p"}), finished(t, s, Info{Project: "/p"})
	check(t, WriteFile(newer.Path(infoFile), []byte(`{"v":3,"id":7}`)))
	check(t, WriteFile(damaged.Path(infoFile), nil))
	// Neither a start nor the newest run depends on the others.
	good := finished(t, s, Info{Project: "/p"})
	check(t, errors.Join(s.Recover(nil), good.DropOldHomes()))
	_, err := s.Resolve("", "/p")
	check(t, err)
	runs, err := s.List()
	wantError(t, err, "upgrade glassroom")
	wantError(t, err, "rm --force "+damaged.ID)
	if len(runs) != 1 {
		t.Errorf("listed %d runs", len(runs))
	}
	found, err := s.Locate(damaged.ID)
	check(t, err)
	if check(t, found.Remove()); exists(damaged.Dir()) {
		t.Error("the damaged run stayed")
	}
}

func TestSweep(t *testing.T) {
	s := open(t)
	kept := finished(t, s, Info{Project: "/kept"})
	check(t, finished(t, s, Info{Project: "/kept"}).Remove())
	check(t, finished(t, s, Info{Project: "/gone"}, "home/f").Remove())
	check(t, WriteFile(s.Path("trash", "x", "f"), nil))
	old := time.Now().Add(-time.Hour)
	for _, file := range []string{"aaaaaa/lock", "bbbbbb/layer/upper/f"} {
		check(t, WriteFile(s.Path("runs", file), nil))
		check(t, os.Chtimes(s.Path("runs", file[:idLength]), old, old))
	}
	check(t, s.Sweep())
	index, _ := os.ReadFile(filepath.Join(s.folderIndex("/kept"), "runs"))
	if string(index) != kept.ID+"\n" || exists(s.folderIndex("/gone")) || hasEntries(s.Path("trash")) ||
		exists(s.Path("runs", "aaaaaa")) || !exists(s.Path("runs", "bbbbbb")) {
		t.Errorf("index %q, or the wrong things were swept", index)
	}
}

func TestSocketInADeepFolder(t *testing.T) {
	s, err := Open(filepath.Join(t.TempDir(), strings.Repeat("d", 200)))
	check(t, err)
	r := start(t, s, Info{})
	listener, err := r.Listen("control")
	check(t, err)
	conn, err := r.Dial(context.Background(), "control")
	check(t, err)
	conn.Close()
	listener.Close()
	_, err = r.Dial(context.Background(), "control")
	wantError(t, err, "refused")
}
