package control

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestDirectConnBehavesAsAConnection(t *testing.T) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	var ends [2]DirectConn
	for i, fd := range fds {
		if ends[i].UnixConn, err = UnixConn(fd); err != nil {
			t.Fatal(err)
		}
		defer ends[i].Close()
	}
	sent := make([]byte, 4<<20) // more than a socket buffers
	rand.Read(sent)
	go func() {
		if n, err := ends[0].Write(sent); n != len(sent) || err != nil {
			t.Errorf("wrote %d bytes, %v", n, err)
		}
		_ = ends[0].CloseWrite()
	}()
	if got, err := io.ReadAll(ends[1]); err != nil || !bytes.Equal(got, sent) {
		t.Errorf("read %d bytes, %v", len(got), err)
	}
	_ = ends[0].SetReadDeadline(time.Now().Add(10 * time.Millisecond))
	if _, err := ends[0].Read(sent); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("a read past its deadline gave %v", err)
	}
	ends[0].Close()
	if _, err := ends[1].Write(sent); !errors.Is(err, unix.EPIPE) {
		t.Errorf("a write to a closed peer gave %v", err)
	}
}
