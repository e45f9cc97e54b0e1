package gitfile

import (
	"bytes"
	"strings"
)

// LFSObject returns the SHA-256 of the content that a blob stands for, if it is a pointer of Git LFS.
func LFSObject(blob []byte) string {
	rest, isPointer := bytes.CutPrefix(blob, []byte("version https://git-lfs.github.com/spec/v1\noid sha256:"))
	if sum, size, _ := bytes.Cut(rest, []byte("\nsize ")); isPointer && len(size) < 22 && SHA256.IsID(string(sum)) {
		return string(sum)
	}
	return ""
}

// LFSPath returns where a git folder keeps the content with this SHA-256.
func LFSPath(sum string) string { return "lfs/objects/" + sum[:2] + "/" + sum[2:4] + "/" + sum }

// IsLFSHook reports whether a hook is one that git-lfs installs whenever it runs.
func IsLFSHook(name string, script []byte) bool {
	lines := strings.Split(strings.TrimSpace(string(script)), "\n")
	return len(lines) == 3 && strings.HasPrefix(lines[1], "command -v git-lfs ") && lines[2] == "git lfs "+name+` "$@"`
}
