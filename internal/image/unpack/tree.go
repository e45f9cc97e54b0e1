package unpack

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
)

// Share fills an empty tree with the content of another unpacked tree. Files
// are hard links, so they take no more space.
func (t *Tree) Share(ctx context.Context, from string) error {
	err := rawfs.EachEntry(unix.AT_FDCWD, from, func(dir int, entry string) error { return t.share(ctx, dir, t.root, entry) })
	if err != nil {
		return err
	}
	return t.loadOwners(from)
}

func (t *Tree) share(ctx context.Context, from, to int, base string) error {
	var st unix.Stat_t
	if err := errors.Join(ctx.Err(), t.charge(0), unix.Fstatat(from, base, &st, unix.AT_SYMLINK_NOFOLLOW)); err != nil {
		return err
	}
	if st.Mode&unix.S_IFMT != unix.S_IFDIR {
		return unix.Linkat(from, base, to, base, 0)
	}
	if err := errors.Join(unix.Mkdirat(to, base, 0o700), unix.Fchmodat(to, base, st.Mode&0o1777, 0)); err != nil {
		return err
	}
	made, err := unix.Openat(to, base, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(made)
	return rawfs.EachEntry(from, base, func(dir int, entry string) error { return t.share(ctx, dir, made, entry) })
}

// Size adds up the files of the tree, counting hard links once.
func (t *Tree) Size() (int64, error) {
	var total int64
	seen := map[uint64]bool{}
	err := t.walk(func(_ string, st *unix.Stat_t) error {
		if st.Mode&unix.S_IFMT != unix.S_IFDIR && !seen[st.Ino] {
			seen[st.Ino] = true
			total += st.Size
		}
		return nil
	})
	return total, err
}

// Sync waits until the tree is on the disk.
func (t *Tree) Sync() error { return errors.Join(t.saveOwners(), unix.Syncfs(t.root)) }

// Has reports whether name exists in the tree, with links resolved inside it.
func (t *Tree) Has(name string) bool {
	fd, err := rawfs.Open(t.root, name, unix.O_PATH, rawfs.InRoot)
	if err == nil {
		unix.Close(fd)
	}
	return err == nil
}

// maxText bounds what ReadText returns.
const maxText = 1 << 20

// ReadText returns a small file of the tree, with links resolved inside it.
// What is missing, or no regular file, is empty.
func (t *Tree) ReadText(name string) (string, error) {
	fd, err := rawfs.Open(t.root, name, unix.O_RDONLY|unix.O_NONBLOCK, rawfs.InRoot)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
		return "", nil
	} else if err != nil {
		return "", fmt.Errorf("read %s: %w", name, err)
	}
	f := os.NewFile(uintptr(fd), name)
	defer f.Close()
	info, err := f.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return "", err
	}
	if info.Size() > maxText {
		return "", fmt.Errorf("%s is over %d MiB", name, maxText>>20)
	}
	data, err := io.ReadAll(f)
	return string(data), err
}
