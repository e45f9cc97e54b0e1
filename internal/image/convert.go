package image

import (
	"archive/tar"
	"bufio"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"math"
	"path"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/image/unpack"
)

// Dialect says how a layer's archive spells deletions.
type Dialect = unpack.Format

const (
	// OCI marks a deleted name with a file ".wh.NAME".
	OCI = unpack.OCI
	// Overlay is an overlay file system's upper folder, such as a run's RootChanges.
	Overlay = unpack.Overlay
)

const (
	whiteoutPrefix = ".wh."
	opaqueMarker   = ".wh..wh..opq"
	xattrPrefix    = "SCHILY.xattr."
	maxLayerPath   = 4094
)

// converter writes an archive, which a sandbox may have made, as an OCI layer.
// Each header is built afresh, so that every reader takes it the same way.
type converter struct {
	out     *tar.Writer
	dialect Dialect
	limits  unpack.Limits // what is left of them
	buffer  []byte
	// gone has the names that became whiteouts, as a hard link to one is another.
	// They are kept as hashes, or long ones could fill the memory.
	gone map[uint64]bool
	seed maphash.Seed
}

// convertLayer reads the archive to its end.
func convertLayer(ctx context.Context, out io.Writer, archive io.Reader, dialect Dialect, limits unpack.Limits) error {
	c := converter{tar.NewWriter(out), dialect, limits, make([]byte, bufferSize), map[uint64]bool{}, maphash.MakeSeed()}
	// Headers and padding are not counted as content, but they must end too.
	bounded := &io.LimitedReader{R: archive, N: 2*limits.Bytes + 1<<20}
	err := eachEntry(bounded, func(h *tar.Header, content io.Reader) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		return c.add(h, content)
	})
	switch {
	case bounded.N == 0:
		return fmt.Errorf("%w: its archive is mostly padding", unpack.ErrLimit)
	case err != nil:
		return err
	}
	return c.out.Close()
}

// copyPlain copies a root's archive unchanged, and reports whether it has names that in a layer are whiteouts.
func copyPlain(out io.Writer, archive io.Reader) (whiteouts bool, err error) {
	err = eachEntry(io.TeeReader(archive, out), func(h *tar.Header, _ io.Reader) error {
		whiteouts = whiteouts || hasWhiteoutName(h.Name)
		return nil
	})
	return whiteouts, err
}

// eachEntry reads an archive to its end.
func eachEntry(r io.Reader, visit func(*tar.Header, io.Reader) error) error {
	buffered := bufio.NewReaderSize(r, bufferSize)
	archive := tar.NewReader(buffered)
	for {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			_, err = io.Copy(io.Discard, buffered)
			return err
		}
		if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			return fmt.Errorf("read the archive: %w", err)
		}
		if err := visit(h, archive); err != nil {
			return fmt.Errorf("store %.200q: %w", h.Name, err)
		}
	}
}

func hasWhiteoutName(name string) bool { return strings.Contains("/"+name, "/"+whiteoutPrefix) }

// layerPath returns a name relative to the root, which is ".".
func layerPath(name string) (string, error) {
	name = path.Clean(strings.TrimLeft(name, "/"))
	switch {
	case name == ".." || strings.HasPrefix(name, "../"):
		return "", errors.New("the path leads out of the image")
	case len(name) > maxLayerPath:
		return "", fmt.Errorf("the path is longer than %d bytes", maxLayerPath)
	}
	return name, nil
}

func (c *converter) charge(size int64) error {
	if c.limits.Entries--; c.limits.Entries < 0 || size < 0 || size > c.limits.Bytes {
		return fmt.Errorf("%w: the layer has too many files or bytes", unpack.ErrLimit)
	}
	c.limits.Bytes -= size
	return nil
}

func (c *converter) add(in *tar.Header, content io.Reader) error {
	name, err := layerPath(in.Name)
	if err = errors.Join(err, c.charge(in.Size)); err != nil {
		return err
	}
	switch {
	case in.Typeflag == tar.TypeXGlobalHeader, name == "." && in.Typeflag == tar.TypeDir:
		return nil
	case name == ".":
		return errors.New("the root is not a folder")
	case min(in.Uid, in.Gid) < 0 || int64(max(in.Uid, in.Gid)) >= math.MaxUint32:
		return errors.New("its owner is out of range")
	case c.dialect != OCI && hasWhiteoutName(name):
		return errors.New("in an image, a name that begins with .wh. means a deletion; rename or remove it")
	}
	h := &tar.Header{
		Typeflag: in.Typeflag, Name: name, Mode: in.Mode & 0o7777, Uid: in.Uid, Gid: in.Gid, ModTime: in.ModTime,
		PAXRecords: keptXattrs(in), Format: tar.FormatPAX,
	}
	switch in.Typeflag {
	case tar.TypeReg, tar.TypeGNUSparse, tar.TypeCont:
		h.Typeflag, h.Size = tar.TypeReg, in.Size
	case tar.TypeDir:
		return c.addFolder(h, c.dialect == Overlay && isOpaque(in))
	case tar.TypeSymlink:
		h.Linkname = in.Linkname
	case tar.TypeLink:
		if h.Linkname, err = layerPath(in.Linkname); err != nil {
			return err
		}
		if c.gone[maphash.String(c.seed, h.Linkname)] {
			return c.addWhiteout(name)
		}
	case tar.TypeChar, tar.TypeBlock:
		// An overlay's whiteout is the device 0:0. Any other would be real where Docker loads the image.
		return c.addWhiteout(name)
	case tar.TypeFifo:
	default:
		return fmt.Errorf("unknown kind of entry %q", in.Typeflag)
	}
	delete(c.gone, maphash.String(c.seed, name))
	if err := c.out.WriteHeader(h); err != nil {
		return err
	}
	_, err = io.CopyBuffer(c.out, content, c.buffer)
	return err
}

func (c *converter) addFolder(h *tar.Header, opaque bool) error {
	h.Name += "/"
	if err := c.out.WriteHeader(h); err != nil || !opaque {
		return err
	}
	return c.out.WriteHeader(&tar.Header{Typeflag: tar.TypeReg, Name: h.Name + opaqueMarker})
}

func (c *converter) addWhiteout(name string) error {
	c.gone[maphash.String(c.seed, name)] = true
	dir, base := path.Split(name)
	return c.out.WriteHeader(&tar.Header{Typeflag: tar.TypeReg, Name: dir + whiteoutPrefix + base})
}

func isOpaque(h *tar.Header) bool {
	return h.PAXRecords[xattrPrefix+"trusted.overlay.opaque"] == "y" || h.PAXRecords[xattrPrefix+"user.overlay.opaque"] == "y"
}

// keptXattrs leaves out an overlay's own attributes, which would steer the overlay that the layer is next used in.
func keptXattrs(h *tar.Header) map[string]string {
	kept := map[string]string{}
	for key, value := range h.PAXRecords {
		name, isXattr := strings.CutPrefix(key, xattrPrefix)
		if !isXattr || strings.HasPrefix(name, "trusted.overlay.") || strings.HasPrefix(name, "user.overlay.") {
			continue
		}
		if strings.HasPrefix(name, "system.posix_acl_") {
			// gVisor alone writes these in base64, which a raw one never is.
			if raw, err := base64.RawStdEncoding.DecodeString(value); err == nil {
				value = string(raw)
			}
		}
		kept[key] = value
	}
	return kept
}
