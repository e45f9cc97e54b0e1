package image

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"github.com/google/go-containerregistry/pkg/compression"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	it "github.com/glassroom-sandbox/glassroom/internal/testkit/imagetest"
)

func opener(data []byte) tarball.Opener {
	return func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil }
}

func (f fixture) exported(name string) []byte {
	f.Helper()
	var out bytes.Buffer
	it.Check(f, f.Export(f.Context(), name, &out, nil))
	return out.Bytes()
}

func TestEveryKindOfImageIsExportedAndReadBack(t *testing.T) {
	f := newFixture(t)
	pulled := f.registry(nil) + "/team/app:1"
	it.Push(t, pulled, f.image("1"))
	f.pull(pulled)
	f.add("plain", it.File("f", "1"))
	var saved bytes.Buffer
	it.Check(t, tarball.Write(name.MustParseReference("app:1"), f.image("1"), &saved))
	_, err := f.importBytes("team/saved:2", saved.Bytes())
	it.Check(t, err)
	twice := f.step(Derivation{Parent: "plain"}, it.File("f", "1"))
	f.step(Derivation{Parent: twice.Digest, Name: "built", Config: v1.Config{Entrypoint: []string{"/f"}}}, it.File("f", "1"))

	tags := map[string]string{pulled: pulled, "plain": "plain:latest", "team/saved:2": "team/saved:2", "built": "built:latest"}
	for stored, tag := range tags {
		archive, content := f.exported(stored), f.content(stored)
		if !bytes.Equal(archive, f.exported(content.Info.Digest)) {
			t.Errorf("%s: exporting by digest gives other bytes", stored)
		}
		// The library reads manifest.json, as old Docker does.
		manifest, err := tarball.LoadManifest(opener(archive))
		it.Check(t, err)
		if len(manifest) != 1 || !slices.Equal(manifest[0].RepoTags, []string{tag}) {
			t.Errorf("%s: manifest.json is %+v", stored, manifest)
		}
		other := f.another()
		back, err := other.importBytes("back", archive)
		it.Check(t, err)
		other.expect("back", "f=1")
		if want, _ := content.Digest(); back.Digest != want.String() || !reflect.DeepEqual(back.Config, content.Info.Config) {
			t.Errorf("%s came back as %+v", stored, back)
		}
	}
}

func TestExportGivesOldDockerNoZstd(t *testing.T) {
	f := newFixture(t)
	layer, err := tarball.LayerFromOpener(opener(it.Tar(t, it.File("f", "1"))),
		tarball.WithCompression(compression.ZStd), tarball.WithMediaType(types.OCILayerZStd))
	it.Check(t, err)
	img, err := mutate.AppendLayers(it.Image(t, v1.Config{}), layer)
	it.Check(t, err)
	ref := f.registry(nil) + "/app"
	digest := it.Push(t, ref, img)
	f.pull(ref)
	archive := f.exported(ref)
	old, err := tarball.Image(opener(archive), nil)
	it.Check(t, err)
	blob, err := it.TopLayer(t, old).Compressed()
	it.Check(t, err)
	if data, _ := io.ReadAll(blob); !bytes.HasPrefix(data, []byte("\x1f\x8b")) {
		t.Errorf("manifest.json names a layer that begins %.4q", data)
	}
	if back, err := f.another().importBytes("back", archive); err != nil || back.Digest != digest {
		t.Errorf("it came back as %+v, %v", back, err)
	}
}

// A sandbox may be able to write the folder that an image was imported from.
func TestImportedBlobsAreCopies(t *testing.T) {
	f := newFixture(t)
	dir, err := layout.Write(t.TempDir(), empty.Index)
	it.Check(t, err)
	it.Check(t, dir.AppendImage(f.image("1")))
	_, err = f.importPath(string(dir), "app", "")
	it.Check(t, err)
	blobs, _ := filepath.Glob(string(dir) + "/blobs/sha256/*")
	for _, blob := range blobs {
		it.Check(t, os.WriteFile(blob, []byte("changed"), 0o600))
	}
	if f.content("app"); len(blobs) != 4 {
		t.Errorf("the layout has %d blobs", len(blobs))
	}
}

func TestALayerCannotLinkToABlob(t *testing.T) {
	f := newFixture(t)
	digest, _ := it.TopLayer(t, f.content(f.add("base", it.File("f", "1")).Digest)).Digest()
	for _, folder := range []string{string(f.sharedBlobs()), "../../../../blobs"} {
		f.step(Derivation{Name: "bad"}, it.Symlink("b", folder), it.HardLink("f", "b/"+digest.Hex))
		_, err := Open(t.Context(), "bad", f.opts)
		f.refused(err, "no such file")
	}
}
