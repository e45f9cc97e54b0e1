package kernelfs

import (
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
)

// A shared file has one owner on the host, and containers run as any user. With Room.AnyOwner each of those
// finds the files its own, and a chown succeeds and changes nothing. So a database can keep its data in the project.

// owner is whose the file is to a caller. Root needs no such help, and learns who the sandbox's user is.
func (d *dentry) owner(creds *auth.Credentials) (auth.KUID, auth.KGID) {
	if d.fs.anyOwner && creds.EffectiveKUID != auth.RootKUID {
		return creds.EffectiveKUID, creds.EffectiveKGID
	}
	return auth.KUID(d.attr.UID), auth.KGID(d.attr.GID)
}

// showOwner puts that owner in a result of stat.
func (d *dentry) showOwner(creds *auth.Credentials, stat *linux.Statx) {
	if d.fs.anyOwner {
		uid, gid := d.owner(creds)
		stat.UID, stat.GID = uint32(uid), uint32(gid)
	}
}
