package build

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/front/builder"
	"github.com/glassroom-sandbox/glassroom/internal/front/builder/layers"
	"github.com/glassroom-sandbox/glassroom/internal/front/builder/tree"
	"github.com/glassroom-sandbox/glassroom/internal/image/dockerfile"
	"github.com/glassroom-sandbox/glassroom/internal/image/unpack"
)

// copy takes a source, a destination, and perhaps an owner and a mode. The upload has just what the source matched.
func (b *build) copy(ctx context.Context, args []string, hash string) (bool, error) {
	args = slices.Concat(args, []string{"", ""})
	dest, destErr := b.expand(args[1])
	owner, ownerErr := b.expand(cmp.Or(args[2], b.user))
	mode, modeErr := b.expand(args[3])
	if err := errors.Join(destErr, ownerErr, modeErr); err != nil {
		return false, err
	}
	// It is as large as the upload unpacks to, and has no name.
	unpacked, err := os.CreateTemp(b.Store.Dir(), ".upload")
	if err != nil {
		return false, hostError{err}
	}
	defer unpacked.Close()
	_ = os.Remove(unpacked.Name()) // at worst an empty file stays
	text := fmt.Sprintf("COPY %q %s", []string{args[0], dest, owner, mode, b.dir, b.user}, hash)
	return b.steps.Write(ctx, text, func(below tree.Tree) (builder.Change, error) {
		upload, err := b.readUpload(hash, unpacked)
		if err != nil {
			return nil, err
		}
		files := dockerfile.Files{Chown: owner, Chmod: mode}
		if files.Dest, err = b.absolute(below, dest); err != nil {
			return nil, err
		}
		if last := dest[strings.LastIndexByte(dest, '/')+1:]; last == "" || last == "." {
			files.Dest = strings.TrimSuffix(files.Dest, "/") + "/"
		}
		return planCopy(ctx, upload, sourceIn(upload, args[0]), files)
	})
}

func (b *build) readUpload(hash string, into *os.File) (*tree.Archive, error) {
	room, err := b.room()
	if err != nil {
		return nil, err
	}
	packed, err := os.Open(filepath.Join(b.Uploads, hash))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errors.New("its files are no longer on the server; build again")
	} else if err != nil {
		return nil, hostError{err}
	}
	defer packed.Close()
	var size int64
	stream, err := unpack.Decompress(packed)
	if err == nil {
		defer stream.Close()
		size, err = io.Copy(into, io.LimitReader(stream, room))
	}
	if size == room {
		return nil, errNoRoom
	}
	var upload *tree.Archive
	if err == nil {
		upload, err = tree.ReadArchive(io.NewSectionReader(into, 0, size))
	}
	if err != nil {
		return nil, fmt.Errorf("its upload cannot be read: %w; send it again with forceUpload", err)
	}
	return upload, nil
}

// sourceIn returns what to copy of an upload. For a pattern, that is the folder above its first wildcard.
func sourceIn(upload tree.Tree, pattern string) string {
	source := path.Join("/", pattern)
	if _, err := upload.Lstat(source); err == nil {
		return source
	}
	if i := strings.IndexAny(source, `*?[{(\`); i >= 0 {
		return path.Dir(source[:i] + "x")
	}
	return source
}

func planCopy(ctx context.Context, upload tree.Tree, source string, files dockerfile.Files) (builder.Change, error) {
	// Unlike in a Dockerfile, a link is copied and not followed: the upload lacks what it leads to.
	if link, err := upload.Lstat(source); err == nil && link.Type == tar.TypeSymlink {
		return func(w *layers.Writer) error { return copyLink(w, *link, path.Base(source), files) }, nil
	}
	selection, err := layers.SelectPath(ctx, upload, source)
	return func(w *layers.Writer) error { return w.Copy(selection, files) }, err
}

func copyLink(w *layers.Writer, link tree.File, name string, files dockerfile.Files) error {
	owner, err := layers.FindOwner(w, files.Chown)
	if err != nil {
		return err
	}
	dest := files.Dest
	if existing, _, err := tree.Stat(w, dest); strings.HasSuffix(dest, "/") || err == nil && existing.IsDir() {
		dest = path.Join(dest, name)
	}
	dir, err := w.MkdirAll(path.Dir(dest), tree.Folder(0o755, owner.UID, owner.GID))
	if err != nil {
		return err
	}
	link.UID, link.GID = owner.UID, owner.GID
	return w.Cover(path.Join(dir, path.Base(dest)), &link)
}
