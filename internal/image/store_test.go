package image

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/klauspost/compress/zstd"

	"github.com/glassroom-sandbox/glassroom/internal/image/source"
	"github.com/glassroom-sandbox/glassroom/internal/image/unpack"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	it "github.com/glassroom-sandbox/glassroom/internal/testkit/imagetest"
)

type fixture struct {
	*testing.T
	*Store
	opts Options
}

func newFixture(t *testing.T) fixture {
	t.Parallel()
	return fixture{T: t}.another()
}

// another returns an empty store for the same test.
func (f fixture) another() fixture {
	t := f.T
	state, err := store.Open(t.TempDir())
	it.Check(t, err)
	return fixture{t, NewStore(state), Options{Caller: Caller{State: state.Dir(), Home: t.TempDir(), User: "ada"}}}
}

// registry serves images on loopback. Before, if given, sees each request first
// and says whether it answered.
func (f fixture) registry(before func(http.ResponseWriter, *http.Request) bool) string {
	images := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if before == nil || !before(w, r) {
			images.ServeHTTP(w, r)
		}
	}))
	f.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func (f fixture) image(content string) v1.Image {
	return it.Image(f, v1.Config{Env: []string{"A=b"}, WorkingDir: "/app"},
		it.Tar(f, it.File("gone", "x")), it.Tar(f, it.File(".wh.gone", ""), it.File("f", content)))
}

// open uses a stored image, and never pulls.
func (f fixture) open(name string) *Root {
	f.Helper()
	img, err := f.lockImage(f.Context(), name)
	it.Check(f, err)
	defer img.release()
	root, err := Open(f.Context(), name, f.opts)
	it.Check(f, err)
	f.Cleanup(func() { root.Close() })
	return root
}

func (f fixture) expect(name, listing string) {
	f.Helper()
	root := f.open(name)
	defer root.Close()
	if got := strings.Join(it.Listing(f, root.Plan.Base), " "); got != listing {
		f.Errorf("%s holds %q, want %q", name, got, listing)
	}
}

func (f fixture) expectEmpty() {
	f.Helper()
	for _, dir := range []string{"sha256", "work"} {
		if entries, _ := os.ReadDir(f.path(dir)); len(entries) > 0 {
			f.Errorf("%s holds %v", dir, entries)
		}
	}
}

func (f fixture) refused(err error, words string) {
	f.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		f.Errorf("got %v, want an error with %q", err, words)
	}
}

func (f fixture) importPath(path, name, selected string) (Info, error) {
	return f.Import(f.Context(), path, ImportOptions{Name: name, Select: selected})
}

func (f fixture) importBytes(name string, archive []byte) (Info, error) {
	file := filepath.Join(f.TempDir(), "archive")
	it.Check(f, os.WriteFile(file, archive, 0o600))
	return f.importPath(file, name, "")
}

func (f fixture) add(name string, entries ...it.Entry) Info {
	f.Helper()
	info, err := f.importBytes(name, it.Tar(f, entries...))
	it.Check(f, err)
	return info
}

func isBlobRead(r *http.Request) bool {
	return r.Method == http.MethodGet && strings.Contains(r.URL.Path, "/blobs/sha256:")
}

func TestOpenPullsOnceHoweverManyAsk(t *testing.T) {
	f := newFixture(t)
	img := f.image("1")
	layers, _ := img.Layers()
	top, _ := layers[1].Digest()
	var downloads, requests atomic.Int32
	ref := f.registry(func(_ http.ResponseWriter, r *http.Request) bool {
		if requests.Add(1); isBlobRead(r) && strings.HasSuffix(r.URL.Path, top.Hex) {
			downloads.Add(1)
		}
		return false
	}) + "/app:1"
	digest := it.Push(t, ref, img)
	var group sync.WaitGroup
	for range 6 {
		group.Go(func() {
			root, err := Open(t.Context(), ref, f.opts)
			if err != nil || root.Digest != digest || root.Plan.Dir != "/app" || !slices.Contains(root.Plan.Env, "A=b") {
				t.Errorf("got %+v, %v", root, err)
				return
			}
			root.Close()
		})
	}
	group.Wait()
	requests.Store(0)
	f.expect(ref, "f=1")
	if downloads.Load() != 1 || requests.Load() != 0 {
		t.Errorf("%d downloads, and %d requests for a stored image", downloads.Load(), requests.Load())
	}
}

func TestPullFollowsAMovedTagAndKeepsARunningImage(t *testing.T) {
	f := newFixture(t)
	repo := f.registry(nil) + "/app"
	old := it.Push(t, repo, f.image("1"))
	var done, total int64
	f.opts.Progress = func(d, t int64) { done, total = d, t }
	_, err := f.Pull(t.Context(), repo+":latest", f.opts)
	it.Check(t, err)
	if done == 0 || done != total {
		t.Errorf("progress ended at %d of %d", done, total)
	}
	running := f.open(repo)
	it.Push(t, repo, f.image("2"))
	_, err = f.Pull(t.Context(), repo, f.opts)
	it.Check(t, err)
	f.expect(repo, "f=2")
	if err := f.Remove(t.Context(), old); !errors.Is(err, ErrInUse) {
		t.Errorf("removing an image in use: %v", err)
	}
	f.expect(old, "f=1")
	running.Close()
	it.Check(t, f.Remove(t.Context(), old[len(digestPrefix):][:ShortDigest]))
	it.Check(t, f.Remove(t.Context(), repo))
	f.expectEmpty()
	_, err = f.Pull(t.Context(), repo+"@"+old, f.opts)
	it.Check(t, err)
	f.expect(repo+"@"+old, "f=1")
}

func TestPullPicksThisMachine(t *testing.T) {
	f := newFixture(t)
	host := f.registry(nil)
	build := func(arch, variant string) mutate.IndexAddendum {
		return mutate.IndexAddendum{Add: f.image(arch + variant), Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: arch, Variant: variant}}}
	}
	pull := func(repo string, builds ...mutate.IndexAddendum) error {
		ref, _ := name.ParseReference(host + repo)
		it.Check(t, remote.WriteIndex(ref, mutate.AppendManifests(empty.Index, builds...)))
		_, err := f.Pull(t.Context(), host+repo, f.opts)
		return err
	}
	f.refused(pull("/other", build("s390x", "")), "no build for linux/")
	it.Check(t, pull("/both", build("s390x", ""), build(runtime.GOARCH, "v9"), build(runtime.GOARCH, "")))
	f.expect(host+"/both", "f="+runtime.GOARCH)
	_, err := f.Pull(t.Context(), host+"/missing", f.opts)
	f.refused(err, "has no such image")
}

func TestPullRefusesASwappedLayer(t *testing.T) {
	f := newFixture(t)
	img := f.image("1")
	ours, _ := img.Layers()
	theirs, _ := f.image("2").Layers()
	digest, _ := ours[1].Digest()
	ref := f.registry(func(w http.ResponseWriter, r *http.Request) bool {
		if !isBlobRead(r) || !strings.HasSuffix(r.URL.Path, digest.Hex) {
			return false
		}
		blob, _ := theirs[1].Compressed()
		_, _ = io.Copy(w, blob)
		return true
	}) + "/app"
	it.Push(t, ref, img)
	_, err := f.Pull(t.Context(), ref, f.opts)
	f.refused(err, digest.String())
	f.expectEmpty()
}

func TestCancelledPullAddsNoImage(t *testing.T) {
	f := newFixture(t)
	ref := f.registry(nil) + "/app"
	it.Push(t, ref, f.image("1"))
	ctx, cancel := context.WithCancel(t.Context())
	f.opts.Progress = func(int64, int64) { cancel() }
	if _, err := f.Pull(ctx, ref, f.opts); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	f.expectEmpty()
}

func TestPullUsesDockerCredentials(t *testing.T) {
	f := newFixture(t)
	host := f.registry(func(w http.ResponseWriter, r *http.Request) bool {
		if user, password, _ := r.BasicAuth(); user == "ada" && password == "pw" {
			return false
		}
		w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
		w.WriteHeader(http.StatusUnauthorized)
		return true
	})
	it.Push(t, host+"/app", f.image("1"), remote.WithAuth(&authn.Basic{Username: "ada", Password: "pw"}))
	_, err := f.Pull(t.Context(), host+"/app", f.opts)
	f.refused(err, "docker login "+host)
	config := fmt.Sprintf(`{"auths":{%q:{"auth":%q}}}`, host, base64.StdEncoding.EncodeToString([]byte("ada:pw")))
	it.Check(t, store.WriteFile(f.opts.Caller.Home+"/.docker/config.json", []byte(config)))
	_, err = f.Pull(t.Context(), host+"/app", f.opts)
	it.Check(t, err)
	f.expect(host+"/app", "f=1")
}

func TestImportOCILayout(t *testing.T) {
	f := newFixture(t)
	dir, err := layout.Write(t.TempDir(), empty.Index)
	it.Check(t, err)
	for _, tag := range []string{"1", "2"} {
		it.Check(t, dir.AppendImage(f.image(tag), layout.WithAnnotations(map[string]string{"org.opencontainers.image.ref.name": tag})))
	}
	_, err = f.importPath(string(dir), "app", "")
	f.refused(err, "--select: 1, 2")
	info, err := f.importPath(string(dir), "app", "2")
	it.Check(t, err)
	f.expect("app", "f=2")
	if want, _ := f.image("2").Digest(); info.Digest != want.String() {
		t.Errorf("the digest is %s, want %s", info.Digest, want)
	}
	config, _ := f.image("1").ConfigName()
	it.Check(t, os.WriteFile(filepath.Join(string(dir), "blobs/sha256", config.Hex), []byte("{}"), 0o600))
	if _, err = f.importPath(string(dir), "app", "1"); !errors.Is(err, source.ErrDigest) {
		t.Errorf("a changed blob: %v", err)
	}
	f.expect("app", "f=2")
}

func TestImportDockerSave(t *testing.T) {
	f := newFixture(t)
	var saved bytes.Buffer
	it.Check(t, tarball.Write(name.MustParseReference("app:1"), f.image("1"), &saved))
	info, err := f.importBytes("app:1", saved.Bytes())
	it.Check(t, err)
	f.expect("docker.io/library/app:1", "f=1")
	if info.Dir != "/app" {
		t.Errorf("got %+v", info)
	}
	forged := func(config, layer string) error {
		_, err := f.importBytes("forged", it.Tar(t, it.File("c", config), it.File("l", string(it.Tar(t, it.File("f", "x")))),
			it.File("manifest.json", `[{"Config":"c","Layers":["`+layer+`"]}]`)))
		return err
	}
	config := `{"rootfs":{"diff_ids":["sha256:` + strings.Repeat("0", 64) + `"]}}`
	f.refused(forged(config, "l"), "does not match its digest")
	f.refused(forged(config, "../../../../names.json"), "escapes")
	f.refused(forged(`{"architecture":"s390x","os":"linux"}`, "l"), "built for linux/s390x")
}

func TestImportRoot(t *testing.T) {
	f := newFixture(t)
	dir := t.TempDir()
	it.Check(t, errors.Join(os.WriteFile(dir+"/a", []byte("1"), 0o644), os.Link(dir+"/a", dir+"/b"), os.Symlink("/etc", dir+"/l")))
	first, err := f.importPath(dir, "one", "")
	it.Check(t, err)
	second, err := f.importPath(dir, "two", "")
	it.Check(t, err)
	it.Check(t, os.WriteFile(dir+"/a", []byte("changed"), 0o644))
	if list, _ := f.List(); first.Digest != second.Digest || len(list) != 1 || !slices.Equal(list[0].Names, []string{"one", "two"}) {
		t.Errorf("the same content gave %+v", list)
	}
	it.Check(t, f.Remove(t.Context(), "one"))
	f.expect("two", "a=1 b=1 l -> /etc")
	_, err = f.importPath(filepath.Dir(f.state.Dir()), "all", "")
	f.refused(err, "state folder")

	encoder, _ := zstd.NewWriter(nil)
	_, err = f.importBytes("packed", encoder.EncodeAll(it.Tar(t, it.File("z", "1")), nil))
	it.Check(t, err)
	f.expect("packed", "z=1")
	f.add("marked", it.File(".wh.gone", ""), it.File("f", "1"))
	f.expect("marked", "f=1")
	_, err = f.importBytes("junk", bytes.Repeat([]byte("junk"), 500))
	f.refused(err, "invalid tar header")
	_, err = f.importBytes("nothing", nil)
	f.refused(err, "empty")
}

func TestBombIsRefusedBeforeItIsWritten(t *testing.T) {
	f := newFixture(t)
	var header, packed bytes.Buffer
	huge := it.File("zeros", "")
	huge.Size = 2 << 30
	it.Check(t, tar.NewWriter(&header).WriteHeader(&huge.Header))
	w := gzip.NewWriter(&packed)
	_, err := w.Write(header.Bytes())
	it.Check(t, errors.Join(err, w.Close()))
	if _, err := f.importBytes("bomb", packed.Bytes()); !errors.Is(err, unpack.ErrLimit) {
		t.Errorf("got %v", err)
	}
	f.expectEmpty()
}

func TestNames(t *testing.T) {
	pin := "@sha256:" + strings.Repeat("a", 64)
	for text, want := range map[string]string{
		"debian": "debian", "docker.io/library/debian:latest": "debian", "acme/app:1": "acme/app:1", "debian:12" + pin: "debian" + pin,
		"r.example/a/b:1": "r.example/a/b:1", "docker.io/r.example/app": "index.docker.io/r.example/app",
		"": "", "Debian": "", "host": "", "host:latest": "", "./rootfs": "", "/srv/root": "", "https://r.example/a": "", "a b": "", "sha256:abc": "",
	} {
		if _, got, err := parseName(text); got != want || (err == nil) != (want != "") {
			t.Errorf("%q: got %q, %v; want %q", text, got, err, want)
		}
	}
	if _, err := parseNewName("debian" + pin); err == nil {
		t.Error("an import may pose as a pinned image")
	}
}

func TestUnknownFormatIsRefused(t *testing.T) {
	f := newFixture(t)
	f.add("app", it.File("f", "1"))
	it.Check(t, os.WriteFile(f.path("names.json"), []byte(`{"v":2,"names":[]}`), 0o600))
	_, err := Open(t.Context(), "app", f.opts)
	f.refused(err, "has format 2")
	f.refused(f.Remove(t.Context(), "app"), "has format 2")
}

func TestAbandonedWorkIsClearedAway(t *testing.T) {
	f := newFixture(t)
	live, err := f.newWork(t.Context())
	it.Check(t, err)
	defer live.discard()
	it.Check(t, store.WriteFile(f.path("work", "killed", "f"), nil))
	f.add("app", it.File("f", "1"))
	if entries, _ := os.ReadDir(f.path("work")); len(entries) != 1 || entries[0].Name() != filepath.Base(live.dir) {
		t.Errorf("work holds %v", entries)
	}
}

func TestCommit(t *testing.T) {
	f := newFixture(t)
	base := f.add("base", it.File("gone", "1"), it.File("kept", "2"), it.File("edited", "3"))
	commit := func(digest string, exit int, saved bool) error {
		run, err := f.state.Create(store.Info{Folder: "/", ImageDigest: digest}, nil)
		it.Check(t, err)
		if saved {
			it.Check(t, store.WriteFile(run.Path(RootChanges), it.Tar(t, it.Dir("./"), it.Device("./gone", 0, 0), it.File("./edited", "4"))))
		}
		_, err = f.Commit(t.Context(), run, CommitOptions{Name: "next"})
		f.refused(err, "not finished")
		it.Check(t, run.Finish(func(info *store.Info) { info.Exit = &exit }))
		_, err = f.Commit(t.Context(), run, CommitOptions{Name: "next"})
		return err
	}
	f.refused(commit("", 0, true), "image: host")
	f.refused(commit(base.Digest, 0, false), "--root ephemeral")
	f.refused(commit(base.Digest, 1, true), "did not succeed")
	it.Check(t, commit(base.Digest, 0, true))
	f.expect("base", "edited=3 gone=1 kept=2")
	it.Check(t, f.Remove(t.Context(), "base"))
	f.expect("next", "edited=4 kept=2")
	f.refused(commit(base.Digest, 0, true), "the image that it ran on")
}

func TestPlanReadsAccountsInsideTheImage(t *testing.T) {
	f := newFixture(t)
	outside := filepath.Join(t.TempDir(), "group")
	it.Check(t, os.WriteFile(outside, []byte("leaked:x:77:\n"), 0o644))
	f.add("app", it.Symlink("etc/passwd", "/accounts"), it.Symlink("etc/group", outside),
		it.File("accounts", "node:x:1000:1000::/home/node:/bin/sh\n_apt:x:42:65534::/:/bin/false"))
	f.opts.Caller.Env = []string{"LANG=de_DE.UTF-8", "TERM=xterm", "TOKEN=secret"}
	plan := f.open("app").Plan
	var all string
	for _, file := range plan.Files {
		all += string(file.Data)
	}
	all += strings.Join(plan.Env, "\n")
	for text, want := range map[string]bool{
		"_apt:x:42:": true, "ada:x:1000:1000:": true, "nameserver 198.18.0.1": true, "LANG=C.UTF-8": true, "TERM=xterm": true,
		"node": false, "leaked": false, "de_DE": false, "secret": false,
	} {
		if strings.Contains(all, text) != want {
			t.Errorf("%q: want %v in\n%s", text, want, all)
		}
	}
}

func TestHomeDoesNotCoverAnImagesTools(t *testing.T) {
	for path, want := range map[string]string{"/usr/bin": "/root", "/root/.cargo/bin:/usr/bin": "/home/glassroom"} {
		img := lockedImage{Info: Info{Env: []string{"PATH=" + path, "HOME=/root/x"}}, root: t.TempDir()}
		img.OwnRoot = true // so it needs no table of owners
		plan, err := img.plan(Caller{Home: "/root", IsRoot: true})
		if err != nil || plan.Home != want || !slices.Contains(plan.Env, "HOME="+want) {
			t.Errorf("PATH=%s: got %+v, %v", path, plan, err)
		}
	}
}
