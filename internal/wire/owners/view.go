package owners

import (
	"errors"
	"fmt"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"
)

// View is a table as one sandbox is to see it.
type View struct {
	table *Table
	rootfs.Exceptions
}

// Map makes a view of the table in a file, which stays in memory for good.
func Map(fd int, exceptions rootfs.Exceptions) (*View, error) {
	var st unix.Stat_t
	statErr := unix.Fstat(fd, &st)
	data, err := unix.Mmap(fd, 0, max(int(st.Size), 1), unix.PROT_READ, unix.MAP_PRIVATE)
	if err = errors.Join(statErr, err); err != nil {
		return nil, fmt.Errorf("reading the image's table of owners: %w", err)
	}
	table, err := Open(data[:st.Size])
	return &View{table: table, Exceptions: exceptions}, err
}

// Of gives the attributes of the file at name, which has hostMode on the host.
func (v *View) Of(name string, hostMode uint32) Attributes {
	isFolder := hostMode&unix.S_IFMT == unix.S_IFDIR
	a, listed := v.table.Find(name)
	if !listed || !isFolder && slices.Contains(v.MadeUp, name) {
		a = Attributes{Mode: hostMode & 0o1777, Links: 1}
	}
	a.UID, a.GID = v.User.ShownUID(a.UID), v.User.ShownGID(a.GID)
	if isFolder && slices.Contains(v.Open, name) {
		a.Mode |= 0o055
	}
	if a.UID != 0 || !isFolder && a.Mode&(unix.S_ISUID|unix.S_ISGID) != 0 {
		return a
	}
	if !isFolder && a.Mode&0o101 == 0o100 && slices.Contains(v.Tools, path.Dir(name)) {
		a.Mode |= 0o055
	}
	if subpath.Within(name, v.Given...) {
		a.UID, a.GID = rootfs.UID, rootfs.GID
	}
	return a
}
