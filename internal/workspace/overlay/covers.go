package overlay

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"strings"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/credential/judge"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
)

// Covers is the folder that an overlay shows over a share's source. Since it goes by paths, a file
// stays covered when the host saves it by rename or replaces its folder. Paths are relative to both.
type Covers struct {
	root    *os.Root
	project folder
	// files has the version of the project's file for which each cover was made.
	files map[string]version
	// folders has those above the covers, with the project's version of each when it was last looked at.
	folders map[string]version
}

// OpenCovers makes a share's Covers folder, or takes over what is in it.
func OpenCovers(share *wall.Share) (c *Covers, err error) {
	c = &Covers{project: -1, files: map[string]version{}, folders: map[string]version{}}
	if err = os.MkdirAll(share.Covers, 0o700); err == nil {
		c.root, err = os.OpenRoot(share.Covers)
	}
	if err != nil {
		return nil, err
	}
	if c.project, err = openFolder(share.Source); err == nil {
		err = fs.WalkDir(c.root.FS(), ".", func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				_, err = c.followFolder(strings.TrimSuffix(path+"/", "./"))
			} else if err == nil {
				c.files[path] = version{}
			}
			return err
		})
	}
	if err != nil {
		c.Close()
		return nil, fmt.Errorf("covering the credentials in %s: %w", share.Source, err)
	}
	return c, nil
}

// Close leaves the folder as it is.
func (c *Covers) Close() {
	c.root.Close()
	c.project.close()
}

// Place makes the cover of a path fit a verdict, and reports whether that changed anything.
func (c *Covers) Place(path string, verdict judge.Verdict) (changed bool, err error) {
	_, had := c.files[path]
	if !verdict.Withholds() {
		return had, c.remove(path)
	}
	real := c.project.at(path)
	c.files[path] = real.version()
	if had && c.shows(path, verdict, real) {
		return false, nil
	}
	dir := subpath.Parent(path)
	if err := c.makeFolder(dir); err != nil {
		return true, err
	}
	temp := subpath.Join(dir, ".glassroom-cover")
	if verdict.Treatment == judge.Hidden {
		err = c.whiteout(temp)
	} else if err = c.root.WriteFile(temp, verdict.Content, 0o600); err == nil {
		err = c.copyAttributes(temp, real)
	}
	if err == nil {
		err = c.root.Rename(temp, path)
	}
	return true, errors.Join(err, c.copyAttributes(dir, c.project.at(dir)))
}

func (c *Covers) shows(path string, verdict judge.Verdict, real *entry) bool {
	info, err := c.root.Lstat(path)
	if err != nil || !info.Mode().IsRegular() {
		return err == nil && verdict.Treatment == judge.Hidden
	}
	content, err := c.root.ReadFile(path)
	return err == nil && verdict.Differs() && bytes.Equal(content, verdict.Content) && info.Mode().Perm() == fs.FileMode(real.Mode).Perm()
}

func (c *Covers) whiteout(path string) error {
	dir, err := c.root.Open(subpath.Join(".", subpath.Parent(path)))
	if err != nil {
		return err
	}
	defer dir.Close()
	_, name := subpath.Split(path)
	return layer.MakeWhiteout(int(dir.Fd()), name)
}

func (c *Covers) makeFolder(dir string) error {
	if _, made := c.folders[dir]; made {
		return nil
	}
	above := subpath.Parent(dir)
	if err := errors.Join(c.makeFolder(above), c.root.Mkdir(dir, 0o700)); err != nil {
		return err
	}
	c.folders[dir] = c.project.at(dir).version()
	return c.copyAttributes(above, c.project.at(above))
}

// copyAttributes is needed since an overlay shows those of its topmost folder.
func (c *Covers) copyAttributes(path string, from *entry) error {
	mode := fs.FileMode(from.Mode).Perm()
	if from.isDir() {
		mode |= 0o700 // for the covers that are yet to come
	} else if !from.exists() {
		return nil
	}
	path = subpath.Join(".", path)
	return errors.Join(c.root.Chmod(path, mode), c.root.Chtimes(path, time.Time{}, time.Unix(from.Mtime.Sec, int64(from.Mtime.Nsec))))
}

// remove takes away all at and below a path, and the folders above that the project no longer has.
func (c *Covers) remove(path string) error {
	if !c.has(path) {
		return nil
	}
	within := func(other string, _ version) bool { return subpath.Within(other, path) }
	maps.DeleteFunc(c.files, within)
	maps.DeleteFunc(c.folders, within)
	err := c.root.RemoveAll(path)
	if err == nil {
		c.folders[subpath.Parent(path)] = version{}
		_, err = c.followFolder(subpath.Parent(path))
	}
	return err
}

// followFolder brings a folder of the covers in step with the project's, and reports whether that had changed.
func (c *Covers) followFolder(dir string) (changed bool, err error) {
	dir = strings.TrimSuffix(dir, "/")
	now := c.project.at(dir)
	if was, known := c.folders[dir]; known && was == now.version() && now.isDir() {
		return false, nil
	}
	c.folders[dir] = now.version()
	if !now.isDir() && dir != "" {
		return true, c.remove(dir)
	}
	return true, c.copyAttributes(dir, now)
}

// has reports whether the overlay shows the covers' own entry at a path. A nil Covers has none.
func (c *Covers) has(path string) bool {
	if c == nil {
		return false
	}
	_, isFile := c.files[path]
	return isFile || c.hasFolder(path)
}

func (c *Covers) hasFolder(path string) bool {
	if c == nil {
		return false
	}
	_, isFolder := c.folders[path]
	return isFolder
}
