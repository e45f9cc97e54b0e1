package registry

import (
	"net/url"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"

	"github.com/glassroom-sandbox/glassroom/internal/base/imagename"
)

func TestOtherAPIsAreNotTakenForARegistry(t *testing.T) {
	for path, want := range map[string]resource{
		"/v2/": version, "/v2/a/b/manifests/1.0": manifest, "/v2/a/blobs/sha256:0": blob, "/v2/a/blobs/uploads/": upload,
		"/v2/a/blobs/uploads/id": upload, "/v2/manifests/manifests/manifests": manifest, "/v2/a/tags/list": tags,
		"/v2": 0, "/v2/file.tgz": 0, "/v2/a/blobs/picture.png": 0, "/v2/manifests/1": 0, "/v1/a/manifests/1": 0,
	} {
		if c, ok := parseCall(path); ok != (want != 0) || ok && c.resource != want {
			t.Errorf("%s is %+v, %t", path, c, ok)
		}
	}
}

// The policy judges our reading of a name, and the store fetches by its library's. They must agree.
func FuzzReference(f *testing.F) {
	f.Add("registry-1.docker.io", "/v2/postgres/manifests/16", "")
	f.Add("[::1]:5000", "/v2/a/b/manifests/sha256:"+strings.Repeat("0", 64), "")
	f.Add("mirror.test", "/v2/a__b/c-d/manifests/V1", "ghcr.io:443")
	f.Add("localhost", "/v2/a/b/manifests/1", "")
	f.Fuzz(func(t *testing.T, registry, path, namespace string) {
		c, ok := parseCall(path)
		ref, err := c.reference(registry, namespace)
		if !ok || err != nil || c.resource != manifest {
			return
		}
		text := ref.String()
		if again, err := imagename.ParseReference(text); err != nil || again != ref || len(text) > 400 {
			t.Fatalf("%q came back as %+v, %v", text, again, err)
		}
		if _, err := url.Parse("https://" + text); err != nil || strings.ContainsAny(text, " \n'\"$`\\;&|<>()*?%") {
			t.Fatalf("%q is no plain word", text)
		}
		if theirs, err := name.ParseReference(text); err == nil {
			if got := strings.TrimPrefix(theirs.Name(), "index."); got != strings.TrimPrefix(text, "index.") {
				t.Fatalf("%q is %q to the library", text, got)
			}
		}
	})
}
