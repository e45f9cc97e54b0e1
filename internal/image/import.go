package image

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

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

// importSaved fails with source.ErrNotSaved if dir is a root file system.
func (s *Store) importSaved(ctx context.Context, dir string, opts ImportOptions) (Info, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return Info{}, err
	}
	defer root.Close()
	img, err := source.Saved(root, opts.Select)
	if err != nil {
		return Info{}, err
	}
	return s.add(ctx, img, opts.Name, "import", opts.Progress)
}

func (s *Store) importFolder(ctx context.Context, dir string, opts ImportOptions) (Info, error) {
	if info, err := s.importSaved(ctx, dir, opts); !errors.Is(err, source.ErrNotSaved) {
		return info, err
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
	limits, hash := s.limits, sha256.New()
	if size > 0 {
		limits = s.limitsFor(size)
	}
	err = work.fill(limits, func(tree *unpack.Tree) error { return tree.Apply(ctx, io.TeeReader(archive, hash), unpack.Plain) })
	if err != nil {
		return Info{}, err
	}
	if entries, _ := os.ReadDir(work.root()); len(entries) == 0 {
		return Info{}, errors.New("it is empty")
	}
	if info, err := s.importSaved(ctx, work.root(), opts); !errors.Is(err, source.ErrNotSaved) {
		return info, err
	}
	if opts.Select != "" {
		return Info{}, errors.New("it is a root file system, so there is nothing to --select")
	}
	return s.publish(ctx, work, Info{Digest: fmt.Sprintf("%s%x", digestPrefix, hash.Sum(nil)), Origin: "import"}, opts.Name)
}
