package builder

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/glassroom-sandbox/glassroom/internal/front/builder/layers"
	"github.com/glassroom-sandbox/glassroom/internal/front/builder/tree"
	"github.com/glassroom-sandbox/glassroom/internal/image"
	"github.com/glassroom-sandbox/glassroom/internal/image/dockerfile"
)

// input is files that a step takes from the context or from an image. It finds them only when it must.
type input struct {
	b      *build
	from   dockerfile.Source
	choose func(tree.Tree) (*layers.Selection, error)

	selection *layers.Selection
	image     *tree.Image
}

func (in *input) find(ctx context.Context) (err error) {
	switch {
	case in.selection != nil:
	case in.from.Context:
		in.selection, err = in.choose(in.b.context)
	default:
		if in.image, err = tree.OpenImage(ctx, in.b.Images, in.b.digestOf(in.from)); err == nil {
			in.selection, err = in.choose(in.image)
		}
	}
	return err
}

func (in *input) close() {
	if in.image != nil {
		in.image.Close()
	}
}

// version stands for the files without reading them. It is empty if nothing does.
func (in *input) version(ctx context.Context) (string, error) {
	if !in.from.Context {
		return "image " + in.b.digestOf(in.from), nil
	}
	if err := in.find(ctx); err != nil {
		return "", err
	}
	return in.selection.Versions(), nil
}

// lookup is a step's place in the cache. It has two keys, so that a file which has only been
// touched is still a hit, and one which has not been touched need not be read.
type lookup struct {
	byVersion, byContent string
	// variant, if set, is added to both for a result that holds only as long as it does.
	variant string
}

func (b *build) withVariant(l lookup, key string) string {
	if key == "" || l.variant == "" {
		return ""
	}
	return b.key(key, l.variant)
}

// lookUp finds a step in the cache. If it is not there, every input has been found.
func (b *build) lookUp(ctx context.Context, step, variant string, inputs ...*input) (l lookup, result outcome, err error) {
	l.variant = variant
	versions, digests, known := []string{"versions", step}, []string{"content", step}, true
	for _, in := range inputs {
		version, err := in.version(ctx)
		if err != nil {
			return l, result, err
		}
		versions, known = append(versions, version), known && version != ""
	}
	if known && len(inputs) > 0 {
		l.byVersion = b.key(versions...)
	}
	if result, ok := b.cached(b.withVariant(l, l.byVersion), l.byVersion); ok {
		return l, result, nil
	}
	for _, in := range inputs {
		if err := in.find(ctx); err != nil {
			return l, result, err
		}
		digest, err := in.selection.Digest(ctx)
		if err != nil {
			return l, result, err
		}
		digests = append(digests, digest)
	}
	l.byContent = b.key(digests...)
	if result, ok := b.cached(b.withVariant(l, l.byContent)); ok {
		result, err = b.remember(result, b.withVariant(l, l.byVersion))
		return l, result, err
	}
	result, _ = b.cached(l.byContent)
	result, err = b.remember(result, l.byVersion)
	return l, result, err
}

func (b *build) copy(ctx context.Context, parent string, step dockerfile.Step) (outcome, error) {
	files := step.Copy.Files
	in := &input{b: b, from: step.Copy.From, choose: func(from tree.Tree) (*layers.Selection, error) {
		return layers.Select(ctx, from, files)
	}}
	defer in.close()
	keys, result, err := b.lookUp(ctx, fmt.Sprintf("%s %#v", parent, files), "", in)
	if err != nil || result.cached {
		return result, err
	}
	below, err := tree.OpenImage(ctx, b.Images, parent)
	if err != nil {
		return result, err
	}
	defer below.Close()
	result.digest, err = b.addFiles(ctx, parent, below, step.Text, func(w *layers.Writer) error { return w.Copy(in.selection, files) })
	if err != nil {
		return result, err
	}
	return b.remember(result, keys.byContent, keys.byVersion)
}

func (b *build) workdir(ctx context.Context, parent string, step dockerfile.Step) (outcome, error) {
	dir := *step.Workdir
	key := b.key(parent, fmt.Sprintf("%#v", dir))
	if result, ok := b.cached(key); ok {
		return result, nil
	}
	below, err := tree.OpenImage(ctx, b.Images, parent)
	if err != nil {
		return outcome{}, err
	}
	defer below.Close()
	if file, _, err := tree.Stat(below, dir.Path); err == nil && file.IsDir() {
		return b.remember(outcome{digest: parent}, key)
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return outcome{}, err
	}
	owner, _ := layers.FindOwner(below, dir.User) // as in Docker, the folder of a user whom the image lacks is root's
	digest, err := b.addFiles(ctx, parent, below, step.Text, func(w *layers.Writer) error {
		_, err := w.MkdirAll(dir.Path, tree.Folder(0o755, owner.UID, owner.GID))
		return err
	})
	if err != nil {
		return outcome{}, err
	}
	return b.remember(outcome{digest: digest}, key)
}

// addFiles stores parent, whose files are below, with a layer that add writes.
func (b *build) addFiles(ctx context.Context, parent string, below tree.Tree, text string, add func(*layers.Writer) error) (string, error) {
	return b.addLayer(ctx, image.Derivation{Parent: parent, Dialect: image.OCI, CreatedBy: text}, func(to io.Writer) error {
		w := layers.NewWriter(ctx, to, below)
		if err := add(w); err != nil {
			return err
		}
		return w.Close()
	})
}

// addLayer streams a layer into the store.
func (b *build) addLayer(ctx context.Context, d image.Derivation, write func(io.Writer) error) (string, error) {
	reader, writer := io.Pipe()
	written := make(chan error)
	go func() {
		buffered := bufio.NewWriterSize(writer, 256<<10)
		err := write(buffered)
		if err == nil {
			err = buffered.Flush()
		}
		writer.CloseWithError(err)
		written <- err
	}()
	d.Layer = reader
	info, err := b.images.Derive(ctx, d)
	reader.Close()
	if writeErr := <-written; !errors.Is(writeErr, io.ErrClosedPipe) || err == nil {
		err = cmp.Or(writeErr, err)
	}
	return info.Digest, err
}
