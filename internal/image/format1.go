package image

import (
	"archive/tar"
	"context"
	"fmt"
	"io"
	"path/filepath"

	"github.com/glassroom-sandbox/glassroom/internal/base/treetar"
)

// addLayer makes a layer, a configuration and a manifest for an image of format 1, which has only its files.
// The image keeps its digest and its root. Any other image is left as it is.
func (s *Store) addLayer(ctx context.Context, img *lockedImage) error {
	if img.Manifest != nil {
		return nil
	}
	work, err := s.newWork(ctx)
	if err != nil {
		return err
	}
	defer work.discard()
	turn, err := s.takeTurn(ctx, img.Digest[len(digestPrefix):])
	if err != nil {
		return err
	}
	defer turn.Close()
	r, err := s.readRecord(img.Digest)
	if err == nil && r.Manifest == nil {
		r, err = s.packOwnRoot(ctx, work, r)
	}
	if err != nil {
		return fmt.Errorf("make a layer of %s: %w", img.Digest, err)
	}
	img.Info, img.parts = r.Info, r.parts
	return nil
}

func (s *Store) packOwnRoot(ctx context.Context, w *work, old record) (record, error) {
	only, err := s.writeLayer(ctx, w, func(out io.Writer) error {
		archive := tar.NewWriter(out)
		err := treetar.Options{Edit: func(h *tar.Header) bool {
			h.Uid, h.Gid = 0, 0 // format 1 kept no owners
			return h.Name != "." && !hasWhiteoutName(h.Name)
		}}.Pack(archive, filepath.Join(s.dirOf(old.Digest), "root"))
		if err != nil {
			return err
		}
		return archive.Close()
	})
	if err != nil {
		return record{}, err
	}
	only.From = old.Digest
	r, err := s.assemble(w, newConfigFile(old.Config, "glassroom image "+old.Origin), stack(nil, only))
	if err != nil {
		return record{}, err
	}
	r.Info, r.OwnRoot = old.Info, true
	err = s.change(ctx, func(map[string]string) (err error) {
		if err = s.shareBlobs(w.blobs()); err == nil {
			r, err = s.merge(w, r)
		}
		return err
	})
	return r, err
}
