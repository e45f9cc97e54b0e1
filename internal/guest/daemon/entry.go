package daemon

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// entry describes a file, as filesystem.Filesystem does.
type entry struct {
	Name          string            `json:"name"`
	Type          string            `json:"type,omitempty"`
	Path          string            `json:"path"`
	Size          int64             `json:"size,string"`
	Mode          fs.FileMode       `json:"mode"`
	Permissions   string            `json:"permissions"`
	Owner         string            `json:"owner"`
	Group         string            `json:"group"`
	ModifiedTime  time.Time         `json:"modifiedTime,omitzero"`
	SymlinkTarget string            `json:"symlinkTarget,omitempty"`
	IsSymlink     bool              `json:"isSymlink,omitempty"`
	Metadata      map[string]string `json:"metadata,omitempty"`
}

// describer holds the names of owners, for describing many files.
type describer struct{ users, groups table }

func newDescriber() describer { return describer{usersFile.read(), groupsFile.read()} }

func (d describer) describe(name string) (*entry, error) {
	info, err := os.Lstat(name)
	if errors.Is(err, unix.ENOTDIR) {
		return nil, fail(notFound, "%v", err)
	} else if err != nil {
		return nil, err
	}
	stat := info.Sys().(*syscall.Stat_t)
	e := &entry{
		Name: path.Base(name), Path: name, Size: info.Size(), Mode: info.Mode().Perm(), Permissions: info.Mode().String(),
		Owner: d.users.nameOf(stat.Uid), Group: d.groups.nameOf(stat.Gid),
	}
	// The protocol has no other years.
	if modified := info.ModTime().UTC(); modified.Year() >= 1 && modified.Year() <= 9999 {
		e.ModifiedTime = modified
	}
	switch info.Mode().Type() {
	case 0:
		e.Type, e.Metadata = "FILE_TYPE_FILE", metadataOf(name)
	case fs.ModeDir:
		e.Type, e.Metadata = "FILE_TYPE_DIRECTORY", metadataOf(name)
	case fs.ModeSymlink:
		e.Type, e.IsSymlink = "FILE_TYPE_SYMLINK", true
		if e.SymlinkTarget, err = filepath.EvalSymlinks(name); err != nil {
			e.SymlinkTarget, _ = os.Readlink(name) // it dangles
		}
	}
	return e, nil
}

// metadataPrefix opens the names of the extended attributes that are a file's metadata.
const metadataPrefix = "user.e2b."

// attributesOf returns what it can read: many file systems keep none.
func attributesOf(name string) map[string]string {
	read := func(get func([]byte) (int, error)) string {
		size, err := get(nil)
		if err != nil || size == 0 {
			return ""
		}
		buf := make([]byte, size)
		if size, err = get(buf); err != nil {
			return ""
		}
		return string(buf[:size])
	}
	attributes := map[string]string{}
	for key := range strings.SplitSeq(read(func(buf []byte) (int, error) { return unix.Listxattr(name, buf) }), "\x00") {
		if strings.HasPrefix(key, "user.") {
			attributes[key] = read(func(buf []byte) (int, error) { return unix.Getxattr(name, key, buf) })
		}
	}
	return attributes
}

func metadataOf(name string) map[string]string {
	metadata := map[string]string{}
	for attribute, value := range attributesOf(name) {
		if key, ok := strings.CutPrefix(attribute, metadataPrefix); ok {
			metadata[key] = value
		}
	}
	return metadata
}

// setMetadata replaces all of a file's metadata.
func setMetadata(name string, metadata map[string]string) error {
	for key := range metadataOf(name) {
		if err := unix.Removexattr(name, metadataPrefix+key); err != nil {
			return &fs.PathError{Op: "removing the metadata of", Path: name, Err: err}
		}
	}
	for key, value := range metadata {
		if err := unix.Setxattr(name, metadataPrefix+key, []byte(value), 0); err != nil {
			return &fs.PathError{Op: "setting the metadata of", Path: name, Err: err}
		}
	}
	return nil
}
