package imagefs

import (
	"encoding/binary"
	"strings"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
)

func (fs *filesystem) ListXattrAt(ctx context.Context, rp *vfs.ResolvingPath, _ uint64) (names []string, err error) {
	n, err := fs.resolve(ctx, rp)
	if err != nil {
		return nil, err
	}
	defer n.release(ctx)
	for name := range n.xattrs.All() {
		names = append(names, name)
	}
	return names, nil
}

func (fs *filesystem) GetXattrAt(ctx context.Context, rp *vfs.ResolvingPath, options vfs.GetXattrOptions) (string, error) {
	n, err := fs.resolve(ctx, rp)
	if err != nil {
		return "", err
	}
	defer n.release(ctx)
	if strings.HasPrefix(options.Name, linux.XATTR_SYSTEM_PREFIX) {
		return "", linuxerr.EOPNOTSUPP
	}
	if vfs.XattrReadNeedsFilePermission(options.Name) {
		if err := n.permits(rp.Credentials(), vfs.MayRead); err != nil {
			return "", err
		}
	}
	for name, value := range n.xattrs.All() {
		switch {
		case name != options.Name:
		case options.RawCapability:
			return grantable(value)
		default:
			return value, nil
		}
	}
	return "", linuxerr.ENODATA
}

// grantable is a file's capabilities as an exec is to see them. Linux refuses to start a program that is marked
// with one that the sandbox lacks, although most, such as a web server that may listen on port 80, can do without.
func grantable(value string) (string, error) {
	caps, err := auth.VfsCapDataOf([]byte(value))
	permitted := auth.CapabilitySet(caps.Permitted())
	if err != nil || settings.Grantable == 0 {
		return "", linuxerr.ENODATA
	}
	permitted &= settings.Grantable
	const low, high = 4, 12 // where the halves of the permitted set lie
	data := []byte(value)
	binary.LittleEndian.PutUint32(data[low:], uint32(permitted))
	if len(data) >= high+4 {
		binary.LittleEndian.PutUint32(data[high:], uint32(permitted>>32))
	}
	return string(data), nil
}
