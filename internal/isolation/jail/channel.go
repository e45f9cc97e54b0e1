package jail

import (
	"bytes"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// Channel carries a jail's settings and descriptors in, and descriptors and
// one-byte answers out. No workload ever holds it.
type Channel struct {
	socket *os.File
}

const (
	packetBytes = 32 << 10
	packetFDs   = 200

	packetMore = 0
	packetLast = 1
)

func newChannel(socket *os.File) *Channel { return &Channel{socket: socket} }

// Close closes this end.
func (c *Channel) Close() { c.socket.Close() }

// FD is a descriptor's place in a Parcel. Zero is no descriptor.
type FD int

// Parcel collects the descriptors that travel with a jail's settings.
type Parcel struct {
	files []*os.File
}

// Add takes f over.
func (p *Parcel) Add(f *os.File) FD {
	p.files = append(p.files, f)
	return FD(len(p.files))
}

// Close closes the host's copies.
func (p *Parcel) Close() {
	for _, f := range p.files {
		f.Close()
	}
	p.files = nil
}

// Send hands a jail its settings.
func Send[T any](p *Process, settings *T, parcel *Parcel) error {
	var buf bytes.Buffer
	if err := gob.NewEncoder(&buf).Encode(settings); err != nil {
		return err
	}
	var err error
	for files := range slices.Chunk(parcel.files, packetFDs) {
		fds := make([]int, len(files))
		for i, f := range files {
			fds[i] = int(f.Fd())
		}
		err = errors.Join(err, p.Tell(packetMore, fds...))
	}
	for chunk := range slices.Chunk(buf.Bytes(), packetBytes-1) {
		err = errors.Join(err, p.write(append([]byte{packetMore}, chunk...), nil))
	}
	if err = errors.Join(err, p.Tell(packetLast)); err != nil {
		return p.Cause()
	}
	return nil
}

// Tell sends one byte, with descriptors.
func (c *Channel) Tell(word byte, fds ...int) error {
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	return c.write([]byte{word}, rights)
}

// Hear receives what Tell sent. It returns io.EOF once the other end is gone.
func (c *Channel) Hear() (byte, []int, error) {
	var word [1]byte
	_, fds, err := c.read(word[:])
	return word[0], fds, err
}

func (c *Channel) write(data, rights []byte) error {
	raw, err := c.socket.SyscallConn()
	if err != nil {
		return err
	}
	waitErr := raw.Write(func(fd uintptr) bool {
		for err = unix.EINTR; errors.Is(err, unix.EINTR); {
			err = unix.Sendmsg(int(fd), data, rights, nil, unix.MSG_NOSIGNAL)
		}
		return !errors.Is(err, unix.EAGAIN)
	})
	return errors.Join(waitErr, err)
}

func (c *Channel) read(data []byte) (int, []int, error) {
	raw, err := c.socket.SyscallConn()
	if err != nil {
		return 0, nil, err
	}
	var n, rightsLen, flags int
	rights := make([]byte, unix.CmsgSpace(4*packetFDs))
	waitErr := raw.Read(func(fd uintptr) bool {
		for err = unix.EINTR; errors.Is(err, unix.EINTR); {
			n, rightsLen, flags, _, err = unix.Recvmsg(int(fd), data, rights, unix.MSG_CMSG_CLOEXEC)
		}
		return !errors.Is(err, unix.EAGAIN)
	})
	switch {
	case waitErr != nil || err != nil:
		return 0, nil, errors.Join(waitErr, err)
	case n == 0:
		return 0, nil, io.EOF
	case flags&unix.MSG_CTRUNC != 0:
		return 0, nil, fmt.Errorf("receiving descriptors: %w", unix.EMFILE)
	}
	messages, err := unix.ParseSocketControlMessage(rights[:rightsLen])
	if err != nil || len(messages) == 0 {
		return n, nil, err
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	return n, fds, err
}

// HearWord is Hear for a jail that may have been broken into: the kernel
// discards any descriptors that it sends.
func (c *Channel) HearWord() (byte, error) {
	var word [1]byte
	_, err := io.ReadFull(c.socket, word[:])
	return word[0], err
}
