package store

import (
	"context"
	"fmt"
	"net"
	"os"
	"time"
)

// withSocketPath calls use with a short path for a socket in the run's folder.
// A socket's address takes 108 bytes, and the state folder may lie deeper.
func (r *Run) withSocketPath(name string, use func(path string) error) error {
	dir, err := os.Open(r.Dir())
	if err != nil {
		return err
	}
	defer dir.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), name))
}

// Listen listens on a Unix socket in the run's folder, however long its path.
// The socket's file stays after Close, and refuses connections.
func (r *Run) Listen(name string) (listener *net.UnixListener, err error) {
	err = r.withSocketPath(name, func(path string) error {
		listener, err = net.ListenUnix("unix", &net.UnixAddr{Name: path, Net: "unix"})
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("listen on %s: %w", r.Path(name), err)
	}
	// By then the descriptor in the path would name something else.
	listener.SetUnlinkOnClose(false)
	return listener, nil
}

// Dial connects to a socket made by Listen.
func (r *Run) Dial(ctx context.Context, name string) (*net.UnixConn, error) {
	var conn net.Conn
	err := r.withSocketPath(name, func(path string) (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, "unix", path)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("connect to run %s: %w", r.ID, err)
	}
	return conn.(*net.UnixConn), nil
}

// DialLive is Dial for a socket that the run has for as long as it is live. A run is listed a moment before that is up.
func (r *Run) DialLive(ctx context.Context, name string) (*net.UnixConn, error) {
	for deadline := time.Now().Add(10 * time.Second); r.Alive(); time.Sleep(20 * time.Millisecond) {
		conn, err := r.Dial(ctx, name)
		if err == nil {
			return conn, nil
		}
		if time.Now().After(deadline) || ctx.Err() != nil {
			return nil, fmt.Errorf("run %s does not answer: %w", r.ID, err)
		}
	}
	return nil, fmt.Errorf("run %s has ended; `glassroom ls` shows those that are running", r.ID)
}
