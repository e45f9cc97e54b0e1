package gitsettings

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/project"
)

var (
	errNotRegular = errors.New("it is not a regular file")
	errTooLarge   = errors.New("it is too large")
)

// location is where a path of the host leads.
type location struct {
	real string // free of links
	// viaWritable says that the way leads through a folder that a sandbox may have written.
	viaWritable bool
}

// locate follows an absolute path, link by link.
func (u *user) locate(name string) (at location, err error) {
	if !filepath.IsAbs(name) {
		return location{}, fs.ErrNotExist
	}
	at.real, err = subpath.Follow(name, func(step string) (string, error) {
		at.viaWritable = at.viaWritable || u.isWritable(step)
		target, err := os.Readlink(step)
		if errors.Is(err, unix.EINVAL) { // no link
			return "", nil
		}
		return target, err
	})
	if err != nil {
		return location{}, err
	}
	return at, nil
}

func (u *user) isWritable(real string) bool {
	return slices.ContainsFunc(u.writable, func(dir string) bool { return project.Contains(dir, real) })
}

// readRegular reads a file whose path is free of links, and fails if a running
// sandbox has since put one there. It never blocks.
func readRegular(real string, limit int) ([]byte, error) {
	if !isFile(real) {
		return nil, errNotRegular
	}
	fd, err := rawfs.Open(unix.AT_FDCWD, real, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, rawfs.NoLinks)
	if err != nil {
		return nil, err
	}
	f := os.NewFile(uintptr(fd), real)
	defer f.Close()
	info, err := f.Stat()
	switch {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, errNotRegular
	case info.Size() > int64(limit):
		return nil, errTooLarge
	}
	return io.ReadAll(io.LimitReader(f, info.Size()))
}

// readText returns a small regular file, or "".
func readText(name string) string {
	data, _ := project.ReadFile(name, maxConfigSize)
	return string(data)
}

// readConfig takes a file that is missing or malformed for an empty one.
func readConfig(name string) gitfile.Config {
	config, _ := gitfile.ParseConfig([]byte(readText(name)))
	return config
}

func isFile(name string) bool {
	info, err := os.Stat(name)
	return err == nil && info.Mode().IsRegular()
}

func isProgram(name string) bool {
	info, err := os.Stat(name)
	return err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0
}
