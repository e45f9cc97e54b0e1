package registry

import (
	"cmp"
	"errors"
	"net/http"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/imagename"
)

// resource is what a request of the registry API is about.
type resource int

const (
	version resource = iota + 1
	catalog
	tags
	referrers
	manifest
	blob
	upload
)

// call is a request's path, taken apart but not yet checked.
type call struct {
	resource resource
	// path is the repository's, and id a tag or a digest.
	path, id string
}

// parseCall reports whether a path is one of the registry API. Many other APIs start with /v2/ too.
func parseCall(path string) (call, bool) {
	rest, ok := strings.CutPrefix(path, "/v2/")
	switch {
	case !ok:
		return call{}, false
	case rest == "":
		return call{resource: version}, true
	case rest == "_catalog":
		return call{resource: catalog}, true
	}
	rest, id := cutLast(rest)
	repository, word := cutLast(rest)
	c := call{path: repository, id: id}
	switch above, before := cutLast(repository); {
	case word == "manifests" && (imagename.IsTag(id) || strings.HasPrefix(id, "sha")):
		c.resource = manifest
	case word == "blobs" && strings.HasPrefix(id, "sha256:"):
		c.resource = blob
	case word == "referrers" && strings.HasPrefix(id, "sha256:"):
		c.resource = referrers
	case word == "tags" && id == "list":
		c.resource = tags
	case word == "blobs" && id == "uploads":
		c.resource = upload
	case word == "uploads" && before == "blobs":
		c.resource, c.path = upload, above
	}
	return c, c.resource != 0 && c.path != ""
}

func cutLast(path string) (before, last string) {
	slash := strings.LastIndexByte(path, '/')
	return path[:max(slash, 0)], path[slash+1:]
}

// IsAPI reports whether a request is one for a registry.
func IsAPI(r *http.Request) bool {
	_, ok := parseCall(r.URL.EscapedPath())
	return ok
}

// reference checks the names in a call to a registry. namespace is containerd's name for the one that a mirror stands for.
func (c call) reference(registry, namespace string) (ref imagename.Reference, err error) {
	if registry = cmp.Or(namespace, registry); strings.Contains(registry, "/") {
		return ref, errors.New("the registry is not HOST or HOST:PORT")
	}
	if ref.Repository, err = imagename.ParseRepository(registry + "/" + c.path); err != nil {
		return ref, err
	}
	switch {
	case c.resource != manifest && c.resource != blob:
	case imagename.IsDigest(c.id):
		ref.Digest = c.id
	case imagename.IsTag(c.id):
		ref.Tag = c.id
	default:
		err = errors.New("the name ends in neither a tag nor a SHA-256 digest")
	}
	return ref, err
}
