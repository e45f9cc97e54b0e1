package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
)

const roomy = 1 << 30

// cacheRun is a live run with a cache of one folder.
type cacheRun struct {
	*Run
	t           testing.TB
	cache       *RunCache
	tree, upper string
}

func startCached(t testing.TB, s *Store, project string) *cacheRun {
	t.Helper()
	r := &cacheRun{Run: start(t, s, Info{Folder: project, Project: project}), t: t}
	var err error
	r.cache, err = r.OpenCache([]CacheFolder{{Name: "tool", Joinable: true}})
	check(t, err)
	r.tree, r.upper, err = r.cache.Layer("tool")
	check(t, err)
	r.upper += "/upper"
	return r
}

// write makes files in the layer, which have their own names as content.
func (r *cacheRun) write(names ...string) *cacheRun {
	for _, name := range names {
		check(r.t, WriteFile(filepath.Join(r.upper, name), []byte(name)))
	}
	return r
}

func (r *cacheRun) keep() *cacheRun {
	r.t.Helper()
	_, err := r.cache.Keep(roomy)
	check(r.t, err)
	check(r.t, r.Finish(nil))
	return r
}

// contents describes each entry of a tree, and adds up what they count for.
func contents(t testing.TB, tree string) (entries map[string]string, size int64) {
	entries = map[string]string{}
	check(t, filepath.WalkDir(tree, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == tree {
			return err
		}
		text, _ := os.Readlink(path)
		if entry.Type().IsRegular() {
			data, _ := os.ReadFile(path)
			text = string(data)
		}
		entries[path[len(tree)+1:]], size = entry.Type().String()[:1]+text, size+4096
		return nil
	}))
	return entries, size
}

// cached returns what a new run would see, and checks the size that is listed.
func cached(t testing.TB, s *Store, project string) map[string]string {
	t.Helper()
	r := startCached(t, s, project)
	entries, size := contents(t, r.tree)
	state, err := readCache(s.Path(cachesDir, r.cache.id))
	check(t, err)
	if got := state.Trees["tool"].Size; got != size {
		t.Fatalf("the tree counts for %d bytes, and has %d: %v", got, size, entries)
	}
	r.keep()
	return entries
}

func wantCached(t *testing.T, s *Store, project string, names ...string) {
	t.Helper()
	want := map[string]string{}
	for _, name := range names {
		want[name] = "-" + name
	}
	if got := cached(t, s, project); !maps.Equal(got, want) {
		t.Fatalf("the cache has %v, want %v", got, want)
	}
}

// buildLayer makes an entry of some kind for each byte, and changes model as an overlay would.
func buildLayer(t *testing.T, upper string, program []byte, model map[string]string) {
	forget := func(at string, itself bool) {
		maps.DeleteFunc(model, func(path, _ string) bool { return itself && path == at || strings.HasPrefix(path, at+"/") })
	}
	dir := ""
	for i, b := range program {
		at := filepath.Join(dir, string('a'+rune(b%3)))
		path, kind := filepath.Join(upper, at), b/3%7
		if exists(path) {
			dir = ""
			continue
		}
		if kind > 1 || model[at] != "d" {
			forget(at, true)
		}
		switch kind {
		case 0, 1:
			check(t, os.Mkdir(path, 0o755))
			if kind == 1 {
				check(t, unix.Setxattr(path, layer.XattrOpaque, []byte("y"), 0))
				forget(at, false)
			}
			model[at], dir = "d", at
		case 2, 3:
			model[at] = fmt.Sprint("-", i, b)
			check(t, os.WriteFile(path, []byte(model[at][1:]), fs.FileMode(b)))
		case 4:
			model[at] = "L.."
			check(t, os.Symlink("..", path))
		case 5:
			check(t, layer.MakeWhiteout(unix.AT_FDCWD, path))
		case 6:
			check(t, unix.Mkfifo(path, 0o600))
		}
	}
}

func FuzzCacheMergesAndTakesBackAnyLayer(f *testing.F) {
	f.Add([]byte{0, 1, 6, 7, 14}, []byte{0, 4, 8, 15, 19}, []byte{12, 1, 18}, false)
	f.Add([]byte{12, 7, 2, 6}, []byte{0, 6, 7}, []byte{15, 16, 5, 7}, true)
	f.Fuzz(func(t *testing.T, first, second, third []byte, beside bool) {
		s, project := open(t), t.TempDir()
		model := map[string]string{}
		var runs []*cacheRun
		var before []map[string]string
		for _, program := range [][]byte{first, second, third} {
			r, had := startCached(t, s, project), maps.Clone(model)
			if beside {
				live := startCached(t, s, project)
				defer func() {
					if sees, _ := contents(t, live.tree); !maps.Equal(sees, had) {
						t.Errorf("a live run sees %v, and began with %v", sees, had)
					}
				}()
			}
			buildLayer(t, r.upper, program[:min(len(program), 64)], model)
			runs, before = append(runs, r.keep()), append(before, had)
			if got := cached(t, s, project); !maps.Equal(got, model) {
				t.Fatalf("the cache has %v, want %v", got, model)
			}
		}
		for _, i := range []int{2, 0} {
			if !runs[i].HasCached() {
				continue
			}
			check(t, runs[i].DropCached())
			if got := cached(t, s, project); !maps.Equal(got, before[i]) {
				t.Fatalf("without run %d the cache has %v, want %v", i, got, before[i])
			}
		}
	})
}

func TestCacheLeavesOutWhatIsTooDeepOrSetsAnID(t *testing.T) {
	s, project := open(t), t.TempDir()
	r := startCached(t, s, project).write(strings.Repeat("d/", 2*layer.MaxDepth)+"deep", "program")
	check(t, os.Chmod(r.upper+"/program", 0o755|fs.ModeSetuid))
	r.keep()
	if n := len(cached(t, s, project)); n != layer.MaxDepth+1 {
		t.Errorf("the cache has %d entries", n)
	}
	if info, err := os.Stat(startCached(t, s, project).tree + "/program"); err != nil || info.Mode() != 0o755 {
		t.Errorf("the program is %v, %v", info, err)
	}
}

func TestCacheKeepsOneCopyOfAFileThatWasOnlyStamped(t *testing.T) {
	s, project := open(t), t.TempDir()
	startCached(t, s, project).write("stamped", "edited").keep()
	r, stamp := startCached(t, s, project).write("stamped"), time.Unix(1e9, 0)
	check(t, errors.Join(os.Chtimes(r.upper+"/stamped", stamp, stamp), os.WriteFile(r.upper+"/edited", []byte("EDITED"), 0o600)))
	r.keep()
	caches, err := s.Caches()
	check(t, err)
	if info, err := os.Stat(r.tree + "/stamped"); err != nil || !info.ModTime().Equal(stamp) || caches[0].Size != 3*4096 {
		t.Errorf("the file is %v (%v) in %v", info, err, caches)
	}
	if got := cached(t, s, project)["edited"]; got != "-EDITED" {
		t.Errorf("a file of the same size has %q", got)
	}
}

func TestCacheTakesALayersOwnGitState(t *testing.T) {
	s, project := open(t), t.TempDir()
	startCached(t, s, project).write("db/refs/old", "db/ORIG_HEAD", "db/objects/old").keep()
	r := startCached(t, s, project).write("db/refs/new", "db/objects/new")
	check(t, unix.Setxattr(r.upper+"/db", layer.XattrOwnsGit, []byte("y"), 0))
	r.keep()
	got := cached(t, s, project)
	if got["db/refs/old"]+got["db/ORIG_HEAD"] != "" || got["db/refs/new"] == "" || got["db/objects/old"] == "" {
		t.Errorf("the cache has %v", got)
	}
}

func TestCacheGetsNoPartOfWhatAnotherRunDeleted(t *testing.T) {
	s, project := open(t), t.TempDir()
	startCached(t, s, project).write("module/a", "module/b").keep()
	slow, quick := startCached(t, s, project).write("module/a", "new"), startCached(t, s, project)
	check(t, layer.MakeWhiteout(unix.AT_FDCWD, quick.upper+"/module"))
	quick.keep()
	slow.keep()
	wantCached(t, s, project, "new")
}

func TestCacheTakesRunsThatEndAtOnce(t *testing.T) {
	s, project := open(t), t.TempDir()
	var names []string
	var ending sync.WaitGroup
	for i := range 8 {
		names = append(names, fmt.Sprint(i))
		r := startCached(t, s, project).write(names[i])
		ending.Go(func() {
			if _, err := r.cache.Keep(roomy); err != nil {
				t.Error(err)
			}
		})
	}
	ending.Wait()
	wantCached(t, s, project, names...)
	if trees, _ := filepath.Glob(s.Path(cachesDir, "*/trees/*")); len(trees) != 1 {
		t.Errorf("left the trees %q", trees)
	}
}

func TestCacheIsEmptiedForAMergeTooOldToTakeBack(t *testing.T) {
	s, project := open(t), t.TempDir()
	startCached(t, s, project).write("before").keep()
	old := startCached(t, s, project).write("old").keep()
	for range maxMerges {
		startCached(t, s, project).write("later").keep()
	}
	wantCached(t, s, project, "before", "old", "later")
	check(t, old.DropCached())
	wantCached(t, s, project)
}

func TestCacheThatCannotBeTrustedStartsAgain(t *testing.T) {
	for name, damage := range map[string]func(string) string{
		"a merge was cut short": func(state string) string { return strings.Replace(state, "{", `{"changing":true,`, 1) },
		"a power cut":           func(string) string { return "" },
	} {
		t.Run(name, func(t *testing.T) {
			s, project := open(t), t.TempDir()
			r := startCached(t, s, project).write("old").keep()
			file := s.Path(cachesDir, r.cache.id, cacheFile)
			state, err := os.ReadFile(file)
			check(t, err)
			check(t, WriteFile(file, []byte(damage(string(state)))))
			startCached(t, s, project).write("new").keep()
			check(t, r.DropCached()) // it is of the cache that was
			wantCached(t, s, project, "new")

			check(t, WriteFile(file, []byte(`{"v": 2}`)))
			_, err = start(t, s, Info{Project: project}).OpenCache(nil)
			wantError(t, err, "upgrade glassroom")
		})
	}
}

func TestCacheExpiresUnlessItIsInUse(t *testing.T) {
	s := open(t)
	idle, busy, recent := t.TempDir(), t.TempDir(), t.TempDir()
	for _, project := range []string{idle, busy, recent} {
		r := startCached(t, s, project).write("f").keep()
		if project == busy {
			startCached(t, s, project)
		}
		if project != recent {
			check(t, os.Chtimes(s.Path(cachesDir, r.cache.id, cacheFile), time.Time{}, time.Now().Add(-CacheLife-time.Hour)))
		}
	}
	check(t, s.ExpireCaches())
	check(t, s.EmptyCacheTrash(context.Background()))
	wantCached(t, s, idle)
	wantCached(t, s, busy, "f")
	wantCached(t, s, recent, "f")
}
