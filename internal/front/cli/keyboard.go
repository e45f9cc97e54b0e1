package cli

import (
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/front/session"
)

// keyboard reads this process's terminal, but only while that is in the foreground: a read in the background would stop it.
type keyboard struct {
	// leave, if set, is called for the keys that detach, and when the terminal has gone. Nothing is read after that.
	leave  func(closed bool)
	keys   session.Keys
	unread []byte
}

// secondKeyWait is how long the first of the keys that detach is held back.
const secondKeyWait = time.Second

func (k *keyboard) Read(p []byte) (int, error) {
	for len(k.unread) == 0 {
		typed, err := k.next()
		if k.leave == nil && err == nil {
			k.unread = typed
			continue
		}
		var detach bool
		if k.unread, detach = k.keys.Filter(typed); typed == nil {
			k.unread = k.keys.Release()
		}
		if k.leave != nil && (detach || err != nil) {
			k.leave(!detach)
			err = io.EOF
		}
		if err != nil {
			return 0, err
		}
	}
	n := copy(p, k.unread)
	k.unread = k.unread[n:]
	return n, nil
}

// next returns nil if a key is held back and no other has followed in time.
func (k *keyboard) next() ([]byte, error) {
	wait := -1
	if k.keys.Holds() {
		wait = int(secondKeyWait.Milliseconds())
	}
	for {
		ready, err := unix.Poll([]unix.PollFd{{Fd: int32(unix.Stdin), Events: unix.POLLIN}}, wait)
		switch {
		case errors.Is(err, unix.EINTR):
		case ready == 0:
			return nil, err
		case !inForeground():
			time.Sleep(foregroundCheck)
		default:
			typed := make([]byte, 16<<10)
			n, err := os.Stdin.Read(typed)
			return typed[:n], err
		}
	}
}
