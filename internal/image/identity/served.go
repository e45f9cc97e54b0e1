package identity

import (
	"strconv"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"
)

// ServedIDs returns those of the image's own account and group named ServedUser, if it has them.
func (e Existing) ServedIDs() rootfs.IDs {
	find := func(table string) uint32 {
		for line := range strings.Lines(table) {
			if name, id, ok := account(line); ok && name == ServedUser {
				return uint32(id)
			}
		}
		return 0
	}
	return rootfs.IDs{UID: find(e.Passwd), GID: find(e.Group)}
}

// renumbered gives the accounts the ids under which a served sandbox sees their files.
func (e Existing) renumbered() Existing {
	ids := e.ServedIDs()
	e.Passwd = renumber(renumber(e.Passwd, 2, ids.ShownUID), 3, ids.ShownGID)
	e.Group = renumber(e.Group, 2, ids.ShownGID)
	return e
}

func renumber(table string, column int, shown func(uint32) uint32) string {
	var out strings.Builder
	for line := range strings.Lines(table) {
		fields := strings.Split(line, ":")
		if len(fields) > column {
			if id, err := strconv.ParseUint(fields[column], 10, 32); err == nil {
				fields[column] = strconv.FormatUint(uint64(shown(uint32(id))), 10)
			}
		}
		out.WriteString(strings.Join(fields, ":"))
	}
	return out.String()
}

// otherNames returns the lines that give id another name, such as node or ubuntu. A template's USER may be one.
func otherNames(table string, id uint64) (lines string) {
	for line := range strings.Lines(table) {
		if name, its, ok := account(line); ok && its == id && name != ServedUser && name != "root" {
			lines += strings.TrimRight(line, "\r\n") + "\n"
		}
	}
	return lines
}
