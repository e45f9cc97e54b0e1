package image

import (
	"fmt"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
)

const (
	digestPrefix = "sha256:"
	digestLength = 64
	// ShortDigest is the least of a digest's hex digits that can name an image.
	ShortDigest = 12
	maxName     = 512
)

func isHex(s string) bool { return strings.Trim(s, "0123456789abcdef") == "" }

func isDigest(s string) bool {
	hex, ok := strings.CutPrefix(s, digestPrefix)
	return ok && len(hex) == digestLength && isHex(hex)
}

// parseName reads a registry reference, and returns with it the one spelling
// under which the store keeps it: the shortest.
func parseName(text string) (name.Reference, string, error) {
	ref, err := name.ParseReference(text)
	if err != nil || len(text) > maxName || strings.ContainsAny(text[:1], "./-") || strings.Contains(text, "://") {
		return nil, "", fmt.Errorf(
			"%.100q is not an image name; write one like debian:12, registry.example.com/team/app:1.0 or my-setup, in lower case", text)
	}
	short := ref.Name()
	if rest, ok := strings.CutPrefix(short, name.DefaultRegistry+"/"); ok {
		first, below, _ := strings.Cut(rest, "/")
		switch {
		case first == "library" && !strings.Contains(below, "/"):
			short = below
		case !strings.Contains(first, ".") && first != "localhost":
			short = rest
		}
	}
	short = strings.TrimSuffix(short, ":"+name.DefaultTag)
	if short == Host || strings.HasPrefix(short, digestPrefix) {
		return nil, "", fmt.Errorf("%s cannot name a stored image: `host` is this machine's own system, and sha256:… is a digest", text)
	}
	return ref, short, nil
}

// parseNewName checks a name that the user gives to an image of their own.
func parseNewName(text string) (string, error) {
	ref, short, err := parseName(text)
	if _, pinned := ref.(name.Digest); pinned {
		return "", fmt.Errorf("%s names a digest, which only a pull can prove; leave out the @ and what follows", text)
	}
	return short, err
}

// repositoryOf takes the tag or the digest off a name.
func repositoryOf(short string) string {
	short, _, _ = strings.Cut(short, "@")
	if colon := strings.LastIndex(short, ":"); colon > strings.LastIndex(short, "/") {
		return short[:colon]
	}
	return short
}
