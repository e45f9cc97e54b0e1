package overlay

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/credential/judge"
)

// mount is what both kinds of overlay have. Paths are relative to its top.
type mount struct {
	share *wall.Share
	// project is the host's folder. view is the overlay, or -1 before it is mounted.
	project, view folder
	context       int
	judge         *judge.Judge
	covers        *Covers // nil if the share has none
}

func openMount(share *wall.Share, hiding *judge.Judge) (m mount, err error) {
	m = mount{share: share, view: -1, judge: hiding}
	if m.project, err = openFolder(share.Source); err == nil && share.Covers != "" {
		m.covers, err = OpenCovers(share)
	}
	return m, err
}

// attach finds the overlay in the sandbox's root, before any workload runs.
func (m *mount) attach(root folder, context int) error {
	view, err := rawfs.Open(int(root), m.share.Target, unix.O_PATH, rawfs.InRoot)
	if err != nil {
		return &os.PathError{Op: "open", Path: m.share.Target, Err: err}
	}
	m.view, m.context = folder(view), context
	return nil
}

func (m *mount) close() {
	m.project.close()
	m.view.close()
	if m.covers != nil {
		m.covers.Close()
	}
}

// forget drops the names that are not in use, as the kernel does whenever a file system
// is reconfigured. The owner of the jail's user namespace may ask for that. It waits
// for an expedited RCU grace period, which disturbs every processor, so it is not for
// each call.
func (m *mount) forget() error {
	var err error
	if m.share.Mode == wall.ReadOnly {
		err = unix.FsconfigSetFlag(m.context, "ro") // or it would be asked to become writable
	}
	if err == nil {
		err = unix.FsconfigReconfigure(m.context)
	}
	if err != nil {
		return fmt.Errorf("refreshing %s: %w; use `isolation: gvisor`", m.share.Target, err)
	}
	return nil
}

// look returns what the overlay shows at a path, and whether the project has something else.
func (m *mount) look(path string) (seen *entry, differs bool, err error) {
	e, err := m.view.stat(path)
	switch {
	case errors.Is(err, unix.ELOOP):
		return nil, false, errLink
	case errors.Is(err, unix.EXDEV):
		return &e, false, nil // a mask, or in one
	}
	if m.covers.hasFolder(path) {
		differs, err := m.covers.followFolder(path)
		return &e, differs, err
	} else if m.covers.has(path) {
		return &e, false, nil // screen has seen to it
	}
	now, err := m.project.stat(path)
	return &e, e.version() != now.version() || errors.Is(err, unix.ELOOP), nil
}

// lookAfresh returns what the overlay shows at a path once it has forgotten its names.
func (m *mount) lookAfresh(path string) (*entry, error) {
	if err := m.forget(); err != nil {
		return nil, err
	}
	seen, _, err := m.look(path)
	return seen, err
}
