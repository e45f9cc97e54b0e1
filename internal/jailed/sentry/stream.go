package sentry

import (
	"errors"
	"io"
	"io/fs"
	"os"

	"gvisor.dev/gvisor/pkg/sentry/state/checkpointfiles"
	"gvisor.dev/gvisor/pkg/sentry/state/stateio"
	"gvisor.dev/gvisor/pkg/sentry/state/stateipc"
	"gvisor.dev/gvisor/pkg/unet"
	"gvisor.dev/gvisor/pkg/urpc"
)

// stream is a saved state that comes through a pipe. gVisor takes one only from a file or
// from a "checkpoint gofer", so this process is that for itself.
type stream struct {
	pipe   *os.File
	offset int64
}

// serveStream returns the socket from which gVisor restores.
func serveStream(pipe *os.File) (*os.File, error) {
	files, err := stateipc.NewAsyncFileServer(&stream{pipe: pipe})
	if err != nil {
		return nil, err
	}
	ours, theirs, err := unet.SocketPair(false)
	if err != nil {
		return nil, err
	}
	server := urpc.NewServer()
	server.Register(files)
	server.StartHandling(ours)
	fd, err := theirs.Release()
	return os.NewFile(uintptr(fd), "stream"), err
}

func (s *stream) OpenRead(name string) (stateio.AsyncReader, error) {
	if name != checkpointfiles.StateFileName {
		return nil, fs.ErrNotExist
	}
	const readBytes = 1 << 20
	return stateio.NewIOReader(s, readBytes, 1, 1), nil // one read at a time, and so in order
}

func (*stream) OpenWrite(string) (stateio.AsyncWriter, error) { return nil, errors.ErrUnsupported }
func (*stream) Destroy()                                      {}

func (s *stream) ReadAt(p []byte, offset int64) (int, error) {
	if offset != s.offset {
		return 0, io.EOF // only a read ahead of the end leaves a gap
	}
	n, err := io.ReadFull(s.pipe, p)
	s.offset += int64(n)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = io.EOF
	}
	return n, err
}
