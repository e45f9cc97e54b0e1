package store

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"
)

// repository makes a folder whose git mark is the given number of nanoseconds.
func repository(t *testing.T, path string, mark int64) Info {
	t.Helper()
	description := filepath.Join(path, ".git", "description")
	check(t, WriteFile(description, nil))
	check(t, os.Chtimes(description, time.Time{}, time.Unix(1e9, mark)))
	return Info{Folder: path + "/sub", Project: path}
}

func wantAt(t *testing.T, r *Run, project string) {
	t.Helper()
	if check(t, r.Reload()); r.Info().Project != project || r.Info().Folder != project+"/sub" {
		t.Fatalf("the run is in %q of %q, want %q", r.Info().Folder, r.Info().Project, project)
	}
}

func TestMatch(t *testing.T) {
	for _, c := range []struct {
		was, now Identity
		want     Match
	}{
		{Identity{1, 2, 3}, Identity{1, 2, 4}, Same},
		{Identity{1, 2, 3}, Identity{5, 6, 3}, Similar},
		{Identity{1, 2, 3}, Identity{1, 6, 4}, Different},
		{Identity{1, 2, 0}, Identity{1, 6, 0}, Different},
		{Identity{1, 0, 3}, Identity{1, 0, 3}, Same},
		{Identity{1, 0, 3}, Identity{1, 0, 4}, Different},
		{Identity{1, 0, 0}, Identity{1, 0, 0}, Unknown},
		{Identity{1, 0, 0}, Identity{5, 0, 0}, Different},
		{Identity{}, Identity{1, 2, 3}, Unknown},
	} {
		if got := c.was.match(c.now); got != c.want {
			t.Errorf("%v against %v is %d, want %d", c.was, c.now, got, c.want)
		}
	}
	if keys := (Identity{Inode: 1}).keys(); keys != nil {
		t.Errorf("an inode alone is indexed as %q", keys)
	}
}

func TestRunsFollowAMove(t *testing.T) {
	s, dir := open(t), t.TempDir()
	from, to := dir+"/a\xff", dir+"/b\xfe"
	info := repository(t, from, 1)
	done := finished(t, s, info, "layer/upper/f")
	other := finished(t, s, repository(t, to, 2))
	live := start(t, s, info)
	check(t, os.RemoveAll(to))
	check(t, os.Rename(from, to))
	_, err := done.CheckProject()
	wantError(t, err, "in its new place")

	check(t, s.FollowProject(to+"/sub"))
	wantAt(t, done, to)
	wantAt(t, live, from)
	related, err := s.Related(to, done)
	if check(t, err); len(related) != 3 || related[0].ID != live.ID {
		t.Errorf("related: %v", related)
	}
	check(t, live.Finish(nil))
	check(t, s.FollowProject(to))
	wantAt(t, live, to)
	here, _ := s.indexed(to)
	there, _ := s.indexed(from)
	waiting, _ := s.LatestUnapplied(to, 100)
	stale, _ := s.LatestUnapplied(from, 100)
	if !slices.Equal(here, []string{done.ID, other.ID, live.ID}) || !slices.Equal(waiting, []string{done.ID}) || len(there)+len(stale) > 0 {
		t.Errorf("indexed %v and %v, unapplied %v and %v", here, there, waiting, stale)
	}
	_, err = other.CheckProject()
	wantError(t, err, "is not the one")

	for _, r := range related {
		check(t, r.Remove())
	}
	if check(t, s.Sweep()); hasEntries(s.Path("projects")) {
		t.Error("the index of projects stayed")
	}
}

func TestACopyHasTheRunsOnlyWhileTheOriginalIsLost(t *testing.T) {
	s, dir := open(t), t.TempDir()
	r := finished(t, s, repository(t, dir+"/original", 1))
	if r.Info().Identity.Born == 0 {
		t.Skip("the temporary folder has no birth times")
	}
	repository(t, dir+"/copy", 1)
	check(t, s.FollowProject(dir+"/copy"))
	wantAt(t, r, dir+"/original")
	wantError(t, r.Adopt(dir+"/copy"), "is still at")

	check(t, os.Rename(dir+"/original", dir+"/moved"))
	for _, step := range []struct{ cwd, want string }{{"/copy", "/copy"}, {"/moved", "/moved"}, {"/copy", "/moved"}} {
		check(t, s.FollowProject(dir+step.cwd))
		wantAt(t, r, dir+step.want)
	}
}

func TestRelatedLeavesOutOldRuns(t *testing.T) {
	s := open(t)
	var newest *Run
	for range 3 * mostRelated {
		newest = finished(t, s, Info{Project: "/p"}, "layer/upper/f")
	}
	start(t, s, Info{Project: "/q"})
	if related, err := s.Related("/p", newest); err != nil || len(related) != mostRelated || related[0].ID != newest.ID {
		t.Errorf("%d runs, %v", len(related), err)
	}
}
