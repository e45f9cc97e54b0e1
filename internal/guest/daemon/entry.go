package daemon

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"

	"connectrpc.com/connect"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/glassroom-sandbox/glassroom/internal/guest/daemon/daemonpb"
)

// describer has the names of owners, for describing many files.
type describer struct{ users, groups table }

func newDescriber() describer { return describer{usersFile.read(), groupsFile.read()} }

// validText makes a name fit for a message, whose strings must be UTF-8.
func validText(name string) string { return strings.ToValidUTF8(name, "\uFFFD") }

func (d describer) describe(name string) (*pb.Entry, error) {
	info, err := os.Lstat(name)
	if errors.Is(err, unix.ENOTDIR) {
		return nil, fail(connect.CodeNotFound, "%v", err)
	} else if err != nil {
		return nil, err
	}
	stat := info.Sys().(*syscall.Stat_t)
	e := &pb.Entry{
		Name: validText(path.Base(name)), Path: validText(name), Size: info.Size(),
		Mode: uint32(info.Mode().Perm()), Permissions: info.Mode().String(),
		Owner: validText(d.users.nameOf(stat.Uid)), Group: validText(d.groups.nameOf(stat.Gid)),
	}
	if modified := timestamppb.New(info.ModTime()); modified.IsValid() { // the years 1 to 9999
		e.ModifiedTime = modified
	}
	switch info.Mode().Type() {
	case 0:
		e.Type, e.Metadata = pb.FileType_FILE_TYPE_FILE, metadataOf(name)
	case fs.ModeDir:
		e.Type, e.Metadata = pb.FileType_FILE_TYPE_DIRECTORY, metadataOf(name)
	case fs.ModeSymlink:
		e.Type, e.IsSymlink = pb.FileType_FILE_TYPE_SYMLINK, true
		target, err := filepath.EvalSymlinks(name)
		if err != nil {
			target, _ = os.Readlink(name) // it dangles
		}
		e.SymlinkTarget = validText(target)
		// As in E2B. Some clients leave out an entry of any other type.
		if end, err := os.Stat(name); err == nil && end.IsDir() {
			e.Type, e.Mode = pb.FileType_FILE_TYPE_DIRECTORY, uint32(end.Mode().Perm())
		} else if err == nil && end.Mode().IsRegular() {
			e.Type, e.Mode = pb.FileType_FILE_TYPE_FILE, uint32(end.Mode().Perm())
		}
	}
	return e, nil
}

// metadataPrefix opens the names of the extended attributes that are a file's metadata.
const metadataPrefix = "user.e2b."

// attributesOf returns those with a prefix that it can read: many file systems keep none.
func attributesOf(name, prefix string) map[string]string {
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
		if strings.HasPrefix(key, prefix) {
			attributes[key] = read(func(buf []byte) (int, error) { return unix.Getxattr(name, key, buf) })
		}
	}
	return attributes
}

func metadataOf(name string) map[string]string {
	metadata := map[string]string{}
	for attribute, value := range attributesOf(name, metadataPrefix) {
		metadata[validText(strings.TrimPrefix(attribute, metadataPrefix))] = validText(value)
	}
	return metadata
}

// setMetadata replaces all of a file's metadata.
func setMetadata(name string, metadata map[string]string) error {
	for attribute := range attributesOf(name, metadataPrefix) {
		if err := unix.Removexattr(name, attribute); err != nil {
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
