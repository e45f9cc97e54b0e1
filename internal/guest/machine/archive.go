package machine

import (
	"archive/tar"
	"bufio"
	"errors"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/treetar"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/jail"
)

// An overlay's upper folder has this attribute on a folder that hides the one below
// it, and a character device 0:0 for what was deleted. Archives have the same.
// The others that are kept are those that an image can have.
func isKept(name string) bool {
	return name == "trusted.overlay.opaque" || name == "security.capability" ||
		strings.HasPrefix(name, "user.") && !strings.HasPrefix(name, "user.overlay.")
}

// withoutRootID takes from a file's capabilities the machine's id of the container's root, which Linux adds as their version 3.
func withoutRootID(h *tar.Header) {
	const key, version, sizeOf2 = "SCHILY.xattr.security.capability", 3, 20
	if value := []byte(h.PAXRecords[key]); len(value) > sizeOf2 {
		value[version] = 2
		h.PAXRecords[key] = string(value[:sizeOf2])
	}
}

// pack writes an upper folder as an archive, with the owners that the container sees.
func pack(to io.Writer, upper string) error {
	buffered := bufio.NewWriterSize(to, 128<<10)
	archive := tar.NewWriter(buffered)
	err := treetar.Options{Xattr: isKept, Edit: func(h *tar.Header) bool {
		if h.Name == "." {
			return false
		}
		h.Name = "./" + h.Name
		if h.Typeflag == tar.TypeDir {
			h.Name += "/"
		}
		h.Uid, h.Gid = max(h.Uid-jail.NestedBase, 0), max(h.Gid-jail.NestedBase, 0)
		withoutRootID(h)
		h.Format = tar.FormatUnknown // the smallest header that will do
		return true
	}}.Pack(archive, upper)
	return errors.Join(err, archive.Close(), buffered.Flush())
}

// unpack fills an empty upper folder from an archive that a sandbox chose.
func unpack(from io.Reader, upper string) error {
	kinds := []byte{tar.TypeDir, tar.TypeReg, tar.TypeLink, tar.TypeSymlink, tar.TypeChar, tar.TypeFifo}
	return treetar.Options{Xattr: isKept, Edit: func(h *tar.Header) bool {
		h.Name = path.Clean("./" + h.Name)
		if h.Typeflag == tar.TypeLink {
			h.Linkname = path.Clean("./" + h.Linkname)
		}
		if uint(h.Uid) >= jail.NestedIDs || uint(h.Gid) >= jail.NestedIDs {
			h.Uid, h.Gid = 0, 0
		}
		h.Uid, h.Gid = jail.NestedBase+h.Uid, jail.NestedBase+h.Gid
		const opaque = "SCHILY.xattr.trusted.overlay.opaque"
		if h.Typeflag != tar.TypeDir || h.PAXRecords[opaque] != "y" {
			delete(h.PAXRecords, opaque)
		}
		return h.Name != "." && slices.Contains(kinds, h.Typeflag)
	}}.Unpack(tar.NewReader(from), upper)
}
