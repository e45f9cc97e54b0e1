package gofer

import (
	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/jailed"
	"github.com/glassroom-sandbox/glassroom/internal/wire/filewire"
	"github.com/glassroom-sandbox/glassroom/internal/wire/setup"
)

// sendMount is all that a jail does which the supervisor starts for a share that the host has replaced.
func sendMount(jail *jailed.Jail, share *setup.Share) error {
	mount, _, err := jail.OpenShare(share)
	if err != nil {
		return err
	}
	return jail.Send(0, int(mount))
}

// askReplacer is fileserver.Folders.Replacement.
func askReplacer(socket int) func() (int, bool) {
	return func() (int, bool) {
		if _, err := unix.Write(socket, []byte{0}); err != nil {
			return -1, true
		}
		answer, mounts, _ := filewire.Receive(socket, 1)
		if len(mounts) == 0 {
			return -1, answer != setup.InPlace
		}
		return mounts[0], false
	}
}
