// Package docker finds the programs that make up a Docker engine, on the host or in an image. It runs on the host.
package docker

import (
	"fmt"
	"path"
	"slices"
	"strings"
)

// Install says how to get the programs.
const Install = "on Debian and Ubuntu, `apt install docker.io` has them all, and no engine needs to run"

// usualFolders are searched after PATH, which for most users lacks the sbin folders.
var usualFolders = []string{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin", "/usr/libexec/docker"}

// pluginFolders are where the docker command looks for Compose, besides the home folder.
var pluginFolders = []string{
	"/usr/local/lib/docker/cli-plugins", "/usr/local/libexec/docker/cli-plugins", "/usr/lib/docker/cli-plugins",
	"/usr/libexec/docker/cli-plugins",
}

// Programs has the path of each program.
type Programs struct {
	Docker, Dockerd, Containerd, Shim, Runc, Proxy, Iptables string
	// Compose is optional. It is empty, a plugin of the docker command, or a docker-compose on PATH.
	Compose string
}

// MissingError names the programs that a root lacks.
type MissingError struct{ Names []string }

func (e *MissingError) Error() string {
	return fmt.Sprintf("Docker's programs are missing: %s; %s", strings.Join(e.Names, ", "), Install)
}

// Find looks in the folders of searchPath, which is a value of PATH, and then in the usual ones. isProgram reports whether
// an absolute path leads to an executable file in the root. With a *MissingError, the result has those that were found.
func Find(searchPath string, isProgram func(path string) bool) (Programs, error) {
	folders := slices.Concat(slices.DeleteFunc(strings.Split(searchPath, ":"), func(s string) bool { return !path.IsAbs(s) }), usualFolders)
	var missing []string
	need := func(name string) string {
		found := search(name, folders, isProgram)
		if found == "" {
			missing = append(missing, name)
		}
		return found
	}
	p := Programs{
		Docker: need("docker"), Dockerd: need("dockerd"), Containerd: need("containerd"), Shim: need("containerd-shim-runc-v2"),
		Runc: need("runc"), Proxy: need("docker-proxy"), Iptables: need("iptables-legacy"),
		Compose: search("docker-compose", slices.Concat(pluginFolders, folders), isProgram),
	}
	if missing != nil {
		return p, &MissingError{missing}
	}
	return p, nil
}

func search(name string, folders []string, isProgram func(string) bool) string {
	for _, folder := range folders {
		if file := path.Join(folder, name); isProgram(file) {
			return file
		}
	}
	return ""
}

// ComposeIsPlugin reports whether `docker compose` finds Compose by itself.
func (p Programs) ComposeIsPlugin() bool { return slices.Contains(pluginFolders, path.Dir(p.Compose)) }
