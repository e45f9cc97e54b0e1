package source

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/base/treetar"
)

// WriteFolder writes a root folder as a tar archive, the same bytes for the same
// content. It leaves out what is mounted in it, and devices, FIFOs and sockets.
func WriteFolder(w io.Writer, dir string) error {
	out := tar.NewWriter(w)
	err := treetar.Options{OneDevice: true, Edit: func(h *tar.Header) bool {
		*h = tar.Header{Typeflag: h.Typeflag, Name: h.Name, Linkname: h.Linkname, Mode: h.Mode, ModTime: h.ModTime.Truncate(time.Second)}
		return h.Name != "." && h.Typeflag != tar.TypeChar && h.Typeflag != tar.TypeFifo
	}}.Pack(out, dir+"/.")
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w; if only root can read it, use `sudo tar -C FOLDER -c . | glassroom image import - NAME`", err)
	} else if err != nil {
		return err
	}
	return out.Close()
}
