package observe

import (
	"errors"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
)

const credentialReason = "credentials are not shared"

// homeCredentials contain keys, and no ordinary job opens them.
var homeCredentials = []string{
	".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker/config.json", ".config/gcloud", ".config/gh", ".config/op",
	".git-credentials", ".password-store", ".local/share/keyrings", ".vault-token", ".terraform.d/credentials.tfrc.json",
	".pypirc", ".mozilla", ".config/google-chrome/Default", ".bash_history", ".zsh_history",
}

// startCredentials contain keys too, but many programs look for them on every start.
var startCredentials = []string{".npmrc", ".netrc", ".pgpass"}

var systemCredentials = []string{
	"/etc/shadow", "/etc/gshadow", "/etc/sudoers", "/etc/ssl/private", "/root/.ssh", "/run/secrets", "/var/run/secrets",
	"/run/docker.sock", "/var/run/docker.sock",
}

func (j *Judge) isCredential(name string) bool {
	return j.inHome(name, homeCredentials...) || j.inHome(name, startCredentials...) ||
		subpath.Within(name, j.State) || subpath.Within(name, systemCredentials...)
}

// inHome reports whether a path lies in one of the home's named files or folders.
func (j *Judge) inHome(name string, folders ...string) bool {
	rest, ok := strings.CutPrefix(name, j.Spec.Root.Home+"/")
	return ok && subpath.Within(rest, folders...)
}

func (j *Judge) existsOnHost(name string) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	exists, ok := j.onHost[name]
	if !ok {
		exists = findOnHost(name) == present
		remember(&j.onHost, remembered, name, exists)
	}
	return exists
}

func (j *Judge) isFolderOnHost(name string) bool { return j.existsOnHost(name + "/.") }

// presence is what is known of a path on the host.
type presence int

const (
	absent presence = iota
	present
	unknown // the way to it is closed to us, or leaves this machine
)

// findOnHost looks for a path that a workload chose. It opens no file, and goes one
// name at a time so as to enter only local file systems: an automounter or a network
// mount would carry the name off the machine.
func findOnHost(name string) presence {
	const flags = unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC
	at, err := unix.Open("/", flags, 0)
	if err != nil {
		return unknown
	}
	defer func() { unix.Close(at) }()
	var link [unix.PathMax]byte
	for steps, links := splitPath(name), 0; len(steps) > 0; {
		if links > subpath.MaxLinks || !rawfs.OnLocalDisk(at) {
			return unknown
		}
		next, err := unix.Openat(at, steps[0], flags, 0)
		if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ENAMETOOLONG) {
			return absent
		}
		if err != nil {
			return unknown
		}
		steps = steps[1:]
		if n, err := unix.Readlinkat(next, "", link[:]); err == nil {
			steps, links = append(splitPath(string(link[:n])), steps...), links+1
			unix.Close(next)
			continue
		}
		unix.Close(at)
		at = next
	}
	return present
}

// splitPath returns the names in a path. The first of an absolute one is "/".
func splitPath(name string) []string {
	steps := strings.FieldsFunc(name, func(r rune) bool { return r == '/' })
	if path.IsAbs(name) {
		return append([]string{"/"}, steps...)
	}
	return steps
}
