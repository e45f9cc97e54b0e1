package jail

import (
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// Stage is where the parts of overlays are attached, since older kernels take
// them only by path. It covers the host's /tmp, so open every Source first.
type Stage struct {
	parts int
}

const stagePath = "/tmp"

// NewStage makes the stage.
func NewStage(size int64) (*Stage, error) {
	mount, err := Tmpfs(size, "0755", 0)
	if err != nil {
		return nil, err
	}
	return &Stage{}, mount.Attach(stagePath)
}

func (s *Stage) next() string {
	s.parts++
	return stagePath + "/" + strconv.Itoa(s.parts)
}

// Overlay shows lower with its changes kept in the upper and work folders of layer.
func (s *Stage) Overlay(lower, layer Mount) (Mount, error) {
	at := s.next()
	if err := layer.Attach(at); err != nil {
		return -1, err
	}
	// The kernel would flush the whole file system under the layer when the
	// sandbox ends, unless it is volatile. A volatile overlay leaves this mark.
	if err := os.RemoveAll(at + "/work/work"); err != nil {
		return -1, fmt.Errorf("clearing the layer's work folder: %w", err)
	}
	return s.overlay(lower, 0, "", "upperdir="+at+"/upper", "workdir="+at+"/work", "volatile")
}

// Scribble shows lower with its changes kept on the stage, in memory.
func (s *Stage) Scribble(lower Mount) (Mount, error) {
	upper, work := s.next(), s.next()
	for _, folder := range []string{upper, work} {
		if err := unix.Mkdir(folder, 0o755); err != nil {
			return -1, err
		}
	}
	return s.overlay(lower, 0, "", "upperdir="+upper, "workdir="+work)
}

// Glass shows lower read-only. Unlike a read-only bind, it gives the folder's
// sockets and FIFOs new identities, which lead to no process of the host.
func (s *Stage) Glass(lower Mount) (Mount, error) {
	empty := s.next() // an overlay without an upper needs two lower layers
	if err := unix.Mkdir(empty, 0o755); err != nil {
		return -1, err
	}
	// Without xino, a folder would get a new inode number each time it is refreshed.
	return s.overlay(lower, ReadOnly, ":"+empty, "xino=on")
}

func (s *Stage) overlay(lower Mount, attributes int, moreLowers string, options ...string) (Mount, error) {
	at := s.next()
	if err := lower.Attach(at); err != nil {
		return -1, err
	}
	return NewMount("overlay", attributes|unix.MOUNT_ATTR_NODEV, append([]string{"userxattr", "lowerdir=" + at + moreLowers}, options...)...)
}
