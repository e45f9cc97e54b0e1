package image

import (
	"bufio"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/glassroom-sandbox/glassroom/internal/image/unpack"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

// RootChanges is the file in a run's folder that contains what the run changed in
// an ephemeral root: an overlay's upper folder as a tar archive.
const RootChanges = "root.tar"

// CommitOptions says what to make of a run.
type CommitOptions struct {
	Name     string
	Progress Progress
}

// Commit stores the root that a finished run left behind as a new image.
func (s *Store) Commit(ctx context.Context, run *store.Run, opts CommitOptions) (info Info, err error) {
	if opts.Name, err = parseNewName(opts.Name); err != nil {
		return Info{}, err
	}
	if info, err = s.commit(ctx, run, opts); err != nil {
		return Info{}, fmt.Errorf("commit run %s: %w", run.ID, err)
	}
	return info, nil
}

func checkCommittable(run store.Info) error {
	switch {
	case run.State.Live():
		return errors.New("it has not finished; wait for it")
	case run.ImageDigest == "":
		return errors.New("it ran on `image: host`, which is this machine and cannot be stored; run it again with --image")
	case run.Evidence:
		return errors.New("it was contained, so what it wrote is not to be built on")
	case run.Exit == nil || *run.Exit != 0:
		return errors.New("its command did not succeed, so its root was not kept; run it again")
	}
	return nil
}

func (s *Store) commit(ctx context.Context, run *store.Run, opts CommitOptions) (Info, error) {
	release, err := run.Lock()
	if err != nil {
		return Info{}, err
	}
	defer release()
	if err := checkCommittable(run.Info()); err != nil {
		return Info{}, err
	}
	changes, err := os.Open(run.Path(RootChanges))
	if errors.Is(err, fs.ErrNotExist) {
		return Info{}, errors.New("it kept no changes to its root; run it again with `--isolation gvisor --root ephemeral`")
	} else if err != nil {
		return Info{}, err
	}
	defer changes.Close()
	stat, err := changes.Stat()
	if err != nil {
		return Info{}, err
	}
	base, err := s.lockImage(ctx, run.Info().ImageDigest)
	if err != nil {
		return Info{}, fmt.Errorf("find the image that it ran on: %w", err)
	}
	defer base.release()
	work, err := s.newWork(ctx)
	if err != nil {
		return Info{}, err
	}
	defer work.discard()
	hash := sha256.New()
	fmt.Fprintln(hash, base.Digest)
	err = work.fill(s.limitsFor(stat.Size()), func(tree *unpack.Tree) error {
		if err := tree.Share(ctx, base.root); err != nil {
			return fmt.Errorf("link the files of %s: %w", base.Digest, err)
		}
		seen := io.MultiWriter(hash, &meter{total: stat.Size(), report: opts.Progress})
		return tree.Apply(ctx, bufio.NewReaderSize(io.TeeReader(changes, seen), 128<<10), unpack.Overlay)
	})
	if err != nil {
		return Info{}, err
	}
	return s.publish(ctx, work, Info{
		Digest: fmt.Sprintf("%s%x", digestPrefix, hash.Sum(nil)),
		Origin: "commit", Parent: base.Digest, Env: base.Env, Dir: base.Dir,
	}, opts.Name)
}
