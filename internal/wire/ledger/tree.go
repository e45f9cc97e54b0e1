package ledger

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
)

// RemoveAll deletes an entry of dir, with all that is in it.
func (l *Ledger) RemoveAll(dir int, name string) error {
	return l.update(func(b *books) error {
		return walk(dir, name, func(dir int, name string, st *unix.Statx_t) error {
			if rawfs.Kind(st) == unix.S_IFDIR {
				return b.unlink(dir, name, unix.AT_REMOVEDIR)
			}
			return b.unlink(dir, name, 0)
		})
	})
}

// Tree is a folder that a ledger counts.
type Tree struct {
	Path string
	// Passing says that its files are of use only while they are pinned.
	Passing bool
}

// Recount sets the count to what the trees contain, and deletes the passing files that
// nobody has pinned. It mends a damaged file too. Every change waits until it is done.
func (l *Ledger) Recount(trees []Tree) error {
	return l.locked(func() error {
		b, err := l.read()
		if errors.Is(err, errDamaged) {
			b = &books{ledger: l, deleted: map[uint64]int64{}}
		} else if err != nil {
			return err
		}
		b.releaseDeleted()
		b.used = 0
		for _, charge := range b.deleted {
			b.used += charge
		}
		for _, tree := range trees {
			if _, err := stat(unix.AT_FDCWD, tree.Path); errors.Is(err, unix.ENOENT) {
				continue
			}
			if err := b.count(tree); err != nil {
				return err
			}
		}
		return b.write()
	})
}

func (b *books) count(tree Tree) error {
	linked := map[uint64]bool{}
	return walk(unix.AT_FDCWD, tree.Path, func(dir int, name string, st *unix.Statx_t) error {
		if tree.Passing && rawfs.Kind(st) == unix.S_IFREG && !b.ledger.isPinned(st.Ino) {
			return unix.Unlinkat(dir, name, 0)
		}
		b.used += block
		if !linked[st.Ino] {
			b.used = min(b.used+blocks(st.Size), maxCount)
		}
		if !hasOneName(st) {
			linked[st.Ino] = true
		}
		return nil
	})
}

// level is a folder that a walk is in.
type level struct {
	name string
	id   rawfs.ID
	left []string
}

// walk visits an entry of top and all below it, each folder after its entries. It follows no
// link. A sandbox chooses the depth, so it keeps one folder open and does not recurse.
func walk(top int, name string, visit func(dir int, name string, st *unix.Statx_t) error) error {
	levels := []level{{left: []string{name}}}
	dir := top
	moveTo := func(next int) {
		if dir != top {
			unix.Close(dir)
		}
		dir = next
	}
	defer moveTo(top)
	for len(levels) > 1 || len(levels[0].left) > 0 {
		here := &levels[len(levels)-1]
		finished := len(here.left) == 0
		if finished {
			name, levels = here.name, levels[:len(levels)-1]
			above, err := leave(dir, top, levels)
			if err != nil {
				return err
			}
			moveTo(above)
		} else {
			name, here.left = here.left[0], here.left[1:]
		}
		st, err := stat(dir, name)
		if errors.Is(err, unix.ENOENT) && len(levels) > 1 { // NFS removes its own stand-ins for deleted files
			continue
		} else if err != nil {
			return err
		}
		if finished || rawfs.Kind(&st) != unix.S_IFDIR {
			if err := visit(dir, name, &st); err != nil {
				return err
			}
			continue
		}
		below, entered, err := enter(dir, name)
		if err != nil {
			return err
		}
		moveTo(below)
		levels = append(levels, entered)
	}
	return nil
}

func openFolder(dir int, name string) (int, rawfs.ID, error) {
	fd, err := unix.Openat(dir, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return rawfs.None, rawfs.ID{}, err
	}
	st, err := rawfs.Stat(fd)
	if err != nil {
		unix.Close(fd)
		return rawfs.None, rawfs.ID{}, err
	}
	return fd, rawfs.IDOf(&st), nil
}

func enter(dir int, name string) (int, level, error) {
	fd, id, err := openFolder(dir, name)
	if err != nil {
		return rawfs.None, level{}, err
	}
	entered := level{name: name, id: id}
	err = rawfs.ReadDir(fd, func(e rawfs.Entry) bool {
		entered.left = append(entered.left, e.Name)
		return true
	})
	if err != nil {
		unix.Close(fd)
		return rawfs.None, level{}, err
	}
	return fd, entered, nil
}

// leave opens the last of levels, which dir is in. If dir has been moved, ".." might lead out of the volume.
func leave(dir, top int, levels []level) (int, error) {
	if len(levels) == 1 {
		return top, nil
	}
	fd, id, err := openFolder(dir, "..")
	if err == nil && id != levels[len(levels)-1].id {
		unix.Close(fd)
		return rawfs.None, unix.ESTALE
	}
	return fd, err
}
