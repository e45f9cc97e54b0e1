package jail

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/errclass"
	"github.com/glassroom-sandbox/glassroom/internal/base/fsmount"
	"github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"
	"github.com/glassroom-sandbox/glassroom/internal/wire/setup"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/overlay"
)

// Ownership says whether a Source must belong to the jail when root is the caller.
type Ownership int

const (
	// Public shows only what every user may read.
	Public Ownership = iota
	// OwnIfPossible falls back to Public on a file system with no idmapped mounts.
	OwnIfPossible
	// Own fails there.
	Own
)

// Source prepares a host path, which must contain no symbolic link.
func (p *Process) Source(path string, ownership Ownership) (setup.Source, error) {
	if !p.Owner.Spare {
		return setup.Source{Path: path}, nil
	}
	fd, err := fsmount.CloneHost(path)
	if errors.Is(err, unix.EPERM) {
		return setup.Source{}, errclass.Unsupported("%w; root needs CAP_SYS_ADMIN to share folders with a sandbox, so grant it or run Glassroom as an ordinary user", err)
	} else if err != nil {
		return setup.Source{}, err
	}
	source := setup.Source{Path: path, Tree: p.Parcel.Add(os.NewFile(uintptr(fd), path))}
	if ownership == Public {
		return source, nil
	}
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return setup.Source{}, err
	}
	view, err := p.Owner.view(owner{int(stat.Uid), int(stat.Gid)}, p.program)
	if err != nil {
		return setup.Source{}, err
	}
	attr := &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_IDMAP, Userns_fd: uint64(view.Fd())}
	if err = unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, attr); err != nil {
		// A mount further down may be the obstacle; it then stays Public.
		err = unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH, attr)
	}
	if err != nil && ownership == Own {
		return setup.Source{}, errclass.Unsupported("sharing %s: its file system has no idmapped mounts (%w), which a sandbox started by root needs; "+
			"run Glassroom as an ordinary user, or use a folder on ext4, xfs, btrfs or tmpfs", path, err)
	}
	return source, nil
}

// Root prepares a plan's host paths.
func (p *Process) Root(plan *rootfs.Plan) (setup.Root, error) {
	root := setup.Root{Links: plan.Links, Files: plan.Files}
	var err error
	if plan.Base != "" {
		if root.Base, err = p.Source(plan.Base, Own); err != nil {
			return root, err
		}
	}
	for _, bind := range plan.Binds {
		ownership := Public
		if bind.Personal {
			ownership = OwnIfPossible
		}
		source, err := p.Source(bind.Source, ownership)
		if err != nil {
			return root, err
		}
		root.Binds = append(root.Binds, setup.Bind{Source: source, Target: bind.Target})
	}
	return root, nil
}

// Share prepares a share's folder and, if it has one, its layer.
func (p *Process) Share(granted wall.Share) (share setup.Share, err error) {
	ownership := Own
	if granted.Mode == wall.ReadOnly {
		ownership = OwnIfPossible
	}
	share.Share = granted
	share.From, err = p.Source(granted.Source, ownership)
	if err == nil && granted.Mode == wall.CopyOnWrite {
		share.LayerFrom, err = p.Source(granted.Layer, Own)
	}
	if err == nil && granted.Covers != "" {
		share.CoversFrom, err = p.Source(granted.Covers, ownership)
	}
	return share, err
}

// ReceiveOverlays takes what jailed.Jail.SendOverlays sends, which is before any workload runs.
func (p *Process) ReceiveOverlays(spec *wall.Spec) (*overlay.Set, error) {
	var mounted []overlay.Mounted
	for i := range spec.Shares {
		_, fds, err := p.Recv()
		if err != nil {
			for _, m := range mounted {
				unix.Close(m.Context)
			}
			return nil, p.Cause()
		}
		for _, context := range fds {
			mounted = append(mounted, overlay.Mounted{Share: &spec.Shares[i], Context: context})
		}
	}
	return overlay.Open(p.PID(), spec, mounted)
}

// Mounts prepares the root and the shares of a jail whose workload uses the mounts themselves.
func (p *Process) Mounts(spec *wall.Spec) (root setup.Root, shares []setup.Share, err error) {
	if err = overlay.Prepare(spec); err == nil {
		root, err = p.Root(&spec.Root)
	}
	shares = make([]setup.Share, len(spec.Shares))
	for i := 0; i < len(shares) && err == nil; i++ {
		shares[i], err = p.Share(spec.Shares[i])
	}
	return root, shares, err
}
