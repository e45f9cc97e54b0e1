package image

import (
	"archive/tar"
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/validate"

	"github.com/glassroom-sandbox/glassroom/internal/image/unpack"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	it "github.com/glassroom-sandbox/glassroom/internal/testkit/imagetest"
)

// content opens an image, and has the library check every digest and size in it.
func (f fixture) content(name string) *Content {
	f.Helper()
	content, err := f.Content(f.Context(), name)
	it.Check(f, err)
	f.Cleanup(func() { content.Close() })
	it.Check(f, validate.Image(content))
	return content
}

func (f fixture) topEntries(name string) []it.Entry {
	f.Helper()
	content := f.content(name)
	defer content.Close()
	archive, err := it.TopLayer(f, content).Uncompressed()
	it.Check(f, err)
	defer archive.Close()
	return it.Entries(f, archive)
}

func (f fixture) step(d Derivation, entries ...it.Entry) Info {
	f.Helper()
	if entries != nil {
		d.Layer = bytes.NewReader(it.Tar(f, entries...))
	}
	info, err := f.Derive(f.Context(), d)
	it.Check(f, err)
	return info
}

func (f fixture) expectNoBlobs() {
	f.Helper()
	for _, dir := range []string{"blobs", "roots", "downloads", "steps"} {
		if entries, _ := os.ReadDir(f.path(dir)); len(entries) > 0 {
			f.Errorf("%s has %v", dir, entries)
		}
	}
}

func withXattrs(e it.Entry, pairs ...string) it.Entry {
	e.PAXRecords = map[string]string{}
	for pair := range slices.Chunk(pairs, 2) {
		e.PAXRecords[xattrPrefix+pair[0]] = pair[1]
	}
	return e
}

func TestOverlayBecomesAnOCILayer(t *testing.T) {
	f := newFixture(t)
	base := f.add("base", it.File("gone", "1"), it.File("too", "1"), it.File("d/old", "2"), it.File("kept", "3"), it.File("disk", "4"))
	const acl = "\x02\x00\x00\x00\x01\x00\x06\x00\xff\xff\xff\xff"
	program := withXattrs(it.File("./d/new", "5").WithMode(0o4750), "security.capability", "\x01\x00\xff",
		"system.posix_acl_access", base64.RawStdEncoding.EncodeToString([]byte(acl)), "trusted.overlay.redirect", "/kept")
	program.Uid, program.Gid, program.Uname = 70, 71, "root"
	f.step(Derivation{Parent: base.Digest, Dialect: Overlay, Name: "next"},
		it.Dir("./"), it.Device("./gone", 0, 0), it.HardLink("./too", "./gone"), it.Device("./disk", 8, 0),
		withXattrs(it.Dir("./d"), "trusted.overlay.opaque", "y"), program, it.HardLink("/d/again", "./d/new"))
	f.expect("next", "d/ d/again=5 d/new=5 kept=3")
	var got []string
	for _, e := range f.topEntries("next") {
		got = append(got, fmt.Sprintf("%s %c%s %o %d:%d%s %d", e.Name, e.Typeflag, e.Linkname, e.Mode, e.Uid, e.Gid, e.Uname, len(e.PAXRecords)))
		want := withXattrs(e, "security.capability", "\x01\x00\xff", "system.posix_acl_access", acl).PAXRecords
		if e.Name == "d/new" && !maps.Equal(e.PAXRecords, want) {
			t.Errorf("the attributes are %q", e.PAXRecords)
		}
	}
	want := []string{
		".wh.gone 0 0 0:0 0", ".wh.too 0 0 0:0 0", ".wh.disk 0 0 0:0 0", "d/ 5 755 0:0 0", "d/.wh..wh..opq 0 0 0:0 0",
		"d/new 0 4750 70:71 2", "d/again 1d/new 0 0:0 0",
	}
	if !slices.Equal(got, want) {
		t.Errorf("the layer has\n%q, want\n%q", got, want)
	}
}

func TestDeriveRefusesBadLayers(t *testing.T) {
	f := newFixture(t)
	f.limits.Entries, f.limits.Bytes = 3, 1000
	owned := it.File("f", "")
	owned.Uid = -1
	for words, archive := range map[string][]byte{
		"leads out":         it.Tar(t, it.File("../f", "")),
		"leads out of":      it.Tar(t, it.HardLink("f", "../../blobs/x")),
		"means a deletion":  it.Tar(t, it.File("etc/.wh.passwd", "")),
		"not a folder":      it.Tar(t, it.Symlink(".", "/etc")),
		"out of range":      it.Tar(t, owned),
		"too many files":    it.Tar(t, it.Dir("a"), it.Dir("b"), it.Dir("c"), it.Dir("d")),
		"files or bytes":    it.Tar(t, it.File("f", it.Noise(0, 1001))),
		"mostly padding":    make([]byte, 2<<20),
		"unexpected EOF":    it.Tar(t, it.File("f", "content"))[:515],
		"invalid tar heade": bytes.Repeat([]byte("junk"), 500),
	} {
		_, err := f.Derive(t.Context(), Derivation{Layer: bytes.NewReader(archive), Dialect: Overlay, Name: "bad"})
		f.refused(err, words)
	}
	f.expectEmpty()
	f.expectNoBlobs()
	f.step(Derivation{Dialect: Overlay}, it.Dir("a"), it.Dir("b"), it.File("f", it.Noise(0, 1000)))
}

func FuzzConvertLayer(f *testing.F) {
	f.Add(it.Tar(f, it.Device("a", 0, 0), it.HardLink("b", "a"), withXattrs(it.Dir("d"), "user.overlay.opaque", "y"), it.File("d/f", "x")))
	f.Fuzz(func(t *testing.T, archive []byte) {
		var out bytes.Buffer
		if convertLayer(t.Context(), &out, bytes.NewReader(archive), Overlay, unpack.Limits{Bytes: 1 << 20, Entries: 100}) != nil {
			return
		}
		for _, e := range it.Entries(t, &out) {
			escapes := strings.HasPrefix(e.Name, "/") || slices.Contains(strings.Split(e.Name, "/"), "..")
			if escapes || e.Typeflag == tar.TypeChar || e.Typeflag == tar.TypeBlock || isOpaque(&e.Header) {
				t.Errorf("the layer has %+v", e.Header)
			}
		}
	})
}

// build derives steps as the builder does, running each on the root of the one before.
func (f fixture) build(parent, label string, steps int) string {
	for n := range steps {
		f.open(parent).Close()
		key := fmt.Sprint(label, n)
		parent = f.step(Derivation{Parent: parent, Dialect: OCI, CacheKey: key, CreatedBy: key}, it.File(label, key)).Digest
		parent = f.step(Derivation{Parent: parent, Config: v1.Config{User: key, Cmd: []string{"run"}}}).Digest
	}
	return parent
}

func TestBuildKeepsFewRootsAndItsStepsCanBePruned(t *testing.T) {
	f := newFixture(t)
	base := f.add("base", it.File("f", "base"))
	last := f.build(base.Digest, "s", 6)
	if list, _ := f.List(); len(list) != 1 || f.count("roots") != 2 {
		t.Errorf("%d images are listed, and there are %d roots", len(list), f.count("roots"))
	}
	it.Check(t, f.Tag(t.Context(), last, "app"))
	f.expect("app", "f=base s=s5")
	f.expect("base", "f=base")
	if f.count("roots") != 2 || !os.SameFile(f.stat("app", "f"), f.stat("base", "f")) {
		t.Errorf("there are %d roots, or they share no file", f.count("roots"))
	}
	content := f.content("app")
	if config, _ := content.ConfigFile(); len(config.History) != 13 || config.Config.User != "s5" || content.Info.Config.Cmd[0] != "run" {
		t.Errorf("the configuration is %+v", config)
	}
	content.Close()

	third, ok := f.Cached("s2")
	if !ok {
		t.Fatal("the step is not cached")
	}
	// A root in use is not taken for the next step.
	held := f.open(third.Digest)
	f.expect(f.build(third.Digest, "t", 1), "f=base s=s2 t=t0")
	if got := strings.Join(it.Listing(t, held.Plan.Base), " "); got != "f=base s=s2" {
		t.Errorf("the root in use became %q", got)
	}
	held.Close()

	release, err := f.KeepSteps(t.Context())
	it.Check(t, err)
	if pruned, err := f.Prune(t.Context(), true); err != nil || pruned != (Pruned{Building: true}) {
		t.Errorf("during a build: %+v, %v", pruned, err)
	}
	release()
	if pruned, err := f.Prune(t.Context(), true); err != nil || pruned != (Pruned{Steps: 13}) {
		t.Errorf("after it: %+v, %v", pruned, err)
	}
	if _, ok := f.Cached("s2"); ok {
		t.Error("a pruned step is cached")
	}
	it.Check(t, f.Remove(t.Context(), "base"))
	f.expect("app", "f=base s=s5")
	f.content("app").Close()
	it.Check(t, f.Remove(t.Context(), "app"))
	f.expectEmpty()
	f.expectNoBlobs()
	if again := f.build(f.add("base", it.File("f", "base")).Digest, "s", 6); again != last {
		t.Errorf("the same build gave %s and %s", last, again)
	}
}

func TestPruneTakesUnnamedImagesOnlyWhenAsked(t *testing.T) {
	f := newFixture(t)
	old := f.step(Derivation{Name: "app"})
	f.add("app", it.File("f", "1"))
	_, err := f.Prune(t.Context(), false)
	it.Check(t, err)
	f.expect(old.Digest, "")
	if pruned, err := f.Prune(t.Context(), true); err != nil || pruned != (Pruned{Images: 1}) {
		t.Errorf("got %+v, %v", pruned, err)
	}
	f.expect("app", "f=1")
}

func TestRemovalIsSafeBesidePullsBuildsAndRuns(t *testing.T) {
	w := newWatched(t)
	var group sync.WaitGroup
	for _, repo := range []string{"aa", "bb", "cc"} {
		ref := w.push(repo)
		round := func() error {
			pulled, err := w.Fetch(t.Context(), ref, w.opts)
			if err != nil {
				return err
			}
			d := Derivation{Parent: pulled.Digest, Layer: bytes.NewReader(it.Tar(t, it.File("top", ""))), Name: repo}
			if _, err := w.Derive(t.Context(), d); err != nil {
				return err
			}
			removed := w.Remove(t.Context(), ref)
			root, err := Open(t.Context(), repo, w.opts)
			if err != nil {
				return err
			}
			_, pruned := w.Prune(t.Context(), true)
			if files := it.Listing(t, root.Plan.Base); len(files) != 3 {
				t.Errorf("%s has %d files", repo, len(files))
			}
			return errors.Join(removed, pruned, root.Close(), w.Export(t.Context(), repo, io.Discard, nil), w.Remove(t.Context(), repo))
		}
		group.Go(func() {
			for range 4 {
				if err := round(); err != nil {
					t.Error(err)
				}
			}
		})
	}
	group.Wait()
	w.expectEmpty()
	w.expectNoBlobs()
}

func TestFormat1ImageRunsIsServedAndIsBuiltOn(t *testing.T) {
	f := newFixture(t)
	it.Check(t, os.CopyFS(f.path(), os.DirFS("../../testdata/v1/state/images")))
	before, err := f.List()
	it.Check(t, err)
	listing := strings.Join(it.Listing(t, f.open("tiny").Plan.Base), " ")
	if entries := f.topEntries("tiny"); len(entries) != 1 || entries[0].Name+"="+entries[0].Content != listing || entries[0].Uid != 0 {
		t.Errorf("the layer has %+v, and the root %q", entries, listing)
	}
	manifest, _ := f.content("tiny").Digest()
	after, err := f.List()
	it.Check(t, err)
	if before[0].V = imageVersion; !reflect.DeepEqual(before, after) || f.content("tiny@"+manifest.String()).Info.Digest != before[0].Digest {
		t.Errorf("the image was %+v, and is %+v", before, after)
	}
	f.expect("tiny", listing)
	f.step(Derivation{Parent: "tiny", Name: "next"}, it.File("more", "1"))
	f.expect("next", listing+" more=1")
	if !os.SameFile(f.stat("tiny", "greeting"), f.stat("next", "greeting")) {
		t.Error("the new image has its own copy of the old one's file")
	}
}

func TestPullCompletesAFormat1Image(t *testing.T) {
	f := newFixture(t)
	ref := f.registry(nil) + "/app"
	digest := it.Push(t, ref, it.Image(t, v1.Config{Cmd: []string{"serve"}}, it.Tar(t, it.File("f", "1"))))
	dir := f.dirOf(digest)
	it.Check(t, errors.Join(os.MkdirAll(dir+"/root", 0o700), os.WriteFile(dir+"/root/f", []byte("1"), 0o600),
		os.WriteFile(dir+"/image.json", fmt.Appendf(nil, `{"v":1,"digest":%q,"origin":"pull"}`, digest), 0o600)))
	f.content(digest).Close()
	running := f.open(digest)
	if info := f.pull(ref); !slices.Equal(info.Config.Cmd, []string{"serve"}) || len(it.Listing(t, running.Plan.Base)) != 1 {
		t.Errorf("got %+v, or the run lost its root", info)
	}
	running.Close()
	_, err := f.Prune(t.Context(), false)
	it.Check(t, err)
	if _, err := os.Stat(dir + "/root"); !errors.Is(err, os.ErrNotExist) || f.count("blobs") != 3 {
		t.Errorf("the old root is still there (%v), or there are %d blobs", err, f.count("blobs"))
	}
	if served, _ := f.content(ref).Digest(); served.String() != digest {
		t.Errorf("it is served as %s", served)
	}
	f.expect(ref, "f=1")
}

// BenchmarkBuild measures the store's share of a build of 20 steps on a base of 30,000 files.
func BenchmarkBuild(b *testing.B) {
	state, err := store.Open(b.TempDir())
	it.Check(b, err)
	s, opts := NewStore(state), Options{Caller: Caller{State: state.Dir(), Home: b.TempDir()}}
	var files []it.Entry
	for n := range 30_000 {
		files = append(files, it.File(fmt.Sprintf("d%d/f%d", n/10, n), "content"))
	}
	add := func(parent, name string, entries ...it.Entry) string {
		info, err := s.Derive(b.Context(), Derivation{Parent: parent, Name: name, Layer: bytes.NewReader(it.Tar(b, entries...))})
		it.Check(b, err)
		root, err := Open(b.Context(), info.Digest, opts)
		it.Check(b, err)
		it.Check(b, root.Close())
		return info.Digest
	}
	base := add("", "base", files...)
	for round := 0; b.Loop(); round++ {
		last := base
		for n := range 20 {
			last = add(last, "", it.File(fmt.Sprint("step", n), it.Noise(byte(round), 1<<20)))
		}
		it.Check(b, s.Tag(b.Context(), last, "app"))
	}
	roots, _ := os.ReadDir(s.path("roots"))
	b.ReportMetric(float64(len(roots)-1)/float64(b.N), "roots/op")
}
