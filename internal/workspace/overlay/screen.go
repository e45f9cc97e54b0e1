package overlay

import (
	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/credential/judge"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/hide"
)

// Covers and masks keep from the sandbox the credentials that are there at the start. This file is for those
// that the host writes later. It stops every program that does not set out to get past it, and is no wall.

// hostPath is the judge's name for a path.
func (m *mount) hostPath(path string) string { return m.share.Source + "/" + path }

// isHidden reports whether the policy's own patterns hide a path.
func (m *mount) isHidden(path string, isDir bool) bool {
	kind := uint32(unix.S_IFREG)
	if isDir {
		kind = unix.S_IFDIR
	}
	return m.isMasked(path) || m.judge.Class(m.hostPath(path), kind) == hide.Always
}

func (m *mount) isMasked(path string) bool { return subpath.Within(path, m.share.Masked...) }

// examine is quick for the many files whose names say that they are no credential.
func (m *mount) examine(path string) judge.Verdict {
	if path == "" || !m.covers.has(path) && m.judge.Class(m.hostPath(path), unix.S_IFREG) == hide.Ordinary {
		return judge.Verdict{}
	}
	return m.judge.At(m.hostPath(path))
}

// screen brings the cover of a path that the sandbox has not changed up to date, and answers a call that it does not stop.
func (m *mount) screen(path string, verdict judge.Verdict, use wall.Use) error {
	// What is in a hidden folder needs no cover of its own, and a tracked file must not seem deleted.
	coverable := m.covers != nil && !m.covers.hasFolder(path) && !m.isMasked(path) &&
		(verdict.Treatment != judge.Hidden || m.covers.has(path) || !m.isHidden(path, false))
	if coverable && (verdict.Withholds() || m.covers.has(path)) {
		if changed, err := m.covers.Place(path, verdict); err != nil {
			return refuse(err)
		} else if changed {
			if err := m.forget(); err != nil {
				return err
			}
		}
	}
	switch {
	case use == wall.UseLook || !verdict.Withholds():
		return nil
	case verdict.Differs() && m.view.at(path).version() != m.project.at(path).version():
		return nil // a cover or a mount shows
	}
	return withhold(verdict, use)
}

// followCovers brings every cover up to date whose file or folder the host has changed.
func (m *mount) followCovers() error {
	if m.covers == nil {
		return nil
	}
	for path, was := range m.covers.files {
		if m.project.at(path).version() != was {
			if _, err := m.covers.Place(path, m.examine(path)); err != nil {
				return err
			}
		}
	}
	return nil
}

func withhold(verdict judge.Verdict, use wall.Use) error {
	if verdict.Differs() && use == wall.UseRead {
		return refusedError{errno: unix.EACCES, instead: append([]byte{}, verdict.Content...)}
	}
	if verdict.Writable {
		return nil
	}
	return refusedError{errno: unix.EACCES}
}
