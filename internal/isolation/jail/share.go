package jail

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/fault"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

// Share is an wall.Share on its way into a jail.
type Share struct {
	wall.Share
	From, LayerFrom, CoversFrom Source
}

// Share prepares a share's folder and, if it has one, its layer.
func (p *Process) Share(parcel *Parcel, granted wall.Share) (share Share, err error) {
	ownership := Own
	if granted.Mode == wall.ReadOnly {
		ownership = OwnIfPossible
	}
	share.Share = granted
	share.From, err = p.Source(parcel, granted.Source, ownership)
	if err == nil && granted.Mode == wall.CopyOnWrite {
		share.LayerFrom, err = p.Source(parcel, granted.Layer, Own)
	}
	if err == nil && granted.Covers != "" {
		share.CoversFrom, err = p.Source(parcel, granted.Covers, ownership)
	}
	return share, err
}

// OpenShare opens a share's folder and layer. Only a WriteThrough folder is writable.
func (c *Cell) OpenShare(share *Share) (source, layer Mount, err error) {
	attributes := uint64(ReadOnly)
	if share.Mode == wall.WriteThrough {
		attributes = 0
	}
	layer = -1
	source, err = c.Open(share.From, attributes)
	if err == nil && share.Mode == wall.CopyOnWrite {
		layer, err = c.Open(share.LayerFrom, 0)
	}
	return source, layer, err
}

// MountShares is for a jail whose workload uses the mounts themselves. A folder
// that is not written through is shown as an overlay. SendOverlays must follow.
func (c *Cell) MountShares(builder *Builder, shares []Share, noExecPrivate bool) ([]Placement, error) {
	placements, layers, lowers := make([]Placement, len(shares)), make([]Mount, len(shares)), make([][]Mount, len(shares))
	for i, share := range shares {
		source, layer, err := c.OpenShare(&share)
		if err == nil && share.Private && noExecPrivate {
			err = unix.MountSetattr(int(source), "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: NoExec})
		}
		if lowers[i] = []Mount{source}; err == nil && share.Covers != "" {
			lowers[i] = []Mount{-1, source}
			lowers[i][0], err = c.Open(share.CoversFrom, ReadOnly)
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
			*mount, err = stage.Glass(lowers[i])
		}
		if err != nil {
			return nil, fmt.Errorf("sharing %s: %w; the kernel refuses an overlay of a folder with a mount inside it, "+
				"or with its changes kept on a network or overlay file system, so use `isolation: gvisor`", share.Source, err)
		}
		if err := c.pick(i, *mount); err != nil {
			return nil, err
		}
	}
	return placements, nil
}

// Restrict makes the mounted shares' risky files read-only, and covers their hidden ones.
func (b *Builder) Restrict(shares []Share) error {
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

func protectRisky(share *Share) error {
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
		mount, err := Clone(path.Join(share.Target, folder))
		if err == nil {
			err = mount.Attach(path.Join(share.Target, folder))
		}
		if err != nil {
			return err
		}
	}
	for _, name := range risky {
		if err := Protect(path.Join(share.Target, name)); err != nil {
			return err
		}
	}
	return nil
}
