package image

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
	"sync/atomic"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sync/errgroup"

	"github.com/glassroom-sandbox/glassroom/internal/base/filelock"
	"github.com/glassroom-sandbox/glassroom/internal/image/source"
)

// A layer arrives in downloads/HEX, which its downloader locks. Once checked it
// is shared, and downloads/HEX.done keeps it from a sweep until an image has it.
const finishedSuffix = ".done"

const (
	parallelDownloads = 3
	// mostAttempts bounds the requests for one layer in one pull.
	mostAttempts = 5
)

// downloads is what the layers of one pull have in common.
type downloads struct {
	*Store
	work     *work
	meter    *meter
	maxBytes int64
	received atomic.Int64
}

func (s *Store) downloadLayers(ctx context.Context, w *work, layers []source.Layer, opts Options) error {
	missing, size, err := s.missingLayers(w, layers)
	if err != nil {
		return err
	}
	if opts.MaxBytes != 0 && size > opts.MaxBytes {
		return fmt.Errorf("%w: it needs %d bytes, and the limit is %d", ErrTooLarge, size, opts.MaxBytes)
	}
	d := &downloads{Store: s, work: w, meter: &meter{total: size, report: opts.Progress}, maxBytes: opts.MaxBytes}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelDownloads)
	for _, layer := range missing {
		group.Go(func() error {
			if err := d.get(ctx, layer); err != nil {
				return fmt.Errorf("download layer %.19s: %w", layer.Digest, err)
			}
			return nil
		})
	}
	return group.Wait()
}

func (s *Store) forgetDownloads(layers []source.Layer) {
	for _, layer := range layers {
		_ = os.Remove(s.path("downloads", layer.Digest.Hex+finishedSuffix)) // or it expires
	}
}

// get puts a layer in the work folder. It waits for any other process that is downloading it.
func (d *downloads) get(ctx context.Context, layer source.Layer) error {
	path := d.path("downloads", layer.Digest.Hex)
	file, err := filelock.Wait(ctx, path, os.O_RDWR|os.O_CREATE)
	for errors.Is(err, filelock.ErrMoved) {
		file, err = filelock.Wait(ctx, path, os.O_RDWR|os.O_CREATE)
	}
	if err != nil {
		return err
	}
	defer file.Close()
	if had, err := d.reuse(d.work, layer.Digest, layer.Size); had || err != nil {
		d.meter.add(layer.Size)
		return errors.Join(err, os.Remove(path))
	}
	p := &download{downloads: d, layer: layer, file: file.File, out: d.guard(ctx, file.File)}
	if err := p.complete(ctx); err != nil {
		if p.size == 0 && ctx.Err() == nil {
			_ = os.Remove(path)
		}
		return err
	}
	if err := file.Sync(); err != nil {
		return err
	}
	if err := errors.Join(d.work.blobs().link(path, layer.Digest), d.sharedBlobs().link(path, layer.Digest)); err != nil {
		return err
	}
	return os.Rename(path, path+finishedSuffix)
}

// download is the start of a layer, in its locked file.
type download struct {
	*downloads
	layer source.Layer
	file  *os.File
	out   io.Writer
	hash  hash.Hash
	size  int64
}

// complete downloads the rest, and checks the whole.
func (p *download) complete(ctx context.Context) (err error) {
	if p.hash, err = v1.Hasher(p.layer.Digest.Algorithm); err != nil {
		return err
	}
	if p.size, err = io.Copy(p.hash, p.file); err != nil {
		return err
	}
	p.meter.add(p.size)
	for range mostAttempts {
		var start int64
		start, err = p.receive(ctx)
		switch {
		case err == nil:
			return nil
		case errors.Is(err, source.ErrDigest):
			// If it came in one piece, the fault is the registry's.
			if failure := p.restart(); failure != nil || start == 0 {
				return errors.Join(err, failure)
			}
		case !errors.Is(err, errBrokeOff) || ctx.Err() != nil || p.size == start:
			return err
		}
	}
	return err
}

var errBrokeOff = errors.New("the download broke off; pull again to continue it")

// receive asks once for what is missing, and returns where the answer began.
func (p *download) receive(ctx context.Context) (start int64, err error) {
	if p.size >= p.layer.Size {
		return p.size, p.check()
	}
	body, start, err := p.layer.Open(ctx, p.size)
	if err != nil {
		return p.size, err
	}
	defer body.Close()
	if start == 0 {
		if err := p.restart(); err != nil {
			return 0, err
		}
	}
	buffer := make([]byte, bufferSize)
	for {
		n, err := body.Read(buffer)
		if err := p.append(buffer[:n]); err != nil {
			return start, err
		}
		switch {
		case errors.Is(err, io.EOF) && (start == 0 || p.size == p.layer.Size):
			return start, p.check()
		case err != nil:
			return start, fmt.Errorf("%w (%w)", errBrokeOff, err)
		}
	}
}

func (p *download) append(data []byte) error {
	size := int64(len(data))
	if p.size+size > p.layer.Size {
		return fmt.Errorf("%w %s: it is longer than the manifest says", source.ErrDigest, p.layer.Digest)
	}
	if p.received.Add(size) > p.maxBytes && p.maxBytes != 0 {
		return fmt.Errorf("%w: the limit is %d bytes", ErrTooLarge, p.maxBytes)
	}
	if _, err := p.out.Write(data); err != nil {
		return err
	}
	p.hash.Write(data)
	p.size += size
	p.meter.add(size)
	return nil
}

func (p *download) check() error {
	if p.size != p.layer.Size {
		return wrongSize(p.layer.Digest, p.size, p.layer.Size)
	}
	if hex.EncodeToString(p.hash.Sum(nil)) != p.layer.Digest.Hex {
		return fmt.Errorf("%w %s", source.ErrDigest, p.layer.Digest)
	}
	return nil
}

func (p *download) restart() error {
	p.meter.add(-p.size)
	p.hash.Reset()
	p.size = 0
	_, err := p.file.Seek(0, io.SeekStart)
	return errors.Join(err, p.file.Truncate(0))
}
