package jailed

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/fsmount"
)

// Stage is where the parts of overlays are attached, since older kernels take
// them only by path. It covers the host's /tmp, so open every Source first.
type Stage struct {
	parts int
}

const stagePath = "/tmp"

// NewStage makes the stage.
func NewStage(size int64) (*Stage, error) {
	mount, err := fsmount.Tmpfs(size, "0755", 0)
	if err != nil {
		return nil, err
	}
	return &Stage{}, mount.Attach(stagePath)
}

func (s *Stage) next() string {
	s.parts++
	return stagePath + "/" + strconv.Itoa(s.parts)
}

// Overlay shows lowers, the first on top, with their changes kept in the upper and work folders of layer.
func (s *Stage) Overlay(lowers []fsmount.Mount, layer fsmount.Mount) (fsmount.Mount, error) {
	at := s.next()
	if err := layer.Attach(at); err != nil {
		return -1, err
	}
	// The kernel would flush the whole file system under the layer when the
	// sandbox ends, unless it is volatile. A volatile overlay leaves this mark.
	if err := os.RemoveAll(at + "/work/work"); err != nil {
		return -1, fmt.Errorf("clearing the layer's work folder: %w", err)
	}
	return s.overlay(lowers, 0, "upperdir="+at+"/upper", "workdir="+at+"/work", "volatile")
}

// ScratchOverlay shows lower with its changes kept on the stage, in memory.
func (s *Stage) ScratchOverlay(lower fsmount.Mount) (fsmount.Mount, error) {
	upper, work := s.next(), s.next()
	for _, folder := range []string{upper, work} {
		if err := unix.Mkdir(folder, 0o755); err != nil {
			return -1, err
		}
	}
	return s.overlay([]fsmount.Mount{lower}, 0, "upperdir="+upper, "workdir="+work)
}

// ReadOnlyOverlay shows lowers read-only. Unlike a read-only bind, it gives the folder's
// sockets and FIFOs new identities, which lead to no process of the host.
func (s *Stage) ReadOnlyOverlay(lowers []fsmount.Mount) (fsmount.Mount, error) {
	if len(lowers) == 1 { // an overlay without an upper needs two
		empty, err := fsmount.Tmpfs(1<<12, "0755", fsmount.ReadOnly)
		if err != nil {
			return -1, err
		}
		lowers = append(lowers, empty)
	}
	// Without xino, a folder would get a new inode number each time it is refreshed.
	return s.overlay(lowers, fsmount.ReadOnly, "xino=on")
}

func (s *Stage) overlay(lowers []fsmount.Mount, attributes int, options ...string) (fsmount.Mount, error) {
	places := make([]string, len(lowers))
	for i, lower := range lowers {
		places[i] = s.next()
		if err := lower.Attach(places[i]); err != nil {
			return -1, err
		}
	}
	options = append([]string{"userxattr", "lowerdir=" + strings.Join(places, ":")}, options...)
	return fsmount.New("overlay", attributes|unix.MOUNT_ATTR_NODEV, options...)
}
