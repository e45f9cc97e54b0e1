package seal

import (
	"archive/tar"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/treetar"
)

const (
	archiveVersion = "1"
	versionRecord  = "GLASSROOM.version"
)

var archiveFormat = treetar.Options{
	// The layer's own attributes are all of this sort.
	Xattr:  func(name string) bool { return strings.HasPrefix(name, "user.") },
	Pieces: true,
	Force:  true,
	// A layer's entries are never applied from anywhere near as deep.
	MaxDepth: 300,
}

// pack writes a tree that a workload made as a tar archive.
func pack(w io.Writer, dir string) error {
	out := tar.NewWriter(w)
	version := &tar.Header{Typeflag: tar.TypeXGlobalHeader, PAXRecords: map[string]string{versionRecord: archiveVersion}}
	if err := out.WriteHeader(version); err != nil {
		return err
	}
	if err := archiveFormat.Pack(out, dir); err != nil {
		return err
	}
	return out.Close()
}

// unpack makes the tree that pack wrote, as the new folder dir.
func unpack(r io.Reader, dir string) error {
	in := tar.NewReader(r)
	h, err := in.Next()
	if err != nil {
		return err
	}
	if version := h.PAXRecords[versionRecord]; version != archiveVersion {
		return fmt.Errorf("the archive is in format %.20q, and this glassroom reads format %s; upgrade glassroom", version, archiveVersion)
	}
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	if err := archiveFormat.Unpack(in, dir); err != nil {
		return err
	}
	// age authenticates the end of the data only once that has been read.
	_, err = io.Copy(io.Discard, r)
	return err
}
