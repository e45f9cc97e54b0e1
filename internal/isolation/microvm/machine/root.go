package machine

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/isolation/container"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/jail"
)

const (
	diskDevice = "/dev/vda"
	upper      = "/disk/upper"
	work       = "/disk/work"
	merged     = "/merged"
	opaqueMark = "trusted.overlay.opaque"
)

func mount(source, target, kind string, flags uintptr, options string) error {
	err := os.Mkdir(target, 0o755)
	if err == nil {
		err = unix.Mount(source, target, kind, flags, options)
	}
	if err != nil {
		return fmt.Errorf("mounting %s in the machine: %w", target, err)
	}
	return nil
}

// mountRoot lays the disk over the host's first tree, if the root is ephemeral.
func mountRoot(nest *container.Nest) error {
	if !nest.Spec.Ephemeral {
		return nil
	}
	if err := loadModules(DiskModules); err != nil {
		return err
	}
	if err := await("disk", func() bool { return unix.Access(diskDevice, unix.F_OK) == nil }); err != nil {
		return err
	}
	if err := mount(diskDevice, filepath.Dir(upper), "ext4", unix.MS_NOSUID|unix.MS_NOATIME, "noinit_itable"); err != nil {
		return err
	}
	root := &nest.Mounts[0]
	var lower unix.Stat_t
	if err := unix.Stat(root.Source, &lower); err != nil {
		return err
	}
	if err := errors.Join(os.Mkdir(upper, 0o755), os.Chown(upper, int(lower.Uid), int(lower.Gid)), os.Mkdir(work, 0o700)); err != nil {
		return err
	}
	// With these off, the upper folder holds each change whole, as an archive needs.
	options := fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s,redirect_dir=off,metacopy=off,index=off", root.Source, upper, work)
	root.Source, root.ReadOnly = merged, false
	return mount("overlay", merged, "overlay", 0, options)
}

func saveRoot(to io.Writer) error {
	buffered := bufio.NewWriterSize(to, 128<<10)
	archive := tar.NewWriter(buffered)
	linked := map[uint64]string{}
	err := filepath.Walk(upper, func(path string, info fs.FileInfo, err error) error {
		if err != nil || path == upper || info.Mode()&fs.ModeSocket != 0 {
			return err
		}
		return addEntry(archive, path, info, linked)
	})
	return errors.Join(err, archive.Close(), buffered.Flush())
}

func addEntry(archive *tar.Writer, path string, info fs.FileInfo, linked map[uint64]string) error {
	target, _ := os.Readlink(path) // empty for all but a link
	header, err := tar.FileInfoHeader(info, target)
	if err != nil {
		return err
	}
	stat := info.Sys().(*syscall.Stat_t)
	header.Name, header.Uname, header.Gname = "."+path[len(upper):], "", ""
	header.Uid, header.Gid = max(header.Uid-jail.NestedBase, 0), max(header.Gid-jail.NestedBase, 0)
	if info.IsDir() {
		header.Name += "/"
		if size, _ := unix.Lgetxattr(path, opaqueMark, nil); size > 0 {
			header.PAXRecords = map[string]string{"SCHILY.xattr." + opaqueMark: "y"}
		}
	} else if first, ok := linked[stat.Ino]; ok {
		header.Typeflag, header.Linkname, header.Size = tar.TypeLink, first, 0
	} else if info.Mode().IsRegular() && stat.Nlink > 1 {
		linked[stat.Ino] = header.Name
	}
	if err := archive.WriteHeader(header); err != nil || header.Typeflag != tar.TypeReg {
		return err
	}
	f, err := os.OpenFile(path, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = io.CopyN(archive, f, header.Size)
	return err
}
