package imagename

import (
	"cmp"
	"fmt"
	"strings"
)

const maxTag = 128

// Reference is an image's name: a repository, and either a tag or a digest.
type Reference struct {
	Repository  Name
	Tag, Digest string
}

// ParseReference reads a name as Docker takes it, such as postgres:16 or ghcr.io/acme/app@sha256:….
func ParseReference(text string) (ref Reference, err error) {
	repository, digest, pinned := strings.Cut(text, "@")
	tag := "latest"
	if colon := strings.LastIndexByte(repository, ':'); colon > strings.LastIndexByte(repository, '/') {
		repository, tag = repository[:colon], repository[colon+1:]
	}
	if !IsTag(tag) || pinned && !IsDigest(digest) {
		return ref, fmt.Errorf("%.300q does not end in a tag or a SHA-256 digest", text)
	}
	if first, _, nested := strings.Cut(repository, "/"); !nested || !strings.ContainsAny(first, ".:") && first != "localhost" {
		repository = Hub + "/" + repository
	}
	if ref.Digest = digest; !pinned {
		ref.Tag = tag
	}
	ref.Repository, err = ParseRepository(repository)
	return ref, err
}

// String is the name in full, with its registry.
func (r Reference) String() string {
	if r.Digest != "" {
		return r.Repository.String() + "@" + r.Digest
	}
	return r.Repository.String() + ":" + cmp.Or(r.Tag, "latest")
}

// IsTag reports whether text is a tag.
func IsTag(text string) bool {
	const allowed = alphanumeric + "ABCDEFGHIJKLMNOPQRSTUVWXYZ_.-"
	return text != "" && len(text) <= maxTag && strings.Trim(text, allowed) == "" && text[0] != '.' && text[0] != '-'
}

// IsDigest reports whether text is a SHA-256 digest.
func IsDigest(text string) bool {
	hex, ok := strings.CutPrefix(text, "sha256:")
	return ok && len(hex) == 64 && strings.Trim(hex, "0123456789abcdef") == ""
}
