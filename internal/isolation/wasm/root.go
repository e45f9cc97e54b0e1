package wasm

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"

	"github.com/glassroom-sandbox/glassroom/internal/isolation"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/jail"
)

// buildRoot enters a root that holds only what the module may have, so that a
// runtime which is taken over finds no more. It has no /proc and no program.
func buildRoot(cell *jail.Cell, s *settings) (*workshop, error) {
	builder, err := cell.OpenRoot(&s.Root)
	if err != nil {
		return nil, err
	}
	var placements []jail.Placement
	for _, device := range []string{"/dev/null", "/dev/zero", "/dev/urandom"} {
		mount, err := jail.Clone(device)
		if err != nil {
			return nil, err
		}
		placements = append(placements, jail.Placement{Mount: mount, Target: device})
	}
	for _, folder := range isolation.ScratchFolders {
		mount, err := jail.Tmpfs(s.Limits.Scratch, "1777", jail.NoExec)
		if err != nil {
			return nil, err
		}
		placements = append(placements, jail.Placement{Mount: mount, Target: folder})
	}
	shared, err := openShares(cell, builder, s.Shares)
	if err != nil {
		return nil, err
	}
	if err := builder.Enter(append(placements, shared...)); err != nil {
		return nil, err
	}
	for i := range s.Shares {
		if err := s.Shares[i].restrict(builder); err != nil {
			return nil, err
		}
	}
	workshop, err := openWorkshop()
	if err != nil {
		return nil, err
	}
	return workshop, builder.Finish()
}

func openShares(cell *jail.Cell, builder *jail.Builder, shares []share) ([]jail.Placement, error) {
	placements, layers := make([]jail.Placement, len(shares)), make([]jail.Mount, len(shares))
	for i, sh := range shares {
		source, layer, err := cell.OpenShare(sh.Mode, sh.From, sh.LayerFrom)
		if err != nil {
			return nil, err
		}
		placements[i], layers[i] = jail.Placement{Mount: source, Target: sh.Target}, layer
	}
	// The stage covers a folder of the host, so it comes after every source is open.
	for i, sh := range shares {
		source := placements[i].Mount
		if sh.Mode == isolation.WriteThrough || !source.IsDir() {
			continue
		}
		stage, err := builder.Stage()
		if err == nil && sh.Mode == isolation.CopyOnWrite {
			placements[i].Mount, err = stage.Overlay(source, layers[i], jail.NoExec)
		} else if err == nil {
			placements[i].Mount, err = stage.Glass(source)
		}
		if err != nil {
			return nil, fmt.Errorf("sharing %s: %w; wasm needs an overlay of it, which the kernel refuses for a folder with a mount inside, "+
				"or with the state folder on a network or overlay file system", sh.Source, err)
		}
	}
	return placements, nil
}

// restrict makes a share's risky files read-only, and covers its hidden ones.
func (sh *share) restrict(builder *jail.Builder) error {
	var risky, above []string
	for _, name := range sh.Protected {
		if info, err := os.Lstat(path.Join(sh.Target, name)); err == nil && info.Mode()&fs.ModeSymlink == 0 {
			risky = append(risky, name)
			for folder := path.Dir(name); folder != "."; folder = path.Dir(folder) {
				above = append(above, folder)
			}
		}
	}
	// A folder that is a mount point cannot be renamed away and made afresh.
	slices.Sort(above)
	for _, folder := range slices.Compact(above) {
		mount, err := jail.Clone(path.Join(sh.Target, folder))
		if err == nil {
			err = mount.Attach(path.Join(sh.Target, folder))
		}
		if err != nil {
			return err
		}
	}
	var errs []error
	for _, name := range risky {
		errs = append(errs, jail.Protect(path.Join(sh.Target, name)))
	}
	for _, name := range sh.Masked {
		errs = append(errs, builder.Mask(path.Join(sh.Target, name)))
	}
	return errors.Join(errs...)
}
