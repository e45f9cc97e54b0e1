package imagetest

import (
	"archive/tar"
	"errors"
	"io"
	"math/rand/v2"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// Noise returns text that does not compress, the same for the same seed.
func Noise(seed byte, size int) string {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return string(data)
}

// Entries reads a tar archive.
func Entries(t testing.TB, archive io.Reader) (entries []Entry) {
	t.Helper()
	for r := tar.NewReader(archive); ; {
		h, err := r.Next()
		if errors.Is(err, io.EOF) {
			return entries
		}
		Check(t, err)
		content, err := io.ReadAll(r)
		Check(t, err)
		entries = append(entries, Entry{*h, string(content)})
	}
}

// TopLayer returns an image's last layer.
func TopLayer(t testing.TB, img v1.Image) v1.Layer {
	t.Helper()
	layers, err := img.Layers()
	Check(t, err)
	return layers[len(layers)-1]
}
