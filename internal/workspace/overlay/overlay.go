// Package overlay keeps a sandbox's kernel overlays in step with the host, which
// goes on changing the folders beneath them. It runs on the host, before each of
// the sandbox's calls that names a file.
//
// An overlay remembers every name that it has looked up, so each name is compared with
// the host's folder, and the overlay is made to forget when they differ. That needs no
// inotify. It cannot forget a name that is in use: an open file, a working folder, a
// mount point, or a folder above one of those. That is also what keeps masks in place.
//
// The names that this package is given come from the sandbox, and need not be those
// that the kernel goes on to use. No wall depends on them.
package overlay

import (
	"errors"
	"fmt"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/credential/judge"
)

// Call is one name in a call that is about to be made.
type Call struct {
	// Path is absolute, inside the sandbox, and need not be clean.
	Path string
	Use  wall.Use
	// Follow says that a link in the last place is followed.
	Follow bool
	// Opens says that a Read opens the file or folder, and does not just enter it.
	Opens bool
}

// Mounted is a share that is an overlay, and a descriptor that reconfigures it.
type Mounted struct {
	Share   *wall.Share
	Context int
}

// follower is an overlay of either kind. Paths are relative to its top, and errLink
// is the answer for one that has a link in it.
type follower interface {
	before(path string, call Call) error
	beforeProgram() error
	// refresh returns what the overlay shows at a path, once that is up to date.
	refresh(path string) (*entry, error)
	close()
}

// Set is the overlays of one sandbox. It is not safe for concurrent use. An error
// from one of its methods means that they can no longer follow the host.
type Set struct {
	root    folder
	shares  []wall.Share
	mounted []Mounted
	// followers are by their place in the sandbox.
	followers   map[string]follower
	hasReadOnly bool
	judge       *judge.Judge
}

// OpenJudge returns the judge of a sandbox's shares, for the host.
func OpenJudge(spec *wall.Spec) (*judge.Judge, error) {
	var roots []judge.Root
	for _, share := range spec.Judged() {
		roots = append(roots, judge.Root{Path: share.Source, As: share.Target})
	}
	return judge.Open(spec.Hiding, roots...)
}

// Open takes over the overlays of the jail whose process is pid, and their
// descriptors, even if it fails.
func Open(pid int, spec *wall.Spec, mounted []Mounted) (*Set, error) {
	s := &Set{root: -1, shares: spec.Shares, mounted: mounted, followers: map[string]follower{}}
	if err := s.open(pid, spec); err != nil {
		s.Close()
		return nil, fmt.Errorf("following the host's changes: %w", err)
	}
	return s, nil
}

func (s *Set) open(pid int, spec *wall.Spec) error {
	root, err := unix.Open(fmt.Sprintf("/proc/%d/root", pid), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	s.root = folder(root)
	if s.judge, err = OpenJudge(spec); err != nil {
		return err
	}
	for _, m := range s.mounted {
		if err := s.add(m, spec.Limits.Disk); err != nil {
			return err
		}
	}
	for _, share := range spec.Judged() {
		if info, err := os.Stat(share.Source); share.Mode != wall.WriteThrough || err != nil || !info.IsDir() {
			continue
		}
		d := &direct{own: map[string]bool{}, ownMoved: map[version]bool{}}
		s.followers[share.Target] = d
		if d.mount, err = openMount(share, s.judge); err == nil {
			err = d.attach(s.root, -1)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Set) add(m Mounted, room int64) error {
	if m.Share.Mode == wall.CopyOnWrite {
		l, err := openLayered(m.Share, s.judge, room)
		if err != nil {
			return err
		}
		s.followers[m.Share.Target] = l
		return l.attach(s.root, m.Context)
	}
	opened, err := openMount(m.Share, s.judge)
	r := &readOnly{opened, map[string]rights{}}
	if s.followers[m.Share.Target], s.hasReadOnly = r, true; err != nil {
		return err
	}
	return r.attach(s.root, m.Context)
}

// Close lets go of the overlays, which the kernel takes down only then.
func (s *Set) Close() {
	for _, f := range s.followers {
		f.close()
	}
	for _, m := range s.mounted {
		unix.Close(m.Context)
	}
	if s.judge != nil {
		s.judge.Close()
	}
	s.root.close()
}

// IsEmpty reports whether the sandbox has no folder of the host's.
func (s *Set) IsEmpty() bool { return len(s.followers) == 0 }

// BeforeProgram comes before a program starts, so that it sees the host's folders as
// they are, even in calls for which Before is not called.
func (s *Set) BeforeProgram() error {
	for _, f := range s.followers {
		if err := f.beforeProgram(); err != nil {
			return err
		}
	}
	return nil
}

// Before readies the overlays for a call, so that the name leads to what the host has
// now. Where there is a layer, it also makes git's state the layer's own, and keeps
// what a change starts from. If refusal is not zero, the call must not be made. If instead is set
// too, an open may be answered with that content, and otherwise the call fails.
func (s *Set) Before(call Call) (refusal unix.Errno, instead []byte, err error) {
	err = s.before(call)
	if refused, ok := errors.AsType[refusedError](err); ok {
		return refused.errno, refused.instead, nil
	}
	return 0, nil, err
}

func (s *Set) before(call Call) error {
	if !path.IsAbs(call.Path) {
		return nil
	}
	// Most paths have no link in them.
	clean := path.Clean(call.Path)
	f, name := s.followerOf(clean)
	if f != nil && !strings.Contains(call.Path+"/", "/../") {
		if err := f.before(name, call); !errors.Is(err, errLink) {
			return err
		}
	}
	// A layer may be stale to a read through a link from outside, but git's state may not.
	if f == nil && !s.hasReadOnly && call.Use == wall.UseRead && path.Base(clean) != "HEAD" {
		return nil
	}
	resolved, err := s.resolve(call.Path, call.Follow)
	if f, name = s.followerOf(resolved); f == nil || err != nil {
		return err
	}
	if err := f.before(name, call); !errors.Is(err, errLink) {
		return err
	}
	return nil
}

// followerOf returns the overlay that a clean path is in, if no other share covers
// it, and the path relative to that.
func (s *Set) followerOf(file string) (follower, string) {
	innermost := ""
	for i := range s.shares {
		if target := s.shares[i].Target; len(target) > len(innermost) && subpath.Within(file, target) {
			innermost = target
		}
	}
	return s.followers[innermost], strings.TrimPrefix(file[len(innermost):], "/")
}

// refusedError fails one call, and leaves the sandbox running.
type refusedError struct {
	errno   unix.Errno
	instead []byte
}

func (e refusedError) Error() string { return e.errno.Error() }

func refuse(cause error) error {
	if errno, ok := errors.AsType[unix.Errno](cause); ok {
		return refusedError{errno: errno}
	}
	return refusedError{errno: unix.EIO}
}
