package kernelfs

import (
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"github.com/glassroom-sandbox/glassroom/internal/wire/filewire"
)

// subject is a file as a call names it: by a path, or by a descriptor, which still means it when its name has gone.
type subject struct {
	*dentry
	open *inode // nil for a path, or a folder
}

// resolveSubject also finds the open file behind a link of /proc, or an empty path.
func resolveSubject(ctx context.Context, rp *vfs.ResolvingPath) (subject, error) {
	direct := rp.Done()
	d, err := resolve(ctx, rp)
	if err != nil || !direct || d.kind() != unix.S_IFREG || d.parent == nil {
		return subject{dentry: d}, err
	}
	return subject{d, d.inode.Load()}, nil
}

// request addresses the server's file.
func (s subject) request(op filewire.Op) (*filewire.Request, error) {
	switch {
	case s.open != nil && s.open.handle.Load() != 0:
		return &filewire.Request{Op: op, Handle: s.open.handle.Load()}, nil
	case s.gone.Load():
		return nil, linuxerr.ENOENT
	}
	return &filewire.Request{Op: op, Path: s.path()}, nil
}

// named reports whether an open file is still the one at its name, as far as the cache knows.
func (s subject) named() bool {
	for at := s.dentry; at != nil; at = at.parent {
		if at.gone.Load() || !at.current() {
			return false
		}
	}
	return s.attr.Inode == s.open.number
}

func (s subject) stat() (linux.Statx, error) {
	fs, d := s.fs, s.dentry
	if s.open != nil {
		if fd, ok := s.open.borrowed(); ok {
			attr, err := s.statBorrowed(fd)
			return fs.statx(&attr), err
		}
	}
	switch {
	case s.open != nil && s.named() && d.attrCurrent():
	case s.open != nil:
		if err := fs.call(&filewire.Request{Op: filewire.Stat, Handle: s.open.handle.Load()}); err != nil {
			return linux.Statx{}, err
		}
		e := &fs.reply.Entries[0]
		if s.named() {
			d.refresh(e)
		}
		return fs.statx(&e.Attr), nil
	case !d.gone.Load():
		var err error
		if d, err = d.refreshAttr(); err != nil {
			return linux.Statx{}, err
		}
	}
	return fs.statx(&d.attr), nil
}

func (fs *filesystem) StatAt(ctx context.Context, rp *vfs.ResolvingPath, _ vfs.StatOptions) (linux.Statx, error) {
	fs.begin()
	defer fs.end(ctx)
	s, err := resolveSubject(ctx, rp)
	if err != nil {
		return linux.Statx{}, err
	}
	stat, err := s.stat()
	s.showOwner(rp.Credentials(), &stat)
	rp.AddMountRootAttr(&s.vfsd, &stat)
	return stat, err
}

func (fs *filesystem) SetStatAt(ctx context.Context, rp *vfs.ResolvingPath, options vfs.SetStatOptions) error {
	fs.begin()
	defer fs.end(ctx)
	s, err := resolveSubject(ctx, rp)
	if err != nil {
		return err
	}
	if options.Stat.Mask&linux.STATX_SIZE != 0 {
		if err := s.WriteCount().CheckWrite(); err != nil {
			return err
		}
	}
	if err := s.setStat(ctx, rp.Credentials(), rp.Mount(), &options); err != nil {
		return err
	}
	if events := vfs.InotifyEventFromStatMask(options.Stat.Mask); events != 0 {
		s.notifyWithParent(events)
	}
	return nil
}

func (s subject) setStat(ctx context.Context, creds *auth.Credentials, mount *vfs.Mount, options *vfs.SetStatOptions) error {
	const owners, known = linux.STATX_UID | linux.STATX_GID, linux.STATX_MODE | linux.STATX_SIZE | linux.STATX_ATIME | linux.STATX_MTIME
	stat := &options.Stat
	if stat.Mask == 0 {
		return nil
	}
	if err := mount.CheckBeginWrite(); err != nil {
		return err
	}
	defer mount.EndWrite()
	if stat.Mask&linux.STATX_SIZE != 0 && s.folder != nil {
		return linuxerr.EISDIR
	}
	uid, gid := s.owner(creds)
	changesOwner := stat.Mask&linux.STATX_UID != 0 && stat.UID != s.attr.UID || stat.Mask&linux.STATX_GID != 0 && stat.GID != s.attr.GID
	switch err := vfs.CheckSetStat(ctx, creds, options, s.mode(), nil, uid, gid); {
	case err != nil:
		return err
	case stat.Mask&^(known|owners) != 0:
		return linuxerr.EPERM
	case changesOwner && !s.fs.anyOwner:
		return linuxerr.EPERM
	case stat.Mask&linux.STATX_SIZE != 0 && s.kind() != unix.S_IFREG:
		return linuxerr.EINVAL
	case s.local != nil:
		s.setLocalAttr(stat)
		return nil
	case stat.Mask&known == 0:
		return nil
	}
	s.returnLoanIfFile()
	request, err := s.request(filewire.SetAttr)
	if err != nil {
		return err
	}
	request.Flags, request.Mode, request.Length = stat.Mask&known, uint32(stat.Mode), int64(stat.Size)
	request.Atime, request.Mtime = timeToSet(stat, linux.STATX_ATIME, stat.Atime), timeToSet(stat, linux.STATX_MTIME, stat.Mtime)
	in := s.open
	if in == nil {
		in = s.fs.inodes[s.attr.Inode]
	}
	if in != nil {
		// Or the pages would be written later, and set the times again.
		if err := in.flush(ctx); err != nil {
			return err
		}
		in.beginChange()
	}
	s.markTouched()
	if err := s.fs.call(request); err != nil {
		return err
	}
	if in != nil && stat.Mask&linux.STATX_SIZE != 0 {
		in.truncated(stat.Size)
	}
	s.takeOwnChange(&s.fs.reply.Entries[0])
	return nil
}

// returnLoanIfFile comes before a change of attributes.
func (s subject) returnLoanIfFile() {
	if s.open != nil {
		s.open.returnLoan(s.dentry)
	} else if s.folder == nil {
		s.returnLoans()
	}
}

// takeOwnChange takes in the reply to a change of attributes. Only the attributes are sure to be those of d.
func (s subject) takeOwnChange(e *filewire.Entry) {
	if s.gone.Load() || s.kind() != e.Kind() || s.open != nil && !s.named() {
		s.attr.Mode = s.kind() | e.Mode&0o7777
		return
	}
	s.take(e)
}

func timeToSet(stat *linux.Statx, bit uint32, t linux.StatxTimestamp) unix.Timespec {
	if stat.Mask&bit == 0 {
		return unix.Timespec{Nsec: unix.UTIME_OMIT}
	}
	return unix.Timespec{Sec: t.Sec, Nsec: int64(t.Nsec)}
}

func (fs *filesystem) StatFSAt(ctx context.Context, rp *vfs.ResolvingPath) (linux.Statfs, error) {
	fs.begin()
	defer fs.end(ctx)
	if _, err := resolve(ctx, rp); err != nil {
		return linux.Statfs{}, err
	}
	return fs.statFS()
}

func (fs *filesystem) statFS() (stat linux.Statfs, err error) {
	lane := fs.client.Take()
	defer fs.client.Give(lane)
	if err = fs.callOn(lane, &filewire.Request{Op: filewire.StatFS, Length: int64(stat.SizeBytes())}); err == nil {
		stat.UnmarshalBytes(lane.Data)
	}
	return stat, err
}
