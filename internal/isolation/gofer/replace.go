package gofer

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/helper"
	"github.com/glassroom-sandbox/glassroom/internal/isolation"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/jail"
	"github.com/glassroom-sandbox/glassroom/internal/wire/filewire"
	"github.com/glassroom-sandbox/glassroom/internal/wire/setup"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

// An editor saves a shared file by renaming another over it, and a build removes a
// shared folder and makes it again. The jail has only the old one and nothing around
// it, so it asks the supervisor, with one byte. The answer may carry a new mount.

// replacer is the supervisor's side of that.
type replacer struct {
	share   wall.Share
	options isolation.Options
	shared  unix.Stat_t // what the jail has
}

func startReplacer(files *jail.Process, share wall.Share) (setup.FD, error) {
	r := &replacer{share: share, options: files.Options}
	if err := unix.Lstat(share.Source, &r.shared); err != nil {
		return 0, &os.PathError{Op: "share", Path: share.Source, Err: err}
	}
	ours, theirs, err := setup.SocketPair(unix.SOCK_SEQPACKET)
	if err != nil {
		return 0, err
	}
	go r.serve(ours)
	return files.Parcel.Add(theirs), nil
}

// serve returns when the jail has gone.
func (r *replacer) serve(socket *os.File) {
	defer socket.Close()
	for {
		_, err := socket.Read(make([]byte, 1))
		if err != nil {
			return
		}
		if mount, answer := r.replacement(); mount >= 0 {
			err = filewire.Send(int(socket.Fd()), mount)
			unix.Close(mount)
		} else {
			_, err = socket.Write([]byte{answer})
		}
		if err != nil {
			return
		}
	}
}

func (r *replacer) replacement() (mount int, answer byte) {
	var now unix.Stat_t
	how := unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS}
	at, err := unix.Openat2(unix.AT_FDCWD, r.share.Source, &how)
	if err != nil {
		return -1, setup.Missing
	}
	defer unix.Close(at)
	if unix.Fstat(at, &now) != nil || now.Mode&unix.S_IFMT != r.shared.Mode&unix.S_IFMT {
		return -1, setup.Missing
	} else if now.Dev == r.shared.Dev && now.Ino == r.shared.Ino {
		return -1, setup.InPlace
	}
	if mount, err = r.mount(); err != nil {
		return -1, setup.Missing
	}
	r.shared = now
	return mount, setup.InPlace
}

// mount has a jail make it, since an ordinary user cannot make a read-only one outside.
func (r *replacer) mount() (int, error) {
	g, err := jail.Launch(r.options, helper.Files)
	if err != nil {
		return -1, err
	}
	defer g.Stop()
	mounter := g.Jails[0]
	share, err := mounter.Share(r.share)
	if err == nil {
		err = jail.Configure(mounter, &setup.Files{MountOnly: &share})
	}
	if err != nil {
		return -1, err
	}
	_, fds, err := mounter.Recv()
	if len(fds) == 0 {
		return -1, errors.Join(err, errors.New("no mount was made"))
	}
	return fds[0], nil
}
