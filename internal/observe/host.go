package observe

import (
	"strings"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/isolation"
)

// homeCredentials hold keys, and no ordinary job opens them. Files such as
// .npmrc and .netrc are left out: their tools look for them on every start.
var homeCredentials = []string{
	".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker/config.json", ".config/gcloud", ".config/gh", ".config/op",
	".git-credentials", ".password-store", ".local/share/keyrings", ".vault-token", ".terraform.d/credentials.tfrc.json",
	".pypirc", ".pgpass", ".mozilla", ".config/google-chrome/Default", ".bash_history", ".zsh_history",
}

var systemCredentials = []string{
	"/etc/shadow", "/etc/gshadow", "/etc/sudoers", "/etc/ssl/private", "/root/.ssh", "/run/secrets", "/var/run/secrets",
	"/run/docker.sock", "/var/run/docker.sock",
}

func (j *Judge) isCredential(name string) bool {
	if rest, ok := strings.CutPrefix(name, j.Spec.Root.Home+"/"); ok && within(rest, homeCredentials...) {
		return true
	}
	return isolation.Within(name, j.State) || within(name, systemCredentials...)
}

func (j *Judge) existsOnHost(name string) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	exists, ok := j.onHost[name]
	if !ok {
		if j.onHost == nil || len(j.onHost) >= remembered {
			j.onHost = map[string]bool{}
		}
		exists = existsLocally(name)
		j.onHost[name] = exists
	}
	return exists
}

// existsLocally looks for a clean path that a workload chose. It opens no file,
// follows no link and enters only local file systems: an automounter or a
// network mount would carry the name off the machine.
func existsLocally(name string) bool {
	const flags = unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC
	at, err := unix.Open("/", flags, 0)
	if err != nil {
		return false
	}
	defer func() { unix.Close(at) }()
	for step := range strings.SplitSeq(strings.TrimPrefix(name, "/"), "/") {
		if !isLocal(at) {
			return false
		}
		next, err := unix.Openat(at, step, flags, 0)
		if err != nil {
			return false
		}
		unix.Close(at)
		at = next
	}
	return true
}

func isLocal(folder int) bool {
	const zfsMagic = 0x2fc12fc1
	var fs unix.Statfs_t
	if unix.Fstatfs(folder, &fs) != nil {
		return false
	}
	switch fs.Type {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.TMPFS_MAGIC,
		unix.OVERLAYFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC, zfsMagic:
		return true
	}
	return false
}
