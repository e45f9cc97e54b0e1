package image

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/glassroom-sandbox/glassroom/internal/image/source"
	"github.com/glassroom-sandbox/glassroom/internal/image/unpack"
	it "github.com/glassroom-sandbox/glassroom/internal/testkit/imagetest"
)

// watched is a registry with one large layer, whose requests it notes and answers itself.
type watched struct {
	fixture
	host    string
	layer   []byte // the archive
	blob    []byte
	digest  v1.Hash
	mu      sync.Mutex
	ranges  []string
	handler http.HandlerFunc
}

func newWatched(t *testing.T) *watched {
	w := &watched{fixture: newFixture(t), layer: it.Tar(t, it.File("large", it.Noise(1, 1<<20)))}
	layer := it.TopLayer(t, it.Image(t, v1.Config{}, w.layer))
	w.digest, _ = layer.Digest()
	r, err := layer.Compressed()
	it.Check(t, err)
	w.blob, err = io.ReadAll(r)
	it.Check(t, err)
	w.handler = w.serveRange
	w.host = w.registry(func(out http.ResponseWriter, r *http.Request) bool {
		if !isBlobRead(r) || !strings.HasSuffix(r.URL.Path, w.digest.Hex) {
			return false
		}
		w.mu.Lock()
		w.ranges = append(w.ranges, r.Header.Get("Range"))
		handler := w.handler
		w.mu.Unlock()
		handler(out, r)
		return true
	})
	return w
}

func (w *watched) serveRange(out http.ResponseWriter, r *http.Request) {
	http.ServeContent(out, r, "", time.Time{}, bytes.NewReader(w.blob))
}

func (w *watched) answer(handler http.HandlerFunc) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.handler = handler
}

// push publishes an image of the large layer and one that has the file repo.
func (w *watched) push(repo string) string {
	it.Push(w, w.host+"/"+repo, it.Image(w, v1.Config{}, w.layer, it.Tar(w, it.File(repo, ""))))
	return w.host + "/" + repo
}

func (w *watched) expectRanges(want ...string) {
	w.Helper()
	w.mu.Lock()
	defer w.mu.Unlock()
	if !slices.Equal(w.ranges, want) {
		w.Errorf("the layer was asked for with the ranges %q, want %q", w.ranges, want)
	}
}

func (f fixture) pull(ref string) Info {
	f.Helper()
	info, err := f.Pull(f.Context(), ref, f.opts)
	it.Check(f, err)
	return info
}

func (f fixture) count(dir string) int {
	entries, _ := os.ReadDir(f.path(dir))
	return len(entries)
}

func (f fixture) stat(name, file string) os.FileInfo {
	f.Helper()
	root := f.open(name)
	defer root.Close()
	info, err := os.Lstat(root.Plan.Base + "/" + file)
	it.Check(f, err)
	return info
}

func TestImagesShareLayersAndFiles(t *testing.T) {
	w := newWatched(t)
	refs := []string{w.push("aa"), w.push("bb"), w.push("cc"), w.push("dd")}
	var group sync.WaitGroup
	for _, ref := range refs[:3] {
		group.Go(func() {
			if _, err := w.Pull(t.Context(), ref, w.opts); err != nil {
				t.Error(err)
			}
		})
	}
	group.Wait()
	it.Check(t, w.Remove(t.Context(), refs[0]))
	w.pull(refs[3])
	w.expectRanges("")
	for _, ref := range refs[2:] {
		if !os.SameFile(w.stat(refs[1], "large"), w.stat(ref, "large")) {
			t.Errorf("%s has its own copy of the first layer's file", ref)
		}
	}
	for _, ref := range refs[1:] {
		it.Check(t, w.Remove(t.Context(), ref))
	}
	w.expectEmpty()
	w.expectNoBlobs()
}

// A file on ext4 takes 65,000 links. BusyBox has 400 in one image, and each build on it adds as many.
func TestImageUnpacksWhenASharedFileHasNoLinksLeft(t *testing.T) {
	const names = 33_000
	w, entries := newWatched(t), []it.Entry{it.File("0", "program")}
	for n := 1; n < names; n++ {
		entries = append(entries, it.HardLink(strconv.Itoa(n), "0"))
	}
	w.layer = it.Tar(t, entries...)
	ref := w.push("app")
	w.pull(ref)
	if !os.SameFile(w.stat(ref, "0"), w.stat(ref, strconv.Itoa(names-1))) || w.stat(ref, "0").Size() == 0 || w.stat(ref, "app").IsDir() {
		t.Error("the image lacks its files or their links")
	}
}

func TestPullContinuesAPartialLayer(t *testing.T) {
	const from = "bytes=1000-"
	for name, c := range map[string]struct {
		left   func(blob []byte) []byte
		answer func(*watched, http.ResponseWriter, *http.Request)
		ranges []string
	}{
		"intact":  {ranges: []string{from}},
		"damaged": {left: func([]byte) []byte { return make([]byte, 1000) }, ranges: []string{from, ""}},
		"whole":   {left: func(blob []byte) []byte { return blob }},
		"longer":  {left: func(blob []byte) []byte { return append(slices.Clone(blob), 0) }, ranges: []string{""}},
		"range ignored": {
			answer: func(w *watched, out http.ResponseWriter, _ *http.Request) { _, _ = out.Write(w.blob) }, ranges: []string{from},
		},
		"range refused": {answer: func(w *watched, out http.ResponseWriter, r *http.Request) {
			r.Header["Range"] = slices.Repeat([]string{"bytes=99999999-"}, len(r.Header["Range"]))
			w.serveRange(out, r)
		}, ranges: []string{from, ""}},
		"another range": {answer: func(w *watched, out http.ResponseWriter, r *http.Request) {
			r.Header["Range"] = slices.Repeat([]string{"bytes=7-"}, len(r.Header["Range"]))
			w.serveRange(out, r)
		}, ranges: []string{from, ""}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWatched(t)
			left := w.blob[:1000]
			if c.left != nil {
				left = c.left(w.blob)
			}
			if c.answer != nil {
				w.answer(func(out http.ResponseWriter, r *http.Request) { c.answer(w, out, r) })
			}
			it.Check(t, errors.Join(os.MkdirAll(w.path("downloads"), 0o700), os.WriteFile(w.path("downloads", w.digest.Hex), left, 0o600)))
			var done, total int64
			w.opts.Progress = func(d, t int64) { done, total = d, t }
			ref := w.push("app")
			w.pull(ref)
			w.expectRanges(c.ranges...)
			w.expect(ref, "app= large="+it.Noise(1, 1<<20))
			if done != total || w.count("downloads") != 0 {
				t.Errorf("progress ended at %d of %d, with %d downloads left", done, total, w.count("downloads"))
			}
		})
	}
}

func TestPullOutlastsABrokenConnection(t *testing.T) {
	w := newWatched(t)
	w.answer(func(out http.ResponseWriter, _ *http.Request) {
		w.answer(w.serveRange)
		out.Header().Set("Content-Length", fmt.Sprint(len(w.blob)))
		_, _ = out.Write(w.blob[:5000])
	})
	w.pull(w.push("app"))
	w.expectRanges("", "bytes=5000-")
}

func TestFinishedLayersOutlastACancelledPullAndASweep(t *testing.T) {
	w := newWatched(t)
	ref := w.push("app")
	ctx, cancel := context.WithCancel(t.Context())
	w.opts.Progress = func(done, total int64) {
		if done == total {
			cancel()
		}
	}
	if _, err := w.Pull(ctx, ref, w.opts); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	w.add("other", it.File("f", ""))
	it.Check(t, w.Remove(t.Context(), "other"))
	w.pull(ref)
	w.expectRanges("")
}

func TestUnfinishedDownloadsExpireOrArePruned(t *testing.T) {
	f := newFixture(t)
	f.add("first", it.File("f", ""))
	old := time.Now().Add(-downloadLife - time.Hour)
	it.Check(t, errors.Join(os.WriteFile(f.path("downloads", "old"), nil, 0o600), os.WriteFile(f.path("downloads", "new"), nil, 0o600),
		os.Chtimes(f.path("downloads", "old"), old, old)))
	it.Check(t, f.Remove(t.Context(), "first"))
	if pruned, err := f.Prune(t.Context(), false); err != nil || pruned != (Pruned{Downloads: 1}) {
		t.Errorf("got %+v, %v", pruned, err)
	}
	f.expectNoBlobs()
}

func TestFetchIsBoundedAndDoesNotUnpack(t *testing.T) {
	w := newWatched(t)
	ref := w.push("app")
	fetch := func(ref string, most int) error {
		w.opts.MaxBytes = int64(most)
		_, err := w.Fetch(t.Context(), ref, w.opts)
		return err
	}
	if err := fetch(ref, len(w.blob)); !errors.Is(err, ErrTooLarge) {
		t.Errorf("over the limit: %v", err)
	}
	w.expectRanges()

	w.answer(func(out http.ResponseWriter, _ *http.Request) { _, _ = out.Write(bytes.Repeat(w.blob, 8)) })
	if err := fetch(ref, 2<<20); !errors.Is(err, source.ErrDigest) {
		t.Errorf("a layer that is longer than promised: %v", err)
	}
	// Each answer starts again, and breaks off a little later than the last.
	w.answer(func(out http.ResponseWriter, r *http.Request) {
		had := len(w.blob) / 2
		_, _ = fmt.Sscanf(r.Header.Get("Range"), "bytes=%d-", &had)
		out.Header().Set("Content-Length", fmt.Sprint(len(w.blob)))
		_, _ = out.Write(w.blob[:had+1])
	})
	if err := fetch(ref, 2<<20); !errors.Is(err, ErrTooLarge) {
		t.Errorf("a layer that is sent again and again: %v", err)
	}

	w.answer(w.serveRange)
	it.Check(t, fetch(ref, 2<<20))
	it.Check(t, fetch(w.push("second"), 1000))
	if w.count("roots") != 0 {
		t.Error("a fetch unpacked its image")
	}
	w.expect(ref, "app= large="+it.Noise(1, 1<<20))
}

func TestPullLeavesRoomOnTheDisk(t *testing.T) {
	w := newWatched(t)
	w.limits.KeepFree = 1 << 60
	if _, err := w.Fetch(t.Context(), w.push("app"), w.opts); !errors.Is(err, unpack.ErrLimit) {
		t.Errorf("got %v", err)
	}
}

func TestDamagedBlobIsFetchedAgain(t *testing.T) {
	w := newWatched(t)
	ref := w.push("app")
	_, err := w.Fetch(t.Context(), ref, w.opts)
	it.Check(t, err)
	it.Check(t, os.WriteFile(w.sharedBlobs().path(w.digest), make([]byte, len(w.blob)), 0o600))
	_, err = Open(t.Context(), ref, w.opts)
	w.refused(err, "the stored copy is damaged")
	w.pull(ref)
	it.Check(t, w.Export(t.Context(), ref, io.Discard, nil))
	w.expectRanges("", "")
}

// A root is found by the digests that a configuration names, so a false one must never make a root.
func TestFalseConfigurationCannotPoisonARoot(t *testing.T) {
	f := newFixture(t)
	host := f.registry(nil)
	honest := it.Image(t, v1.Config{}, it.Tar(t, it.File("f", "good")))
	it.Push(t, host+"/app:honest", honest)
	evil := it.Image(t, v1.Config{}, it.Tar(t, it.File("f", "evil")))
	it.Push(t, host+"/app:evil", evil)
	manifest, _ := honest.Manifest()
	theirs, _ := evil.Manifest()
	data, err := json.Marshal(v1.Manifest{SchemaVersion: 2, MediaType: manifest.MediaType, Config: manifest.Config, Layers: theirs.Layers})
	it.Check(t, err)
	ref, _ := name.ParseReference(host + "/app:liar")
	it.Check(t, remote.Put(ref, rawManifest(data)))
	_, err = f.Fetch(t.Context(), ref.Name(), f.opts)
	it.Check(t, err)
	if _, err := Open(t.Context(), ref.Name(), f.opts); !errors.Is(err, source.ErrDigest) {
		t.Errorf("got %v", err)
	}
	f.pull(host + "/app:honest")
	f.expect(host+"/app:honest", "f=good")
}

type rawManifest []byte

func (m rawManifest) RawManifest() ([]byte, error) { return m, nil }

func TestContentServesTheIndexThatWasPulled(t *testing.T) {
	f := newFixture(t)
	repo := f.registry(nil) + "/app"
	ours := f.image("1")
	index := mutate.AppendManifests(empty.Index,
		mutate.IndexAddendum{Add: ours, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: runtime.GOARCH}}})
	ref, _ := name.ParseReference(repo + ":multi")
	it.Check(t, remote.WriteIndex(ref, index))
	manifest := it.Push(t, repo+":single", ours)
	f.pull(repo + ":single")
	_, err := f.Fetch(t.Context(), repo+":multi", f.opts)
	it.Check(t, err)
	digest, _ := index.Digest()
	raw, _ := index.RawManifest()
	for _, text := range []string{repo + ":multi", repo + "@" + digest.String(), repo + "@" + manifest, digest.String()} {
		content := f.content(text)
		doc, ok := content.Document(digest)
		if !ok || !bytes.Equal(doc.Data, raw) || !doc.MediaType.IsIndex() || content.Info.Digest != manifest {
			t.Errorf("%s: got %+v of %s", text, doc, content.Info.Digest)
		}
		if _, err := content.Blob(digest); !errors.Is(err, os.ErrNotExist) {
			t.Errorf("an index as a blob: %v", err)
		}
	}
	if _, err := f.Content(t.Context(), "other@"+digest.String()); !errors.Is(err, ErrNotFound) {
		t.Errorf("another repository: %v", err)
	}
	if err := f.Remove(t.Context(), manifest); !errors.Is(err, ErrInUse) {
		t.Errorf("removing open content: %v", err)
	}
}
