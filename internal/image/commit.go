package image

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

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
	return s.derive(ctx, base, Derivation{
		Layer: io.TeeReader(changes, &meter{total: stat.Size(), report: opts.Progress}), Dialect: Overlay,
		Config: base.Config, CreatedBy: "glassroom image commit", Name: opts.Name,
	}, publication{origin: "commit", unpack: true}, s.limitsFor(stat.Size()))
}
