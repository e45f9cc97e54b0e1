package content

import (
	"encoding/binary"
	"errors"
	"net/http"
	"path"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

// entry is what the routes say of a name.
type entry struct {
	Name   string    `json:"name"`
	Path   string    `json:"path"`
	Type   string    `json:"type"`
	Target string    `json:"target,omitempty"`
	Size   int64     `json:"size"`
	Mode   uint32    `json:"mode"`
	UID    uint32    `json:"uid"`
	GID    uint32    `json:"gid"`
	Atime  time.Time `json:"atime"`
	Mtime  time.Time `json:"mtime"`
	Ctime  time.Time `json:"ctime"`
}

const typeFolder = "directory"

// describe follows no link at name, which is "." for dir itself. shown is its path in the volume.
func describe(dir int, name, shown string) (entry, error) {
	st, err := rawfs.StatAt(dir, name)
	if err != nil {
		return entry{}, err
	}
	who := ownerOf(dir, name)
	e := entry{
		Name: path.Base(shown), Path: shown, Type: "unknown", Size: int64(st.Size), Mode: uint32(st.Mode) & 0o7777, UID: who.uid, GID: who.gid,
		Atime: timeOf(st.Atime), Mtime: timeOf(st.Mtime), Ctime: timeOf(st.Ctime),
	}
	switch rawfs.Kind(&st) {
	case unix.S_IFREG:
		e.Type = "file"
	case unix.S_IFDIR:
		e.Type = typeFolder
	case unix.S_IFLNK:
		e.Type = "symlink"
		e.Target, _ = rawfs.ReadLink(dir, name) // it has just been replaced, at worst
	}
	return e, nil
}

// timeOf keeps to the years 1 to 9999. A sandbox can set others, which JSON's dates cannot have.
func timeOf(t unix.StatxTimestamp) time.Time {
	const first, last = -62135596800, 253402300799
	return time.Unix(min(max(t.Sec, first), last), int64(t.Nsec)).UTC()
}

// owner is a label that the routes keep. On the host, every file is the server's.
type owner struct{ uid, gid uint32 }

// ownerAttribute has the two numbers, in four bytes each. A file without it is the sandbox's user's.
const ownerAttribute = "user.glassroom.owner"

var usualOwner = owner{rootfs.UID, rootfs.GID}

func ownerOf(dir int, name string) owner {
	var value [8]byte
	size, err := unix.Lgetxattr(rawfs.ProcPath(dir)+"/"+name, ownerAttribute, value[:])
	return ownerFrom(value, err == nil && size == len(value))
}

func ownerOfOpen(fd int) owner {
	var value [8]byte
	size, err := unix.Fgetxattr(fd, ownerAttribute, value[:])
	return ownerFrom(value, err == nil && size == len(value))
}

func ownerFrom(value [8]byte, found bool) owner {
	if !found {
		return usualOwner
	}
	return owner{binary.BigEndian.Uint32(value[:]), binary.BigEndian.Uint32(value[4:])}
}

// metadata is what a client may set. What is nil stays as it is.
type metadata struct {
	UID  *uint32 `json:"uid"`
	GID  *uint32 `json:"gid"`
	Mode *uint32 `json:"mode"`
}

func valueOr(given *uint32, otherwise uint32) uint32 {
	if given == nil {
		return otherwise
	}
	return *given
}

// apply changes an open file or folder. mode is for when m has none.
func (m metadata) apply(fd int, mode uint32, isFolder bool) error {
	mode = wall.VolumeMode(valueOr(m.Mode, mode), isFolder)
	was := ownerOfOpen(fd)
	who := owner{valueOr(m.UID, was.uid), valueOr(m.GID, was.gid)}
	if who == was {
		return unix.Fchmod(fd, mode)
	}
	// An attribute can be set only on what can be written.
	if err := unix.Fchmod(fd, mode|0o200); err != nil {
		return err
	}
	err := unix.Fsetxattr(fd, ownerAttribute, binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, who.uid), who.gid), 0)
	if errors.Is(err, unix.EOPNOTSUPP) {
		err = refusal.New(http.StatusBadRequest, "the volumes' storage has no extended attributes to keep owners in; leave out uid and gid")
	}
	return errors.Join(err, unix.Fchmod(fd, mode))
}
