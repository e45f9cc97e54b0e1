package docker

import (
	"path"
	"strings"
)

// IsUsualSocket reports whether clients look for an engine at a path: the system's socket, or that of a rootless one.
func IsUsualSocket(name string) bool {
	if !strings.HasSuffix(name, "/docker.sock") {
		return false
	}
	folder := strings.TrimPrefix(path.Dir(name), "/var")
	return folder == Run || path.Dir(folder) == Run+"/user"
}
