package tree

import (
	"bytes"
	"io"
	"path"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/imagetest"
)

func readArchive(data []byte) (*Archive, error) {
	return ReadArchive(io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data))))
}

func sampleArchive(t testing.TB) []byte {
	return imagetest.Tar(t, imagetest.File("./a/b/one", "1"), imagetest.File("../../two", strings.Repeat("2", 600)),
		imagetest.HardLink("a/same", "a/b/one"), imagetest.Symlink("out", "/../../two"))
}

func TestArchive(t *testing.T) {
	a, err := readArchive(sampleArchive(t))
	imagetest.Check(t, err)
	for name, want := range map[string]string{"/a/b/one": "1", "/a/same": "1", "/out": strings.Repeat("2", 600)} {
		if got, err := ReadFile(a, name); string(got) != want || err != nil {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
	for want, data := range map[string][]byte{
		"both a file and a folder": imagetest.Tar(t, imagetest.Symlink("a", "/etc"), imagetest.File("a/passwd", "")),
		"no plain file":            imagetest.Tar(t, imagetest.Device("null", 1, 3)),
		"hard link to no file":     imagetest.Tar(t, imagetest.HardLink("a", "/etc/passwd")),
		"no whole tar archive":     sampleArchive(t)[:1700],
	} {
		if _, err := readArchive(data); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzArchive(f *testing.F) {
	f.Add(sampleArchive(f))
	f.Fuzz(func(t *testing.T, data []byte) {
		a, err := readArchive(data)
		if err != nil {
			return
		}
		for name, file := range a.files {
			if name != path.Clean(name) || !a.files[path.Dir(name)].IsDir() || file.Size > int64(len(data)) {
				t.Errorf("%q has %+v", name, file.Attributes)
			}
		}
	})
}
