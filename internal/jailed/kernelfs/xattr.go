package kernelfs

import (
	"strings"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"github.com/glassroom-sandbox/glassroom/internal/wire/filewire"
)

// xattr sends a request about extended attributes, and returns its data.
func (s subject) xattr(op filewire.Op, name, value string, flags uint32) (string, error) {
	request, err := s.request(op)
	if err != nil {
		return "", err
	}
	lane := s.fs.client.Take()
	defer s.fs.client.Give(lane)
	request.Other, request.Flags, request.Length = name, flags, linux.XATTR_SIZE_MAX
	if op == filewire.SetXattr {
		request.Length = int64(copy(lane.Data, value))
	}
	if err := s.fs.callOn(lane, request); err != nil {
		return "", err
	}
	return string(lane.Data[:s.fs.reply.Length]), nil
}

func (s subject) checkXattr(creds *auth.Credentials, access vfs.AccessTypes, name string) error {
	switch {
	case strings.HasPrefix(name, "system."):
		return linuxerr.EOPNOTSUPP // which makes cp and tar fall back to modes
	case strings.HasPrefix(name, "user.") && s.local == nil:
	case access.MayWrite():
		return linuxerr.EPERM
	default:
		return linuxerr.ENODATA
	}
	uid, _ := s.owner(creds)
	if err := vfs.CheckXattrPermissions(creds, access, s.mode(), uid, name); err != nil {
		return err
	}
	return s.permits(creds, access)
}

func (s subject) getXattr(creds *auth.Credentials, options *vfs.GetXattrOptions) (string, error) {
	if err := s.checkXattr(creds, vfs.MayRead, options.Name); err != nil {
		return "", err
	}
	return s.xattr(filewire.GetXattr, options.Name, "", 0)
}

func (s subject) listXattr() ([]string, error) {
	if s.local != nil {
		return nil, nil
	}
	names, err := s.xattr(filewire.ListXattr, "", "", 0)
	if names == "" {
		return nil, err
	}
	return strings.Split(names, "\x00"), nil
}

func (s subject) changeXattr(creds *auth.Credentials, mount *vfs.Mount, op filewire.Op, options *vfs.SetXattrOptions) error {
	if err := mount.CheckBeginWrite(); err != nil {
		return err
	}
	defer mount.EndWrite()
	if err := s.checkXattr(creds, vfs.MayWrite, options.Name); err != nil {
		return err
	}
	s.returnLoanIfFile()
	s.markTouched()
	_, err := s.xattr(op, options.Name, options.Value, options.Flags)
	return err
}

func (fs *filesystem) GetXattrAt(ctx context.Context, rp *vfs.ResolvingPath, options vfs.GetXattrOptions) (string, error) {
	fs.begin()
	defer fs.end(ctx)
	s, err := resolveSubject(ctx, rp)
	if err != nil {
		return "", err
	}
	return s.getXattr(rp.Credentials(), &options)
}

func (fs *filesystem) ListXattrAt(ctx context.Context, rp *vfs.ResolvingPath, _ uint64) ([]string, error) {
	fs.begin()
	defer fs.end(ctx)
	s, err := resolveSubject(ctx, rp)
	if err != nil {
		return nil, err
	}
	return s.listXattr()
}

func (fs *filesystem) SetXattrAt(ctx context.Context, rp *vfs.ResolvingPath, options vfs.SetXattrOptions) error {
	return fs.changeXattrAt(ctx, rp, filewire.SetXattr, &options)
}

func (fs *filesystem) RemoveXattrAt(ctx context.Context, rp *vfs.ResolvingPath, name string) error {
	return fs.changeXattrAt(ctx, rp, filewire.RemoveXattr, &vfs.SetXattrOptions{Name: name})
}

func (fs *filesystem) changeXattrAt(ctx context.Context, rp *vfs.ResolvingPath, op filewire.Op, options *vfs.SetXattrOptions) error {
	fs.begin()
	defer fs.end(ctx)
	s, err := resolveSubject(ctx, rp)
	if err == nil {
		err = s.changeXattr(rp.Credentials(), rp.Mount(), op, options)
	}
	if err == nil {
		s.notifyWithParent(unix.IN_ATTRIB)
	}
	return err
}

func (fs *filesystem) GetPosixACLAt(ctx context.Context, rp *vfs.ResolvingPath, _ vfs.ACLType) (*vfs.PosixACL, error) {
	fs.begin()
	defer fs.end(ctx)
	_, err := resolve(ctx, rp)
	return nil, err
}

func (fs *filesystem) SetPosixACLAt(ctx context.Context, rp *vfs.ResolvingPath, _ vfs.ACLType, _ *vfs.PosixACL, _ bool) (*vfs.PosixACL, linux.FileMode, error) {
	if _, err := fs.GetPosixACLAt(ctx, rp, vfs.AccessACL); err != nil {
		return nil, 0, err
	}
	return nil, 0, linuxerr.EOPNOTSUPP
}
