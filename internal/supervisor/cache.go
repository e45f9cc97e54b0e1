package supervisor

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/base/environ"
	"github.com/glassroom-sandbox/glassroom/internal/base/errclass"
	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
	"github.com/glassroom-sandbox/glassroom/policy"
)

type cachePart struct {
	kept *store.RunCache // nil unless the policy keeps the cache
}

// toolCache is a folder in which a tool keeps only what it can fetch or build again.
// Its settings, logins and installed programs are elsewhere.
type toolCache struct {
	name string
	// places has the folder by each variable that can move it, the one that counts most first, and then its usual place.
	places []string
	// only, if set, is the one entry of the folder that is a cache.
	only string
	// indexed says that the tool has a database of the folder, so the files of two runs cannot be put together.
	indexed bool
}

var toolCaches = []toolCache{
	{name: "go-build", places: []string{"$GOCACHE", "$XDG_CACHE_HOME/go-build", "~/.cache/go-build"}},
	// The folder above the modules has the checksum database too, and `go clean -modcache` could not remove a mount.
	{name: "go-modules", places: []string{"$GOMODCACHE", "$GOPATH/pkg", "~/go/pkg"}},
	// Nor could `npm cache clean`. The rest of its folder is logs, and programs that npx has installed.
	{name: "npm", places: []string{"$npm_config_cache", "$NPM_CONFIG_CACHE", "~/.npm"}, only: "_cacache"},
	{name: "pnpm-store", places: []string{"$PNPM_CONFIG_STORE_DIR", "~/.local/share/pnpm/store"}, indexed: true},
	{name: "pnpm", places: []string{"$XDG_CACHE_HOME/pnpm", "~/.cache/pnpm"}},
	{name: "pip", places: []string{"$PIP_CACHE_DIR", "$XDG_CACHE_HOME/pip", "~/.cache/pip"}},
	{name: "uv", places: []string{"$UV_CACHE_DIR", "$XDG_CACHE_HOME/uv", "~/.cache/uv"}},
	{name: "cargo-registry", places: []string{"$CARGO_HOME/registry", "~/.cargo/registry"}},
	{name: "cargo-git", places: []string{"$CARGO_HOME/git", "~/.cargo/git"}, indexed: true},
	{name: "maven", places: []string{"~/.m2/repository"}},
	{name: "maven-wrapper", places: []string{"~/.m2/wrapper"}},
	{name: "gradle", places: []string{"$GRADLE_USER_HOME/caches", "~/.gradle/caches"}, indexed: true},
	{name: "gradle-wrapper", places: []string{"$GRADLE_USER_HOME/wrapper", "~/.gradle/wrapper"}},
}

// cachePlace returns where in the sandbox a tool will look for its cache.
func (s *Sandbox) cachePlace(tool toolCache) string {
	var place string
	for _, place = range tool.places {
		variable, below, _ := strings.Cut(place, "/")
		if name, isVariable := strings.CutPrefix(variable, "$"); isVariable {
			value := cmp.Or(s.policy.Env[name], environ.Get(s.spec.Root.Env, name))
			if value, _, _ = strings.Cut(value, ":"); value != "" { // GOPATH is a list
				place = path.Join(value, below)
				break
			}
		}
	}
	if inHome, ok := strings.CutPrefix(place, "~/"); ok {
		return path.Join(s.spec.Root.Home, inHome)
	}
	return place
}

const (
	// usualCacheBound is for a policy with no limit on disk.
	usualCacheBound = 10 * policy.GiB
	// trashTime is how long the end of a run spends on deleting what has been dropped from caches.
	trashTime = 100 * time.Millisecond
)

// openCache comes before the record, so that it closes after it. Only then is it known whether the run was contained.
func (s *Sandbox) openCache() (err error) {
	if !s.policy.Cache {
		s.onClose(func() error { s.suggestCache(); return nil })
		return nil
	}
	if s.project() == "" {
		return s.policy.Fault("cache", "a cache belongs to a project, and workspace.path names none")
	}
	var folders []store.CacheFolder
	for _, tool := range toolCaches {
		folders = append(folders, store.CacheFolder{Name: tool.name, Only: tool.only, Joinable: !tool.indexed})
	}
	if s.cache.kept, err = s.run.OpenCache(folders); err != nil {
		return fmt.Errorf("cache: %w", err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	tidied := make(chan error, 1)
	go func() { tidied <- cmp.Or(s.store.ExpireCaches(), s.store.EmptyCacheTrash(ctx)) }()
	s.onClose(func() error {
		defer cancel()
		s.warn(s.closeCache())
		defer time.AfterFunc(trashTime, cancel).Stop()
		s.warn(cmp.Or(<-tidied, s.store.EmptyCacheTrash(ctx)))
		return nil
	})
	return nil
}

// closeCache keeps nothing of a run that had to be ended. Its files may be half written, or be why it was.
func (s *Sandbox) closeCache() error {
	if s.result.Reason != "" || s.ending().err != nil || s.run.Info().Evidence {
		return s.cache.kept.Drop()
	}
	bound := cmp.Or(s.policy.Limits.Disk, usualCacheBound)
	kept, err := s.cache.kept.Keep(int64(bound))
	if err != nil {
		return fmt.Errorf("this run's additions to the cache are not kept: %w", err)
	}
	if kept.Tainted {
		s.notice("this run's additions to the cache are not kept, since some of the cache that it began with has been dropped")
	}
	if len(kept.Emptied) > 0 {
		s.notice(fmt.Sprintf("the project's cache passed %v, so that of %s was emptied; limits.disk sets the bound",
			bound, strings.Join(kept.Emptied, ", ")))
	}
	return nil
}

// shareCache shows each tool's cache where the tool looks for it. It comes after all other shares.
func (s *Sandbox) shareCache() error {
	if s.cache.kept == nil {
		return nil
	}
	home := s.spec.Shares[s.shareAt(s.spec.Root.Home)]
	if !home.Private {
		return errclass.Unsupported("cache: %s is shared from the host, so the tools would use the host's caches; pass --cache=false",
			home.Target)
	}
	for _, tool := range toolCaches {
		place := s.cachePlace(tool)
		if why := s.unfitForCache(place); why != "" {
			s.notice(plain.Line(fmt.Sprintf("the cache of %s is not kept, since %s %s", tool.name, place, why)))
			continue
		}
		if err := checkMountPoint(home.Source, place[len(home.Target)+1:]); err != nil {
			return err
		}
		tree, layer, err := s.cache.kept.Layer(tool.name)
		if err != nil {
			return fmt.Errorf("cache: %w", err)
		}
		for _, target := range s.mountTargets() {
			if below, ok := strings.CutPrefix(target, place+"/"); ok && linkOnTheWay(tree, below) != "" {
				return errclass.Denied("the cache has a symbolic link where %s is to be shown; `glassroom rm --cache .` empties it", target)
			}
		}
		s.spec.Shares = append(s.spec.Shares, wall.Share{Source: tree, Target: place, Mode: wall.CopyOnWrite, Layer: layer, Private: true})
	}
	return nil
}

// unfitForCache says why a cache cannot be shown at a place, if so.
func (s *Sandbox) unfitForCache(place string) string {
	home := s.spec.Root.Home
	if !strings.HasPrefix(place, home+"/") {
		return "is not a folder in the home"
	}
	isAround := func(target string) bool { return len(target) > len(home) && subpath.Within(place, target) }
	if i := slices.IndexFunc(s.mountTargets(), isAround); i >= 0 {
		return "is taken by " + s.mountTargets()[i]
	}
	return ""
}

// largeCache is the size from which a cache that is thrown away is worth a word. Go's of a first build has more.
const largeCache = 20 << 20

// suggestCache names the flag to a run that has left a large cache in its throw-away home, if it could have had it.
func (s *Sandbox) suggestCache() {
	if s.config.Notice == nil || s.config.Main == nil || s.config.Daemon || s.policy.Home != "" || s.project() == "" || s.result.Reason != "" {
		return
	}
	home, err := os.OpenRoot(s.run.HomeDir())
	if err != nil {
		return
	}
	defer home.Close()
	var size int64
	for _, tool := range toolCaches {
		if inHome, ok := strings.CutPrefix(s.cachePlace(tool), s.spec.Root.Home+"/"); ok {
			size += sizeUpTo(home, path.Join(inHome, tool.only), largeCache-size)
		}
	}
	if size < largeCache {
		return
	}
	with := s.policy.Clone()
	if with.Cache = true; with.Validate() == nil {
		s.notice(fmt.Sprintf("this run's build and package caches, over %d MiB, are thrown away; --cache keeps them for the project's next run",
			largeCache>>20))
	}
}

// sizeUpTo adds up the files in a folder, and stops once it has enough. Each name counts, so that many cannot keep it busy.
func sizeUpTo(root *os.Root, dir string, enough int64) (size int64) {
	if info, err := root.Lstat(dir); err != nil || !info.IsDir() { // to open a pipe would be to wait for ever
		return 0
	}
	_ = fs.WalkDir(root.FS(), dir, func(_ string, entry fs.DirEntry, err error) error {
		if size >= enough {
			return fs.SkipAll
		}
		if err == nil {
			if info, err := entry.Info(); err == nil {
				size += min(max(info.Size(), 4096), enough)
			}
		}
		return nil
	})
	return size
}
