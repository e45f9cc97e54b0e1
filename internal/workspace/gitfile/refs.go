package gitfile

import (
	"crypto/sha1"
	"crypto/sha256"
	"errors"
	"hash"
	"strings"
)

// Hash is a repository's hash function, given by the bytes in an object id.
// Ids are passed around as lower-case hex.
type Hash int

// The hash functions of git.
const (
	SHA1   Hash = sha1.Size
	SHA256 Hash = sha256.Size
)

// Hash returns the hash function that a repository's settings choose.
func (c Config) Hash() Hash {
	if c.Get("extensions.objectformat") == "sha256" {
		return SHA256
	}
	return SHA1
}

func (h Hash) new() hash.Hash {
	if h == SHA256 {
		return sha256.New()
	}
	return sha1.New()
}

// IsID reports whether s is an object id.
func (h Hash) IsID(s string) bool {
	return len(s) == 2*int(h) && strings.Trim(s, "0123456789abcdef") == ""
}

// SymbolicPrefix starts the value of a ref that names another ref.
const SymbolicPrefix = "ref: "

// ParseRef returns the value in a loose ref: an id, or SymbolicPrefix and a name.
func ParseRef(data []byte, h Hash) (value string, ok bool) {
	value = strings.TrimRight(string(data), " \t\r\n")
	if name, symbolic := strings.CutPrefix(value, SymbolicPrefix); symbolic {
		return value, ValidRefName(name)
	}
	return value, h.IsID(value)
}

const maxRefName = 1000

// ValidRefName reports whether git takes name for a ref below refs/.
func ValidRefName(name string) bool {
	rest, ok := strings.CutPrefix(name, "refs/")
	if !ok || len(name) > maxRefName || strings.HasSuffix(name, ".") || strings.Contains(name, "..") || strings.Contains(name, "@{") ||
		strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || strings.ContainsRune("\x7f~^:?*[\\", r) }) {
		return false
	}
	for part := range strings.SplitSeq(rest, "/") {
		if part == "" || len(part) > 250 || part[0] == '.' || strings.HasSuffix(part, ".lock") {
			return false
		}
	}
	return true
}

// ParsePackedRefs returns the id of each ref in a packed-refs file.
func ParsePackedRefs(data []byte, h Hash) (map[string]string, error) {
	refs := map[string]string{}
	for line := range strings.Lines(string(data)) {
		if line[0] == '#' || line[0] == '^' {
			continue
		}
		id, name, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
		if !h.IsID(id) || !ValidRefName(name) {
			return nil, errors.New("packed-refs is damaged")
		}
		refs[name] = id
	}
	return refs, nil
}

// withoutPackedRefs returns a packed-refs file less the refs that drop accepts.
func withoutPackedRefs(data []byte, drop func(name string) bool) []byte {
	out, dropping := []byte(nil), false
	for line := range strings.Lines(string(data)) {
		// A line that starts with ^ belongs to the tag before it.
		if line[0] != '^' {
			_, name, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
			dropping = line[0] != '#' && drop(name)
		}
		if !dropping {
			out = append(out, line...)
		}
	}
	return out
}
