package image

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/base/filelock"
)

// downloadLife is how long an interrupted download waits to be continued.
const downloadLife = 7 * 24 * time.Hour

// Remove takes a name away, and the image with its last name. A digest removes
// the image with all its names. An image that a run is using is refused.
func (s *Store) Remove(ctx context.Context, text string) error {
	err := s.removeWith(ctx, func(names map[string]string, trash string) error {
		digest, short, err := s.find(text, names)
		if err != nil {
			return err
		}
		if short != "" && len(namesOf(digest, names)) > 1 {
			delete(names, short)
			return nil
		}
		err = moveUnlessLocked(s.dirOf(digest), filepath.Join(trash, "removed"))
		if errors.Is(err, filelock.ErrBusy) {
			return fmt.Errorf("remove %s: %w; wait for that run, or find it with `glassroom ls` and kill it", text, ErrInUse)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		maps.DeleteFunc(names, func(_, named string) bool { return named == digest })
		return nil
	})
	if err == nil {
		_ = s.sweep(ctx) // the image is gone all the same, and the next sweep tries again
	}
	return err
}

// removeWith is change for an edit that moves things to a folder, which is deleted once the store's lock is free.
func (s *Store) removeWith(ctx context.Context, edit func(names map[string]string, trash string) error) error {
	work, err := s.newWork(ctx)
	if err != nil {
		return err
	}
	defer work.discard()
	return s.change(ctx, func(names map[string]string) error { return edit(names, work.dir) })
}

// moveUnlessLocked fails with filelock.ErrBusy if the folder is in use.
func moveUnlessLocked(dir, to string) error {
	lock, err := filelock.Try(dir, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer lock.Close()
	return os.Rename(dir, to)
}

func ignoreBusy(err error) error {
	if errors.Is(err, filelock.ErrBusy) || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// Pruned counts what Prune removed.
type Pruned struct {
	Steps     int `json:"steps"`
	Images    int `json:"images"`
	Downloads int `json:"downloads"`
	// Building says that the steps were kept, because a build is under way.
	Building bool `json:"building,omitempty"`
}

// Prune removes the steps of builds and what interrupted pulls left, and with
// unnamed also the images that have lost their names. What is in use stays.
func (s *Store) Prune(ctx context.Context, unnamed bool) (pruned Pruned, err error) {
	err = s.removeWith(ctx, func(names map[string]string, trash string) error {
		records, err := s.records()
		if err != nil {
			return err
		}
		builds, err := filelock.Try(s.path("steps"), os.O_RDONLY)
		if pruned.Building = errors.Is(err, filelock.ErrBusy); err == nil {
			defer builds.Close()
		}
		err = ignoreBusy(err)
		for _, r := range records {
			count, unwanted := &pruned.Images, unnamed && len(namesOf(r.Digest, names)) == 0
			if r.Step {
				count, unwanted = &pruned.Steps, !pruned.Building
			}
			if !unwanted {
				continue
			}
			failure := moveUnlessLocked(s.dirOf(r.Digest), filepath.Join(trash, r.Digest))
			if failure == nil {
				*count++
			}
			err = errors.Join(err, ignoreBusy(failure))
		}
		if !pruned.Building {
			s.sweepSteps()
			err = errors.Join(err, s.sweepCacheFolders(trash))
		}
		return err
	})
	if err != nil {
		return pruned, err
	}
	pruned.Downloads = s.sweepDownloads(0)
	return pruned, s.sweep(ctx)
}

// sweep frees what no image needs. It may run at any time, and be killed at any point.
func (s *Store) sweep(ctx context.Context) error {
	err := s.removeWith(ctx, func(_ map[string]string, trash string) error {
		records, err := s.records()
		if err != nil {
			return err
		}
		return errors.Join(s.sweepRoots(records, trash), s.sweepOwnRoots(records, trash))
	})
	s.sweepDownloads(downloadLife)
	return errors.Join(err, s.sweepBlobs())
}

func (s *Store) sweepRoots(records []record, trash string) error {
	needed := neededRoots(records)
	for _, r := range records {
		if r.Step || r.OwnRoot {
			continue
		}
		// An image that has yet to be unpacked will start from its nearest root.
		for _, id := range slices.Backward(rootIDs(r.Layers)) {
			if s.hasRoot(id) {
				needed[id] = true
				break
			}
		}
	}
	roots, err := os.ReadDir(s.path("roots"))
	for _, root := range roots {
		if id := root.Name(); !needed[id] {
			err = errors.Join(err, ignoreBusy(moveUnlessLocked(s.path("roots", id), filepath.Join(trash, id))))
		}
	}
	return err
}

// sweepOwnRoots removes the old root of each image of format 1 that has since been pulled or imported again.
func (s *Store) sweepOwnRoots(records []record, trash string) (err error) {
	for _, r := range records {
		root := filepath.Join(s.dirOf(r.Digest), "root")
		if _, absent := os.Lstat(root); r.OwnRoot || absent != nil {
			continue
		}
		lock, failure := filelock.Try(s.dirOf(r.Digest), os.O_RDONLY)
		if failure == nil {
			failure = errors.Join(s.dropOtherBlobs(r), os.Rename(root, filepath.Join(trash, r.Digest)))
			lock.Close()
		}
		err = errors.Join(err, ignoreBusy(failure))
	}
	return err
}

// dropOtherBlobs unlinks from an image's folder the blobs that were made from its old root.
func (s *Store) dropOtherBlobs(r record) error {
	own := map[string]bool{r.ConfigFile.Digest.Hex: true}
	for _, d := range r.documents() {
		own[d.Digest.Hex] = true
	}
	for _, l := range r.Layers {
		own[l.Digest.Hex] = true
	}
	dir := string(blobsIn(s.dirOf(r.Digest)))
	blobs, err := os.ReadDir(dir)
	for _, blob := range blobs {
		if !own[blob.Name()] {
			err = errors.Join(err, os.Remove(filepath.Join(dir, blob.Name())))
		}
	}
	return err
}

// sweepBlobs needs no lock: one who links a blob just before it goes has it all the same, and shares it again.
func (s *Store) sweepBlobs() error {
	blobs, err := os.ReadDir(s.path("blobs"))
	for _, blob := range blobs {
		var st syscall.Stat_t
		if path := s.path("blobs", blob.Name()); syscall.Lstat(path, &st) == nil && st.Nlink == 1 {
			err = errors.Join(err, ignoreBusy(os.Remove(path)))
		}
	}
	return err
}

// sweepDownloads removes those that nobody has written to for some time, and counts them.
func (s *Store) sweepDownloads(age time.Duration) (removed int) {
	entries, _ := os.ReadDir(s.path("downloads"))
	for _, entry := range entries {
		path := s.path("downloads", entry.Name())
		if info, err := entry.Info(); err != nil || age > 0 && time.Since(info.ModTime()) < age {
			continue
		}
		if lock, err := filelock.Try(path, os.O_RDONLY); err == nil {
			if os.Remove(path) == nil {
				removed++
			}
			lock.Close()
		}
	}
	return removed
}

// sweepSteps removes the cache keys whose images have gone.
func (s *Store) sweepSteps() {
	entries, _ := os.ReadDir(s.path("steps"))
	for _, entry := range entries {
		file := s.path("steps", entry.Name())
		if _, ok := s.readStep(file); !ok && !strings.HasPrefix(entry.Name(), ".") {
			_ = os.Remove(file)
		}
	}
}
