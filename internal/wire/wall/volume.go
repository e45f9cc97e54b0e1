package wall

import (
	"path"
	"slices"
	"strings"
	"unicode"

	"github.com/glassroom-sandbox/glassroom/internal/base/errclass"
	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
)

// Volume makes a Share one that other sandboxes write too, and that is in no snapshot.
type Volume struct {
	// ID tells it from others across a restore.
	ID string
	// Ledger is the host's file that counts its bytes, which Quota bounds. See package ledger.
	Ledger string
	Quota  int64
}

// VolumeMode is the mode that an entry of a volume gets for the one that was asked for. It has no
// set-id bit, and never shuts out the server, which may be an ordinary user.
func VolumeMode(mode uint32, isFolder bool) uint32 {
	if isFolder {
		return mode&0o1777 | 0o700
	}
	return mode&0o1777 | 0o400
}

const (
	// MaxVolumes is how many one sandbox may have.
	MaxVolumes      = 16
	maxVolumeTarget = 1024
	maxName         = 255
)

var (
	// kernelFolders can have no volume in them.
	kernelFolders = []string{"/proc", "/sys", "/dev"}
	// systemFolders can, but cannot be covered by one.
	systemFolders = []string{
		"/bin", "/etc", "/home/user", "/lib", "/lib64", "/root", "/run", "/sbin", "/tmp", "/usr/bin", "/usr/lib", "/usr/sbin", "/var/tmp",
	}
)

// NotAFolder ends a wall's complaint about a name on the way to a volume, which only the wall can look at.
const NotAFolder = " is a file or a link; choose another path"

// CheckVolumeTargets says why no sandbox could have volumes at these places. The error matches errclass.ErrDenied.
func CheckVolumeTargets(targets []string) error {
	if len(targets) > MaxVolumes {
		return errclass.Denied("a sandbox can have %d volumes, not %d; mount fewer", MaxVolumes, len(targets))
	}
	for i, target := range targets {
		covers := func(folder string) bool { return subpath.Within(folder, target) }
		switch {
		case !isPlainPath(target):
			return errclass.Denied("%.100q is no place for a volume; give a plain absolute path of at most %d bytes, such as /mnt/data",
				target, maxVolumeTarget)
		case subpath.Within(target, kernelFolders...) || slices.ContainsFunc(systemFolders, covers):
			return errclass.Denied("%s is the sandbox's own; mount the volume in a folder such as /mnt/data or /home/user/data", target)
		case subpath.Within(target, targets[:i]...) || slices.ContainsFunc(targets[:i], covers):
			return errclass.Denied("%s overlaps another volume; mount each in a folder of its own", target)
		}
	}
	return nil
}

func isPlainPath(p string) bool {
	tooLong := func(name string) bool { return len(name) > maxName }
	return path.IsAbs(p) && path.Clean(p) == p && len(p) <= maxVolumeTarget &&
		!strings.ContainsFunc(p, unicode.IsControl) && !slices.ContainsFunc(strings.Split(p, "/"), tooLong)
}
