package jailed

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/fault"
	"github.com/glassroom-sandbox/glassroom/internal/base/fsmount"
	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"
	"github.com/glassroom-sandbox/glassroom/internal/wire/setup"
)

// Placement is a mount and where it goes.
type Placement struct {
	Mount  fsmount.Mount
	Target string
}

// Builder assembles a jail's root. Its steps come in this order: OpenRoot, any
// other Jail.Open, Stage, any overlays, Enter, any Mask, Finish.
type Builder struct {
	root   *setup.Root
	base   fsmount.Mount
	binds  []Placement
	stage  *Stage
	covers int
}

// madeUpSize bounds the files that a plan makes up.
const madeUpSize = 64 << 20

// coverFolder has what is mounted over single files, until Finish.
const coverFolder = "/.covers"

// OpenRoot opens a root's sources.
func (j *Jail) OpenRoot(root *setup.Root) (*Builder, error) {
	b := &Builder{root: root, base: -1}
	var err error
	if root.Base.Path != "" {
		if b.base, err = j.Open(root.Base, fsmount.ReadOnly); err != nil {
			return nil, err
		}
	}
	for _, bind := range root.Binds {
		mount, err := j.Open(bind.Source, fsmount.ReadOnly)
		if err != nil {
			return nil, err
		}
		b.binds = append(b.binds, Placement{mount, bind.Target})
	}
	return b, nil
}

// Stage returns the stage for overlays.
func (b *Builder) Stage() (*Stage, error) {
	var err error
	if b.stage == nil {
		b.stage, err = NewStage(madeUpSize)
	}
	return b.stage, err
}

// Enter leaves the host's tree for the new root, and fills it with the plan
// and with more mounts, each after those that it lies in.
func (b *Builder) Enter(more []Placement) error {
	top, err := b.top()
	if err != nil {
		return err
	}
	if err := fsmount.Pivot(top); err != nil {
		return err
	}
	covers, err := fsmount.Tmpfs(madeUpSize, "0755", 0)
	if err != nil {
		return err
	}
	if err := covers.Attach(coverFolder); err != nil {
		return err
	}
	for _, link := range b.root.Links {
		if err := replace(link.Path, func() error { return os.Symlink(link.Target, link.Path) }); err != nil {
			return err
		}
	}
	placements := b.binds
	for _, file := range b.root.Files {
		if !slices.ContainsFunc(b.binds, func(bind Placement) bool { return subpath.Within(file.Path, bind.Target) }) {
			err = replace(file.Path, func() error { return write(file.Path, file) })
		} else {
			var cover fsmount.Mount
			cover, err = b.cover(file)
			placements = append(placements, Placement{cover, file.Path})
		}
		if err != nil {
			return err
		}
	}
	return Place(append(placements, more...))
}

// Place attaches mounts, each after those that it lies in.
func Place(placements []Placement) error {
	slices.SortStableFunc(placements, func(a, b Placement) int { return cmp.Compare(len(a.Target), len(b.Target)) })
	for _, placement := range placements {
		if err := placement.Mount.Attach(placement.Target); err != nil {
			return err
		}
	}
	return nil
}

func (b *Builder) top() (fsmount.Mount, error) {
	if b.base < 0 {
		return fsmount.Tmpfs(madeUpSize, "0755", 0)
	}
	stage, err := b.Stage()
	if err != nil {
		return -1, err
	}
	return stage.ScratchOverlay(b.base)
}

// replace makes something at a path, in place of any file or link of the image.
func replace(file string, create func() error) error {
	if err := os.MkdirAll(path.Dir(file), 0o755); err != nil {
		return fmt.Errorf("making %s in the sandbox: %w", file, err)
	}
	_ = unix.Unlink(file) // most are new, and create reports any other obstacle
	if err := create(); err != nil {
		return fmt.Errorf("making %s in the sandbox: %w", file, err)
	}
	return nil
}

func write(at string, file rootfs.File) error {
	if file.Mode.IsDir() {
		return os.MkdirAll(at, cmp.Or(file.Mode.Perm(), 0o755))
	}
	return os.WriteFile(at, file.Data, cmp.Or(file.Mode.Perm(), 0o644))
}

// cover makes a read-only mount of a made-up file or folder.
func (b *Builder) cover(file rootfs.File) (fsmount.Mount, error) {
	b.covers++
	at := coverFolder + "/" + strconv.Itoa(b.covers)
	if err := write(at, file); err != nil {
		return -1, err
	}
	return readOnlyClone(at)
}

func readOnlyClone(at string) (fsmount.Mount, error) {
	mount, err := fsmount.Clone(at)
	if err != nil {
		return -1, err
	}
	return mount, unix.MountSetattr(int(mount), "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: fsmount.ReadOnly})
}

// Mask covers a file or folder with an empty one that nobody can read or replace.
// An executable still looks like one, so that a shell tries it and is recorded.
// A path that has vanished, or is a symbolic link, has nothing to cover.
func (b *Builder) Mask(target string) error {
	info, err := os.Lstat(target)
	if errors.Is(err, fs.ErrNotExist) || err == nil && info.Mode()&fs.ModeSymlink != 0 {
		return nil
	} else if err != nil {
		return fmt.Errorf("hiding %s: %w", target, err)
	}
	at := coverFolder + "/no-file"
	if info.IsDir() {
		at = coverFolder + "/no-folder"
		err = unix.Mkdir(at, 0o111)
	} else if info.Mode()&0o111 != 0 {
		at = coverFolder + "/no-program"
		err = unix.Mknod(at, unix.S_IFREG|0o111, 0)
	} else {
		err = unix.Mknod(at, unix.S_IFREG, 0)
	}
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("hiding %s: %w", target, err)
	}
	mask, err := readOnlyClone(at)
	if err != nil {
		return err
	}
	return mask.Attach(target)
}

// Finish removes the scaffolding and seals the root.
func (b *Builder) Finish() error {
	if err := errors.Join(unix.Unmount(coverFolder, unix.MNT_DETACH), unix.Rmdir(coverFolder)); err != nil {
		return fmt.Errorf("removing %s: %w", coverFolder, err)
	}
	if fault.Off("read-only-root") {
		return nil
	}
	return fsmount.Seal("/")
}

// Open returns a Source's mounts, attached nowhere, with the given attributes
// and no devices. It must be called before Pivot, and once.
func (j *Jail) Open(source setup.Source, attributes uint64) (fsmount.Mount, error) {
	var fd int
	var err error
	if source.Tree != 0 {
		fd = j.FD(source.Tree)
	} else if fd, err = fsmount.CloneHost(source.Path); err != nil {
		return -1, err
	}
	attr := &unix.MountAttr{Attr_set: attributes | unix.MOUNT_ATTR_NODEV}
	if err := unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, attr); err != nil {
		return -1, fmt.Errorf("restricting %s: %w", source.Path, err)
	}
	return fsmount.Mount(fd), nil
}

// Devices copies the host's, by name.
func Devices(names ...string) (placements []Placement, err error) {
	for _, name := range names {
		mount, err := fsmount.Clone("/dev/" + name)
		if err != nil {
			return nil, err
		}
		placements = append(placements, Placement{mount, "/dev/" + name})
	}
	return placements, nil
}
