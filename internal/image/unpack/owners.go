package unpack

import (
	"archive/tar"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/wire/owners"
)

const (
	// maxTable bounds a tree's table of owners, and the extended attributes that wait for it in memory.
	maxTable = 256 << 20
	// These are Linux's bounds for an extended attribute.
	maxXattrName, maxXattrValue = 255, 64 << 10

	capabilityXattr = "security.capability"
)

// OwnersFile is where a tree's table of owners lies: beside its folder. Trees that were unpacked before there were tables have none.
func OwnersFile(dir string) string { return filepath.Clean(dir) + ".owners" }

// attributesOf keeps the extended attributes that a container's user could have set. Others label files for one host, or steer its overlays.
func attributesOf(h *tar.Header) (owners.Attributes, error) {
	if h.Uid < 0 || h.Gid < 0 || h.Uid >= math.MaxUint32 || h.Gid >= math.MaxUint32 {
		return owners.Attributes{}, fmt.Errorf("%d:%d is no owner that Linux has", h.Uid, h.Gid)
	}
	a := owners.Attributes{UID: uint32(h.Uid), GID: uint32(h.Gid), Mode: uint32(h.Mode & 0o7777)}
	if h.Typeflag == tar.TypeSymlink {
		a.Mode = 0o777
		return a, nil
	}
	for _, key := range slices.Sorted(maps.Keys(h.PAXRecords)) {
		name, isXattr := strings.CutPrefix(key, "SCHILY.xattr.")
		if !isXattr || name != capabilityXattr && !strings.HasPrefix(name, "user.") || strings.HasPrefix(name, "user.overlay.") {
			continue
		}
		if len(name) > maxXattrName || len(h.PAXRecords[key]) > maxXattrValue || len(a.Xattrs) > 2*maxXattrValue {
			return a, fmt.Errorf("its extended attribute %.100q is larger than Linux allows", name)
		}
		a.Xattrs = a.Xattrs.With(name, h.PAXRecords[key])
	}
	return a, nil
}

// note remembers the attributes of what has just been made. They go by inode, as links give a file many paths.
// All that is made must be noted, since it may have the inode of something that was removed.
func (t *Tree) note(parent int, base string, a owners.Attributes) error {
	var st unix.Stat_t
	if err := unix.Fstatat(parent, base, &st, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return err
	}
	if a.Links = 0; a == (owners.Attributes{Mode: st.Mode & 0o7777}) {
		delete(t.noted, st.Ino)
		return nil
	}
	if t.xattrBytes += len(a.Xattrs); t.xattrBytes > maxTable {
		return fmt.Errorf("%w: its extended attributes take over %d MiB", ErrLimit, maxTable>>20)
	}
	t.noted[st.Ino] = a
	return nil
}

// loadOwners notes what the table of the tree in dir says of the files that this tree has at the same paths.
func (t *Tree) loadOwners(dir string) error {
	if t.noted == nil {
		t.noted = map[uint64]owners.Attributes{}
	}
	data, err := os.ReadFile(OwnersFile(dir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	table, err := owners.Open(data)
	if err != nil {
		return err
	}
	for name, a := range table.All() {
		if err := t.note(t.root, strings.TrimPrefix(name, "/"), a); err != nil {
			return fmt.Errorf("find %.200q, which has an owner in the table: %w", name, err)
		}
	}
	return nil
}

// saveOwners writes the table, if the tree has changed.
func (t *Tree) saveOwners() error {
	if t.noted == nil {
		return nil
	}
	names := map[uint64]uint32{}
	err := t.walk(func(_ string, st *unix.Stat_t) error {
		if st.Mode&unix.S_IFMT != unix.S_IFDIR && st.Nlink > 1 { // the host's count includes other trees
			names[st.Ino]++
		}
		return nil
	})
	if err != nil {
		return err
	}
	var entries []owners.Entry
	var size int
	err = t.walk(func(name string, st *unix.Stat_t) error {
		a, noted := t.noted[st.Ino]
		if !noted && names[st.Ino] < 2 {
			return nil
		} else if !noted {
			a.Mode = st.Mode & 0o7777
		}
		if st.Mode&unix.S_IFMT != unix.S_IFDIR {
			a.Links = max(names[st.Ino], 1)
		}
		entry := owners.Entry{Path: name, Attributes: a}
		if size += entry.Size(); size > maxTable {
			return fmt.Errorf("%w: the table of its files' owners takes over %d MiB", ErrLimit, maxTable>>20)
		}
		entries = append(entries, entry)
		return nil
	})
	if err != nil {
		return err
	}
	t.noted = nil
	return os.WriteFile(OwnersFile(t.dir), owners.Encode(entries), 0o600)
}

// walk visits all that is in the tree, with its absolute path.
func (t *Tree) walk(visit func(name string, st *unix.Stat_t) error) error {
	var folder func(parent int, base, name string) error
	folder = func(parent int, base, name string) error {
		return rawfs.EachEntry(parent, base, func(dir int, entry string) error {
			var st unix.Stat_t
			if err := unix.Fstatat(dir, entry, &st, unix.AT_SYMLINK_NOFOLLOW); err != nil {
				return err
			}
			if err := visit(name+"/"+entry, &st); err != nil || st.Mode&unix.S_IFMT != unix.S_IFDIR {
				return err
			}
			return folder(dir, entry, name+"/"+entry)
		})
	}
	return folder(t.root, ".", "")
}
