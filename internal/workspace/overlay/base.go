package overlay

import (
	"errors"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/risk"
)

// maxRemembered bounds the maps that only save work.
const maxRemembered = 1 << 15

// keepFolders records the folders that the overlay is about to copy to contain a change.
func (l *layered) keepFolders(dir string) error {
	if dir == "" || l.keptFolders[dir] {
		return nil
	}
	if err := errors.Join(l.keepFolders(subpath.Parent(dir)), l.keep(dir, wall.UseChange)); err != nil {
		return err
	}
	if len(l.keptFolders) >= maxRemembered {
		clear(l.keptFolders)
	}
	l.keptFolders[dir] = true
	return nil
}

// keep records what a change to a path starts from, unless the layer has it already.
// It reads through the overlay, which may have to go on showing a file that the host
// has replaced: that one is what will be copied.
func (l *layered) keep(path string, use wall.Use) error {
	if path == "" {
		return nil
	}
	handle, err := l.view.handle(path)
	if err != nil {
		return nil //nolint:nilerr // the call will not reach it either
	}
	defer unix.Close(handle)
	// In this order, since another thread's call may be copying the file up now.
	seen, err := describe(handle)
	if err != nil || l.upper.at(path).exists() || l.kept[path] == seen.version() || l.isHidden(path, seen.isDir()) {
		return err
	}
	var content *io.SectionReader
	switch seen.kind() {
	case unix.S_IFDIR:
		if now := l.project.at(path); now.version() == seen.version() || now.isDir() && l.covers.has(path) {
			seen = *now // for its real inode number
		}
	case unix.S_IFLNK:
		target, err := rawfs.ReadLink(handle, "")
		if err != nil {
			return err
		}
		content = layer.ContentOf([]byte(target))
	case unix.S_IFREG:
		if seen.Size <= layer.MaxBase && isWorthKeeping(path, use) {
			content = readSteady(handle, &seen)
		}
	default:
		return nil
	}
	if err := l.addBase(path, &seen, content); err != nil {
		return err
	}
	if len(l.kept) >= maxRemembered {
		clear(l.kept)
	}
	l.kept[path] = seen.version()
	return nil
}

// isWorthKeeping leaves out the content that is never merged, and is most of what runs delete.
func isWorthKeeping(path string, use wall.Use) bool {
	if use == wall.UseRemove && risk.InPackage(path) {
		return false
	}
	return !isGitObject(path)
}

// isGitObject recognises loose objects and packs.
func isGitObject(path string) bool {
	dir, name := subpath.Split(path)
	objects, group := subpath.Split(dir)
	if _, last := subpath.Split(objects); last != "objects" {
		return false
	}
	isLoose := len(group) == 2 && len(name) >= 38 && strings.Trim(group+name, "0123456789abcdef") == ""
	return isLoose || group == "pack" && strings.HasPrefix(name, "pack-")
}

// readSteady returns the bytes that a file had when it was as described, or nil if
// it cannot be read or has changed since.
func readSteady(handle int, described *entry) *io.SectionReader {
	file, err := reopen(handle)
	if err != nil {
		return nil
	}
	defer file.Close()
	data := make([]byte, described.Size)
	if _, err := io.ReadFull(file, data); err != nil {
		return nil
	}
	if after, err := describe(handle); err != nil || after.version() != described.version() {
		return nil
	}
	return layer.ContentOf(data)
}

func (l *layered) addBase(path string, e *entry, content *io.SectionReader) error {
	if l.bases == nil {
		file, err := os.OpenFile(l.share.Layer+"/"+layer.BaseFile, os.O_RDWR|os.O_CREATE, 0o600)
		if err != nil {
			return err
		}
		bases, err := layer.NewBaseWriter(file, l.room)
		if err != nil {
			file.Close()
			return err
		}
		l.baseFile, l.bases = file, bases
	}
	base := layer.BaseOf(path, &e.Statx_t)
	base.Content = content
	err := l.bases.Add(base)
	if err != nil && content != nil {
		// A full disk may have room for the rest, and deleting must stay possible.
		base.Content = nil
		err = l.bases.Add(base)
	}
	return err
}
