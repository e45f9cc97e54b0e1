package daemon

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	pb "github.com/glassroom-sandbox/glassroom/internal/guest/daemon/daemonpb"
)

func (d *daemon) move(ctx context.Context, request *pb.MoveRequest) (*pb.EntryReply, error) {
	who, from, err := d.locate(ctx, request.Source)
	if err != nil {
		return nil, err
	}
	to := who.resolve(request.Destination)
	if request.Source == "" || request.Destination == "" || strings.HasPrefix(to, strings.TrimSuffix(from, "/")+"/") {
		return nil, invalid("a move needs a source, and a destination outside it")
	}
	if _, err = os.Lstat(from); err == nil {
		err = d.makeFolders(path.Dir(to), who)
	}
	if err == nil {
		err = os.Rename(from, to)
	}
	if errors.Is(err, unix.EXDEV) {
		err = moveAcross(from, to)
	}
	if err != nil {
		return nil, err
	}
	return replyWith(to)
}

// moveAcross moves between mounts, such as /tmp and the home folder. The
// source stays until its copy is whole and in place.
func moveAcross(from, to string) error {
	if err := unix.Access(path.Dir(from), unix.W_OK); err != nil {
		return &fs.PathError{Op: "move", Path: from, Err: err}
	}
	partial := path.Join(path.Dir(to), ".moving-"+rand.Text())
	err := copyTree(from, partial)
	if err == nil {
		err = os.Rename(partial, to)
	}
	if err != nil {
		_ = os.RemoveAll(partial) // the first error says more
		return err
	}
	return os.RemoveAll(from)
}

// copyTree keeps modes and times and, where the mount does, owners and metadata.
func copyTree(from, to string) error {
	info, err := os.Lstat(from)
	if err != nil {
		return err
	}
	switch info.Mode().Type() {
	case 0:
		err = copyFile(from, to)
	case fs.ModeDir:
		err = copyFolder(from, to)
	case fs.ModeSymlink:
		var target string
		if target, err = os.Readlink(from); err == nil {
			err = os.Symlink(target, to)
		}
	default:
		err = invalid("%s is a socket, pipe or device, which cannot move to another mount", from)
	}
	if err != nil {
		return err
	}
	stat := info.Sys().(*syscall.Stat_t)
	_ = os.Lchown(to, int(stat.Uid), int(stat.Gid))
	if info.Mode().Type() == fs.ModeSymlink {
		return nil
	}
	for key, value := range attributesOf(from, "user.") {
		_ = unix.Setxattr(to, key, []byte(value), 0)
	}
	return errors.Join(os.Chmod(to, info.Mode()), os.Chtimes(to, time.Time{}, info.ModTime()))
}

func copyFolder(from, to string) error {
	names, err := os.ReadDir(from)
	if err == nil {
		err = os.Mkdir(to, 0o700)
	}
	for _, name := range names {
		if err == nil {
			err = copyTree(path.Join(from, name.Name()), path.Join(to, name.Name()))
		}
	}
	return err
}

func copyFile(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	copied, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(copied, source)
	return errors.Join(err, copied.Close())
}
