package layers

import (
	"archive/tar"
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/ulikunitz/xz"

	"github.com/glassroom-sandbox/glassroom/internal/front/builder/tree"
	"github.com/glassroom-sandbox/glassroom/internal/image/unpack"
)

// decompress knows a format by its first bytes.
func decompress(r io.Reader) (io.ReadCloser, error) {
	buffered := bufio.NewReader(r)
	if start, _ := buffered.Peek(6); !bytes.Equal(start, []byte("\xfd7zXZ\x00")) {
		return unpack.Decompress(buffered)
	}
	reader, err := xz.NewReader(buffered)
	return io.NopCloser(reader), err
}

// unpack is ADD of a file that may be a tar archive, which its content says and not its name.
func (c *copier) unpack(s source) (isArchive bool, err error) {
	packed, err := s.Open()
	if err != nil {
		return false, explain(err)
	}
	defer packed.Close()
	stream, err := decompress(packed)
	if err != nil {
		return false, nil
	}
	defer stream.Close()
	archive := tar.NewReader(io.LimitReader(stream, maxBytes))
	h, err := archive.Next()
	if err != nil {
		return false, nil
	}
	dest, err := c.MkdirAll(c.files.Dest, c.newFolder)
	for count := 0; err == nil; count++ {
		if count > tree.MaxFiles {
			return true, errTooLarge
		}
		if err = c.unpackEntry(dest, h, archive); err == nil {
			if h, err = archive.Next(); errors.Is(err, io.EOF) {
				return true, nil
			}
		}
	}
	return true, fmt.Errorf("unpack %.200s: %w", s.name, err)
}

// inside gives the place of an archive's name. The destination is the root of its links, so nothing lands outside.
func (c *copier) inside(dest, name string) (string, error) {
	name = path.Clean(strings.TrimLeft(name, "/"))
	if name == ".." || strings.HasPrefix(name, "../") {
		return "", fmt.Errorf("%.200q leads out of the destination", name)
	}
	if strings.Count(name, "/") > maxDepth || len(name) > 4095 {
		return "", fmt.Errorf("%.200q is too long a path", name)
	}
	dir, err := tree.ResolveIn(c, dest, path.Dir(name))
	return path.Join(dir, path.Base(name)), err
}

func (c *copier) unpackEntry(dest string, h *tar.Header, content io.Reader) error {
	name, err := c.inside(dest, h.Name)
	if err != nil || name == dest || h.Typeflag == tar.TypeXGlobalHeader {
		return err
	}
	if err := c.mkdirAll(path.Dir(name), c.newFolder); err != nil {
		return err
	}
	file := &tree.File{ModTime: h.ModTime, Attributes: tree.Attributes{Type: h.Typeflag, Mode: h.Mode & 0o7777, UID: h.Uid, GID: h.Gid}}
	if c.owner != nil {
		file.UID, file.GID = c.owner.UID, c.owner.GID
	}
	for key, value := range h.PAXRecords {
		if xattr, ok := strings.CutPrefix(key, xattrPrefix); ok && !strings.Contains(xattr, ".overlay.") {
			if file.Xattrs == nil {
				file.Xattrs = map[string]string{}
			}
			file.Xattrs[xattr] = value
		}
	}
	switch h.Typeflag {
	case tar.TypeReg, tar.TypeGNUSparse, tar.TypeCont:
		file.Type, file.Size = tar.TypeReg, h.Size
		file.Open = func() (io.ReadCloser, error) { return io.NopCloser(content), nil }
	case tar.TypeSymlink:
		file.Link = h.Linkname
	case tar.TypeLink:
		return c.unpackLink(dest, name, h)
	case tar.TypeDir:
		real, err := tree.ResolveIn(c, dest, name[len(dest):])
		if err != nil {
			return err
		} else if real != name {
			return c.mkdirAll(real, c.newFolder) // as /bin is in an image where it leads to /usr/bin
		}
	case tar.TypeChar, tar.TypeBlock, tar.TypeFifo:
		file.Major, file.Minor = h.Devmajor, h.Devminor
	default:
		return fmt.Errorf("%.200q has the unknown type %q", h.Name, h.Typeflag)
	}
	return c.put(name, file)
}

func (c *copier) unpackLink(dest, name string, h *tar.Header) error {
	target, err := c.inside(dest, h.Linkname)
	if err != nil || target == name {
		return err
	}
	first := c.made[target]
	if first == nil || first.IsDir() {
		return fmt.Errorf("%.200q is a hard link to %.200q, which is no file before it in the archive", h.Name, h.Linkname)
	}
	link := *first
	link.Type, link.Link, link.Size = tar.TypeLink, target[1:], 0
	err = c.put(name, &link)
	c.made[name] = first
	return err
}
