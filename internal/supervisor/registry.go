package supervisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/glassroom-sandbox/glassroom/internal/base/environ"
	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/registry"
	"github.com/glassroom-sandbox/glassroom/internal/image"
	"github.com/glassroom-sandbox/glassroom/internal/image/source"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

// dockerImages is the image store as the gateway offers it to the sandbox's Docker engine. It is opened at each use.
type dockerImages struct{ s *Sandbox }

func (s *Sandbox) dockerImages() registry.Store { return dockerImages{s} }

func (d dockerImages) open() (*image.Store, error) {
	state, err := store.Open(cmp.Or(d.s.hooks.ImageState, d.s.store.Dir()))
	if err != nil {
		return nil, err
	}
	return image.NewStore(state), nil
}

func (d dockerImages) Names() (names []string, err error) {
	images, err := d.open()
	if err != nil {
		return nil, err
	}
	all, err := images.List()
	for _, info := range all {
		names = append(names, info.Names...)
	}
	return names, err
}

func (d dockerImages) Open(ctx context.Context, name string) (*registry.Image, error) {
	images, err := d.open()
	if err != nil {
		return nil, err
	}
	content, err := images.Content(ctx, name)
	if errors.Is(err, image.ErrNotFound) {
		return nil, fs.ErrNotExist
	} else if err != nil {
		return nil, errors.New(err.Error()) // a missing file of a stored image must not look like a name that is free
	}
	img, err := offer(content)
	if err != nil {
		_ = content.Close()
	}
	return img, err
}

func offer(content *image.Content) (*registry.Image, error) {
	data, dataErr := content.RawManifest()
	kind, kindErr := content.MediaType()
	manifest, err := content.Manifest()
	if err := errors.Join(dataErr, kindErr, err); err != nil {
		return nil, err
	}
	img := &registry.Image{
		Manifest: registry.Document{Type: string(kind), Data: data}, Blobs: []string{manifest.Config.Digest.String()}, Close: content.Close,
		OpenBlob: func(digest string) (io.ReadSeekCloser, error) {
			hash, err := v1.NewHash(digest)
			if err != nil {
				return nil, err
			}
			return content.Blob(hash)
		},
	}
	for _, layer := range manifest.Layers {
		img.Blobs = append(img.Blobs, layer.Digest.String())
	}
	for _, index := range content.Indexes {
		img.Indexes = append(img.Indexes, registry.Document{Type: string(index.MediaType), Data: index.Data})
	}
	return img, nil
}

func (d dockerImages) Fetch(ctx context.Context, name string, via http.RoundTripper, maxBytes int64) error {
	images, err := d.open()
	if err != nil {
		return err
	}
	caller, err := d.caller()
	if err != nil {
		return err
	}
	_, err = images.Fetch(ctx, name, image.Options{Caller: caller, MaxBytes: maxBytes, Transport: via, KeepName: true})
	if errors.Is(err, image.ErrTooLarge) {
		return registry.ErrTooLarge
	}
	return err
}

// caller is the user whose login a fetch uses. Docker's settings name a helper that runs on the host, and unlike at a start,
// the workload has had its chance to write. So neither the settings nor the helper may lie where it can.
func (d dockerImages) caller() (image.Caller, error) {
	env := slices.Clone(d.s.config.Environ)
	folders := slices.DeleteFunc(filepath.SplitList(d.s.getenv("PATH")), func(folder string) bool {
		return !filepath.IsAbs(folder) || d.isWritable(folder)
	})
	caller := image.Caller{Env: environ.Set(env, "PATH", strings.Join(folders, ":")), Home: d.s.getenv("HOME")}
	files := source.LoginFiles(caller)
	for _, folder := range folders {
		helpers, _ := fs.Glob(os.DirFS(folder), "docker-credential-*") // only a bad pattern fails
		for _, name := range helpers {
			files = append(files, filepath.Join(folder, name))
		}
	}
	if i := slices.IndexFunc(files, d.isWritable); i >= 0 {
		return caller, fmt.Errorf("the sandbox could write %s, which decides what the host runs for a login; share less", files[i])
	}
	return caller, nil
}

// isWritable reports whether the sandbox can write a path of the host, or any folder or link on the way to it.
func (d dockerImages) isWritable(name string) bool {
	writable := d.s.rules.File(name, true, true).Allowed()
	_, _ = subpath.Follow(name, func(step string) (string, error) {
		writable = writable || d.s.rules.File(step, true, true).Allowed()
		target, _ := os.Readlink(step) // what is missing is no link
		return target, nil
	})
	return writable
}
