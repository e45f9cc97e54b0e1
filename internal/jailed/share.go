package jailed

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/errclass"
	"github.com/glassroom-sandbox/glassroom/internal/base/fault"
	"github.com/glassroom-sandbox/glassroom/internal/base/fsmount"
	"github.com/glassroom-sandbox/glassroom/internal/wire/setup"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

// OpenShare opens a share's folder and layer. Only a WriteThrough folder is writable.
func (j *Jail) OpenShare(share *setup.Share) (source, layer fsmount.Mount, err error) {
	attributes := uint64(fsmount.ReadOnly)
	if share.Mode == wall.WriteThrough {
		attributes = 0
	}
	layer = -1
	source, err = j.Open(share.From, attributes)
	if err == nil && share.Mode == wall.CopyOnWrite {
		layer, err = j.Open(share.LayerFrom, 0)
	}
	return source, layer, err
}

// MountShares is for a jail whose workload uses the mounts themselves. A folder
// that is not written through is shown as an overlay. SendOverlays must follow.
func (j *Jail) MountShares(builder *Builder, shares []setup.Share, noExecPrivate bool) ([]Placement, error) {
	placements, layers, lowers := make([]Placement, len(shares)), make([]fsmount.Mount, len(shares)), make([][]fsmount.Mount, len(shares))
	for i, share := range shares {
		source, layer, err := j.OpenShare(&share)
		if err == nil && share.Private && noExecPrivate {
			err = unix.MountSetattr(int(source), "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: fsmount.NoExec})
		}
		if lowers[i] = []fsmount.Mount{source}; err == nil && share.Covers != "" {
			lowers[i] = []fsmount.Mount{-1, source}
			lowers[i][0], err = j.Open(share.CoversFrom, fsmount.ReadOnly)
		}
		if err != nil {
			return nil, err
		}
		placements[i], layers[i] = Placement{source, share.Target}, layer
	}
	// The stage covers a folder of the host, so it comes after every source is open.
	for i, share := range shares {
		mount := &placements[i].Mount
		if share.Mode == wall.WriteThrough || !mount.IsDir() || share.Mode == wall.ReadOnly && fault.Off("host-pipes") {
			continue
		}
		stage, err := builder.Stage()
		if err != nil {
			return nil, err
		}
		if share.Mode == wall.CopyOnWrite {
			*mount, err = stage.Overlay(lowers[i], layers[i])
		} else {
			*mount, err = stage.ReadOnlyOverlay(lowers[i])
		}
		if err != nil {
			return nil, errclass.Unsupported("sharing %s: %w; the kernel refuses an overlay of a folder with a mount inside it, "+
				"or with its changes kept on a network or overlay file system, so use `isolation: gvisor`", share.Source, err)
		}
		switch {
		case !share.Private: // the host changes no other
			err = j.pick(i, *mount)
		case noExecPrivate:
			err = unix.MountSetattr(int(*mount), "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: fsmount.NoExec})
		}
		if err != nil {
			return nil, err
		}
	}
	return placements, nil
}

// Restrict makes the mounted shares' risky files read-only, and covers their hidden ones.
func (b *Builder) Restrict(shares []setup.Share) error {
	for _, share := range shares {
		if err := protectRisky(&share); err != nil {
			return err
		}
	}
	var errs []error
	for _, share := range shares {
		for _, name := range share.Masked {
			errs = append(errs, b.Mask(path.Join(share.Target, name)))
		}
		for _, file := range share.StandIns {
			cover, err := b.cover(file)
			if err == nil {
				err = cover.Attach(path.Join(share.Target, file.Path))
			}
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

func protectRisky(share *setup.Share) error {
	var risky, above []string
	for _, name := range share.Protected {
		if info, err := os.Lstat(path.Join(share.Target, name)); err == nil && info.Mode()&fs.ModeSymlink == 0 {
			risky = append(risky, name)
			for folder := path.Dir(name); folder != "."; folder = path.Dir(folder) {
				above = append(above, folder)
			}
		}
	}
	// A folder that is a mount point cannot be renamed away and made afresh.
	slices.Sort(above)
	for _, folder := range slices.Compact(above) {
		mount, err := fsmount.Clone(path.Join(share.Target, folder))
		if err == nil {
			err = mount.Attach(path.Join(share.Target, folder))
		}
		if err != nil {
			return err
		}
	}
	for _, name := range risky {
		if err := fsmount.Protect(path.Join(share.Target, name)); err != nil {
			return err
		}
	}
	return nil
}

// pick opens the descriptor with which the host refreshes the overlay of a share.
func (j *Jail) pick(share int, mount fsmount.Mount) error {
	context, err := unix.Fspick(int(mount), "", unix.FSPICK_EMPTY_PATH|unix.FSPICK_CLOEXEC)
	if err != nil {
		return fmt.Errorf("opening an overlay's settings: %w", err)
	}
	if j.overlays == nil {
		j.overlays = map[int]int{}
	}
	j.overlays[share] = context
	return nil
}

// SendOverlays hands the host what MountShares opened for it, and keeps none of it.
// It sends a byte for each share, with a descriptor if that is an overlay.
func (j *Jail) SendOverlays(shares []setup.Share) error {
	for i := range shares {
		var fds []int
		if context, ok := j.overlays[i]; ok {
			defer unix.Close(context)
			fds = []int{context}
		}
		if err := j.Send(0, fds...); err != nil {
			return err
		}
	}
	return nil
}
