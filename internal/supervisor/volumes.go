package supervisor

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/errclass"
	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

// Volume is a folder that sandboxes share. The root package documents each field.
type Volume struct {
	ID, Source, Target string
	Ledger             string
	Quota              int64
}

func (s *Sandbox) checkVolumes() error {
	var targets []string
	for _, volume := range s.config.Volumes {
		switch {
		case !s.config.Daemon:
			return errclass.Unsupported("volumes are for sandboxes with the daemon; set Config.Daemon, or use `filesystem.write`")
		case volume.ID == "" || !filepath.IsAbs(volume.Source) || !filepath.IsAbs(volume.Ledger) || volume.Quota <= 0:
			return fmt.Errorf("the volume for %.100q is incomplete; give it an ID, a Quota, and absolute paths as Source and Ledger", volume.Target)
		}
		targets = append(targets, volume.Target)
	}
	return wall.CheckVolumeTargets(targets)
}

// shareVolumes comes once all else that the sandbox is shown has its place.
func (s *Sandbox) shareVolumes() error {
	for _, volume := range s.config.Volumes {
		source, err := filepath.EvalSymlinks(volume.Source)
		if errors.Is(err, fs.ErrNotExist) && slices.Contains(s.snapshot.from.Volumes, volume.ID) {
			s.notice("the volume at " + volume.Target + " has been deleted, so the sandbox goes on without it")
			continue
		} else if err != nil {
			return fmt.Errorf("the volume for %s: %w", volume.Target, err)
		}
		if err := errors.Join(s.checkVolumeSource(volume, source), s.checkVolumeTarget(volume.Target)); err != nil {
			return err
		}
		s.spec.Shares = append(s.spec.Shares, wall.Share{
			Source: source, Target: volume.Target, Mode: wall.WriteThrough, Private: true,
			Volume: &wall.Volume{ID: volume.ID, Ledger: volume.Ledger, Quota: volume.Quota},
		})
	}
	return nil
}

// volumeError is nil unless a wall's failure to start is its refusal of a volume's place.
func (s *Sandbox) volumeError(err error) error {
	if len(s.config.Volumes) == 0 || !strings.Contains(err.Error(), wall.NotAFolder) {
		return nil
	}
	return errclass.Denied("%w", err)
}

func (s *Sandbox) checkVolumeSource(volume Volume, source string) error {
	info, err := os.Stat(source)
	switch {
	case err != nil || !info.IsDir():
		return fmt.Errorf("the volume for %s is not a folder; make %s one", volume.Target, source)
	case subpath.Within(s.store.Dir(), source) || subpath.Within(volume.Ledger, source, volume.Source):
		return errclass.Denied("the volume for %s contains its ledger or Glassroom's state folder; give it a folder of its own", volume.Target)
	}
	return nil
}

func (s *Sandbox) checkVolumeTarget(target string) error {
	plan := &s.spec.Root
	needed := slices.Concat(s.mountTargets(), s.spec.Writable(), []string{plan.Home})
	for _, file := range plan.Files {
		needed = append(needed, file.Path)
	}
	for _, path := range needed {
		if subpath.Within(path, target) {
			return errclass.Denied("a volume at %s would cover %s, which the sandbox needs; choose another path", target, path)
		}
	}
	for _, share := range s.spec.Shares {
		if subpath.Within(target, share.Target) {
			return errclass.Denied("%s lies in %s, which is shared from the host; choose another path for the volume", target, share.Target)
		}
	}
	return nil
}

// fixedShares are those that are no volumes, and so must be the same after a restore.
func (s *Sandbox) fixedShares() (shares []wall.Share) {
	for _, share := range s.spec.Shares {
		if share.Volume == nil {
			shares = append(shares, share)
		}
	}
	return shares
}

func (s *Sandbox) volumeIDs() (ids []string) {
	for _, share := range s.spec.Shares {
		if share.Volume != nil {
			ids = append(ids, share.Volume.ID)
		}
	}
	return ids
}
