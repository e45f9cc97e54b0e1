// Package unpack builds a folder from tar layers without privileges. It runs on
// the host, and every byte that it reads is hostile.
//
// Nothing is written outside the folder: the kernel resolves each entry's parent
// as if the folder were the root, and the last name is never followed. Files
// belong to the caller, who can read them all. Owners, true modes and extended
// attributes go in a table beside the folder. Devices and FIFOs are left out. A file
// is replaced, never rewritten, so two trees may share it through a hard link.
package unpack

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/wire/owners"
)

// Format says how a layer spells deletions.
type Format int

const (
	// Plain is an ordinary archive, which deletes nothing.
	Plain Format = iota
	// OCI marks a deleted name with a file ".wh.NAME".
	OCI
	// Overlay is an overlay file system's upper folder, as gVisor saves it.
	Overlay
)

// Limits bound all the layers of a tree together.
type Limits struct {
	Bytes   int64 // of file content
	Entries int64
	// KeepFree is the space that unpacking leaves on the disk.
	KeepFree int64
}

// ErrLimit is wrapped by the error for a layer that passes a limit.
var ErrLimit = errors.New("the image is too large")

const (
	maxPath  = 4095
	maxDepth = 256
	// entryCost is about what a name costs on disk, whatever its content.
	entryCost = 4096
)

// Tree is a folder being built. Only one goroutine may use it.
type Tree struct {
	dir            string
	root           int
	limits         Limits
	bytes, entries int64
	room           int64 // what may be written before looking at the disk again
	// noted has, by inode, the attributes that differ from the host's. It is nil while the table is up to date.
	noted      map[uint64]owners.Attributes
	xattrBytes int
}

// Open starts to build in dir, an existing folder that nothing else writes to.
func Open(dir string, limits Limits) (*Tree, error) {
	root, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: dir, Err: err}
	}
	return &Tree{dir: dir, root: root, limits: limits}, nil
}

// Close writes the table of owners, and releases the folder.
func (t *Tree) Close() error { return errors.Join(t.saveOwners(), unix.Close(t.root)) }

// layer is one call of Apply.
type layer struct {
	*Tree
	format Format
	buffer []byte
	// A deletion is of what lower layers made, so it spares what is in own.
	// Paths are kept as hashes, or long ones could fill the memory.
	seed         maphash.Seed
	own, skipped map[uint64]bool
}

func (l *layer) key(name string) uint64 { return maphash.String(l.seed, name) }

// Apply lays an uncompressed tar stream over the tree, and reads it to its end.
// After an error the tree is fit only to be removed.
func (t *Tree) Apply(ctx context.Context, r io.Reader, format Format) error {
	if t.noted == nil {
		if err := t.loadOwners(t.dir); err != nil {
			return err
		}
	}
	l := &layer{Tree: t, format: format, seed: maphash.MakeSeed(), own: map[uint64]bool{}, skipped: map[uint64]bool{}}
	// Headers and padding take no space on disk, but they must end too.
	stream := &boundedReader{ctx: ctx, r: r, left: 2*t.limits.Bytes + 1<<20}
	archive := tar.NewReader(stream)
	l.buffer = make([]byte, 256<<10)
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			_, err = io.Copy(io.Discard, stream)
			return err
		}
		if errors.Is(err, tar.ErrHeader) {
			return fmt.Errorf("it is damaged, or not a tar archive (plain, gzip, zstd or bzip2): %w", err)
		}
		if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			return fmt.Errorf("read the archive: %w", err)
		}
		if err := l.add(header, archive); err != nil {
			return fmt.Errorf("unpack %.200q: %w", header.Name, err)
		}
	}
}

type boundedReader struct {
	ctx  context.Context
	r    io.Reader
	left int64
}

func (b *boundedReader) Read(p []byte) (int, error) {
	if b.left < 0 {
		return 0, fmt.Errorf("%w: its archive is mostly padding", ErrLimit)
	}
	if err := b.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := b.r.Read(p)
	b.left -= int64(n)
	return n, err
}

// cleanName returns an entry's absolute path in the tree.
func cleanName(name string) (string, error) {
	relative := path.Clean(strings.TrimLeft(name, "/"))
	switch {
	case relative == ".." || strings.HasPrefix(relative, "../"):
		return "", errors.New("the path leads out of the image")
	case len(relative) >= maxPath || strings.Count(relative, "/") >= maxDepth:
		return "", fmt.Errorf("the path is longer than %d bytes or %d folders", maxPath, maxDepth)
	}
	return path.Join("/", relative), nil
}

// charge counts one entry with size bytes of content.
func (t *Tree) charge(size int64) error {
	if t.entries++; t.entries > t.limits.Entries {
		return fmt.Errorf("%w: it has over %d files", ErrLimit, t.limits.Entries)
	}
	if size < 0 || size > t.limits.Bytes-t.bytes {
		return fmt.Errorf("%w: it unpacks to over %d MiB", ErrLimit, t.limits.Bytes>>20)
	}
	t.bytes += size
	if t.room -= size + entryCost; t.room >= 0 {
		return nil
	}
	var disk unix.Statfs_t
	if err := unix.Fstatfs(t.root, &disk); err != nil {
		return err
	}
	// Others write to the disk too, so the figure is not trusted for long.
	t.room = min(int64(disk.Bavail)*disk.Bsize-t.limits.KeepFree-size, 64<<20)
	if t.room < 0 && disk.Blocks > 0 {
		return fmt.Errorf("%w: it would leave under %d MiB of the disk free; make room, or `glassroom image rm` another",
			ErrLimit, t.limits.KeepFree>>20)
	}
	return nil
}

const (
	whiteoutPrefix = ".wh."
	opaqueMarker   = ".wh..wh..opq"
)

func (l *layer) add(h *tar.Header, content io.Reader) error {
	name, err := cleanName(h.Name)
	if err != nil {
		return err
	}
	if err := l.charge(h.Size); err != nil || h.Typeflag == tar.TypeXGlobalHeader {
		return err
	}
	if name == "/" {
		if h.Typeflag != tar.TypeDir {
			return errors.New("the root is not a folder")
		}
		return nil
	}
	dir, base := path.Dir(name), path.Base(name)
	if l.format == OCI && strings.Contains(dir+"/", "/.wh..wh.") {
		return nil // the bookkeeping of the aufs file system
	}
	if deleted, ok := strings.CutPrefix(base, whiteoutPrefix); ok && l.format == OCI && base != opaqueMarker {
		return l.whiteout(dir, deleted)
	}
	if l.format == Overlay && h.Typeflag == tar.TypeChar && h.Devmajor == 0 && h.Devminor == 0 {
		l.skipped[l.key(name)] = true
		return l.whiteout(dir, base)
	}
	parent, err := l.makeFolder(dir)
	if err != nil {
		return err
	}
	defer unix.Close(parent)
	for made := name; made != "/" && !l.own[l.key(made)]; made = path.Dir(made) {
		l.own[l.key(made)] = true
	}
	switch {
	case l.format == OCI && base == opaqueMarker:
		return l.removeLowerIn(parent, ".", dir)
	case h.Typeflag != tar.TypeDir:
		return l.addFile(parent, name, h, content)
	}
	if err := l.addFolder(parent, base, h); err != nil {
		return err
	}
	if l.format == Overlay && (h.PAXRecords["SCHILY.xattr.trusted.overlay.opaque"] == "y" ||
		h.PAXRecords["SCHILY.xattr.user.overlay.opaque"] == "y") {
		return l.removeLowerIn(parent, base, name)
	}
	return nil
}
