package wasm

import (
	"io/fs"
	"maps"
	"path"
	"path/filepath"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/hide"
	"github.com/glassroom-sandbox/glassroom/internal/isolation"
)

// Mounts cover the hidden files that are there at the start. This is for those
// that the host makes or replaces later. A file that a module made is its own,
// whatever its name.

// prepare compiles a share's patterns, on either side of the wall.
func (sh *share) prepare() (err error) {
	if len(sh.Hide) > 0 {
		sh.hider, err = hide.New(sh.Hide, sh.Show)
	}
	return err
}

func (sh *share) relative(name string) string { return strings.TrimPrefix(name[len(sh.Target):], "/") }

func (sh *share) matches(name string, isDir bool) bool {
	return sh != nil && sh.hider != nil && name != sh.Target && sh.hider.Hidden(path.Join(sh.Under, sh.relative(name)), isDir)
}

// madeEarlier lists, on the host, the hidden names in the layer of a run that is continued.
func (sh *share) madeEarlier() (names []string) {
	if sh.Layer == "" || sh.hider == nil {
		return nil
	}
	upper := filepath.Join(sh.Layer, "upper")
	// What cannot be listed stays hidden.
	_ = filepath.WalkDir(upper, func(file string, entry fs.DirEntry, err error) error {
		if name := sh.Target + file[len(upper):]; err == nil && sh.matches(name, entry.IsDir()) {
			names = append(names, name)
		}
		return nil
	})
	return names
}

// hidden reports whether the host has something at a path that is to be hidden.
func (v *view) hidden(name string) bool {
	info, errno := v.root.Lstat(name)
	return errno == 0 && !v.own[name] && v.shareOf(name).matches(name, info.Mode.IsDir())
}

// track keeps own in step with a change that has succeeded.
func (v *view) track(action isolation.Action, name, to string) {
	claim := func(name string) {
		if sh := v.shareOf(name); sh.matches(name, false) || sh.matches(name, true) {
			v.own[name] = true
		}
	}
	switch action {
	case isolation.Write:
		claim(name)
	case isolation.Delete:
		delete(v.own, name)
	case isolation.Rename:
		for made := range maps.Clone(v.own) {
			if isolation.Within(made, name) {
				delete(v.own, made)
				claim(to + made[len(name):])
			}
		}
		claim(to)
	}
}
