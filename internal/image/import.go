package image

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/glassroom-sandbox/glassroom/internal/image/source"
	"github.com/glassroom-sandbox/glassroom/internal/image/unpack"
)

// ImportOptions says what to make of an imported file or folder.
type ImportOptions struct {
	Name     string
	Select   string // which image, if the source contains several
	Progress Progress
}

// Import stores an OCI layout, a `docker save` archive or a root file system,
// each as a folder or a tar archive.
func (s *Store) Import(ctx context.Context, path string, opts ImportOptions) (Info, error) {
	f, err := os.Open(path)
	if err != nil {
		return Info{}, err
	}
	defer f.Close()
	return s.ImportFile(ctx, f, opts)
}

// ImportFile is Import for an open file, which may be a pipe.
func (s *Store) ImportFile(ctx context.Context, f *os.File, opts ImportOptions) (info Info, err error) {
	if opts.Name, err = parseNewName(opts.Name); err != nil {
		return Info{}, err
	}
	stat, err := f.Stat()
	switch {
	case err != nil:
	case stat.IsDir():
		info, err = s.importFolder(ctx, f.Name(), opts)
	case stat.Mode().IsRegular():
		info, err = s.importArchive(ctx, f, stat.Size(), opts)
	default:
		info, err = s.importArchive(ctx, f, 0, opts)
	}
	if err != nil {
		return Info{}, fmt.Errorf("import %s: %w", f.Name(), err)
	}
	return info, nil
}

func (s *Store) importSaved(ctx context.Context, dir string, opts ImportOptions) (Info, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return Info{}, err
	}
	defer root.Close()
	img, err := source.Saved(ctx, root, opts.Select)
	if err != nil {
		return Info{}, err
	}
	return s.add(ctx, img, publication{name: opts.Name, origin: "import", unpack: true}, func(w *work) error {
		return s.copyLayers(ctx, w, img.Layers, opts.Progress)
	})
}

func (s *Store) importFolder(ctx context.Context, dir string, opts ImportOptions) (Info, error) {
	if source.IsSaved(dir) {
		return s.importSaved(ctx, dir, opts)
	}
	if containsFolder(dir, s.state.Dir()) {
		return Info{}, errors.New(
			"it contains Glassroom's state folder, which no sandbox may see; import a folder that is only a root file system")
	}
	r, w := io.Pipe()
	defer r.Close()
	go func() { w.CloseWithError(source.WriteFolder(w, dir)) }()
	return s.importArchive(ctx, r, 0, opts)
}

func containsFolder(outer, inner string) bool {
	want, _ := os.Stat(outer)
	for ; ; inner = filepath.Dir(inner) {
		if got, _ := os.Stat(inner); os.SameFile(want, got) {
			return true
		} else if inner == "/" {
			return false
		}
	}
}

// importArchive unpacks first and then looks at what came out, so that it need
// not seek. Size is zero if it is not known.
func (s *Store) importArchive(ctx context.Context, r io.Reader, size int64, opts ImportOptions) (Info, error) {
	work, err := s.newWork(ctx)
	if err != nil {
		return Info{}, err
	}
	defer work.discard()
	archive, err := unpack.Decompress(io.TeeReader(r, &meter{total: size, report: opts.Progress}))
	if err != nil {
		return Info{}, err
	}
	defer archive.Close()
	limits := s.limits
	if size > 0 {
		limits = s.limitsFor(size)
	}
	kept, err := os.Create(filepath.Join(work.dir, "archive"))
	if err != nil {
		return Info{}, err
	}
	defer kept.Close()
	err = work.fill(limits, func(tree *unpack.Tree) error {
		return tree.Apply(ctx, bufio.NewReaderSize(io.TeeReader(archive, s.guard(ctx, kept)), bufferSize), unpack.Plain)
	})
	if err != nil {
		return Info{}, err
	}
	if entries, _ := os.ReadDir(work.root()); len(entries) == 0 {
		return Info{}, errors.New("it is empty")
	}
	if source.IsSaved(work.root()) {
		if err := kept.Truncate(0); err != nil {
			return Info{}, err
		}
		return s.importSaved(ctx, work.root(), opts)
	}
	if opts.Select != "" {
		return Info{}, errors.New("it is a root file system, so there is nothing to --select")
	}
	return s.importRoot(ctx, work, kept, opts.Name)
}

// importRoot stores an archive, which is unpacked in w, as an image of one layer. The archive's digest names the image.
func (s *Store) importRoot(ctx context.Context, w *work, archive *os.File, name string) (Info, error) {
	if _, err := archive.Seek(0, io.SeekStart); err != nil {
		return Info{}, err
	}
	var whiteouts bool
	only, err := s.writeLayer(ctx, w, func(out io.Writer) (err error) {
		whiteouts, err = copyPlain(out, archive)
		return err
	})
	if err != nil {
		return Info{}, err
	}
	r, err := s.assemble(w, newConfigFile(v1.Config{}, "glassroom image import"), stack(nil, only))
	if err != nil {
		return Info{}, err
	}
	if !whiteouts { // else the layer unpacks to another root, as it does in Docker
		root, err := s.publishRoot(ctx, w, rootID(r.Layers))
		if err != nil {
			return Info{}, err
		}
		defer root.Close()
	}
	r.Digest = only.DiffID.String()
	return s.publish(ctx, w, r, publication{name: name, origin: "import", unpack: true})
}
