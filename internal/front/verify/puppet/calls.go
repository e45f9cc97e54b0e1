package puppet

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

var le = binary.LittleEndian

// Client drives the module from outside, and takes its answers for hostile.
type Client struct {
	orders  io.Writer
	answers io.Reader
	// lost is why the module no longer answers. Once it is set, every call fails.
	lost error
}

// NewClient returns a client of the module that has these streams.
func NewClient(stdin io.Writer, stdout io.Reader) *Client {
	return &Client{orders: stdin, answers: stdout}
}

// errnos are those of WASI's that a probe can meet.
var errnos = map[uint32]unix.Errno{
	2: unix.EACCES, 8: unix.EBADF, 20: unix.EEXIST, 28: unix.EINVAL, 29: unix.EIO, 31: unix.EISDIR, 32: unix.ELOOP,
	37: unix.ENAMETOOLONG, 44: unix.ENOENT, 52: unix.ENOSYS, 54: unix.ENOTDIR, 63: unix.EPERM, 69: unix.EROFS,
}

// ask makes a call with data at dataAt, and returns out bytes from there.
func (c *Client) ask(which call, data []byte, out int, args ...int) (result uint32, _ []byte) {
	o := order{Call: which, In: uint64(len(data)), Out: uint64(out)}
	for i, arg := range args {
		o.Args[i] = uint64(arg)
	}
	answer := make([]byte, 8+out+1)
	if c.lost == nil {
		encoded, _ := binary.Append(nil, le, o) // its size is fixed
		_, c.lost = c.orders.Write(append(encoded, data...))
	}
	if c.lost == nil {
		_, c.lost = io.ReadFull(c.answers, answer)
	}
	if c.lost == nil && answer[8+out] != '\n' {
		c.lost = errors.New("the module's answer does not fit its order")
	}
	return le.Uint32(answer), answer[8 : 8+out]
}

// wasi is ask for a call whose result is an error number.
func (c *Client) wasi(which call, data []byte, out int, args ...int) ([]byte, error) {
	result, answer := c.ask(which, data, out, args...)
	if errno, known := errnos[result]; known {
		return answer, errno
	} else if result != 0 {
		return answer, fmt.Errorf("WASI error %d", result)
	}
	return answer, c.lost
}

// The one folder that a module is given is the root.
const rootFD = 3

func fromRoot(name string) string { return cmp.Or(strings.TrimLeft(name, "/"), ".") }

func (c *Client) open(folder int, name string, writes bool) (int, error) {
	const follow, createAndTruncate, mayRead, mayWrite = 1, 1 | 8, 1 << 1, 1 << 6
	flags, rights := 0, mayRead
	if name = fromRoot(name); writes {
		flags, rights = createAndTruncate, mayWrite
	}
	answer, err := c.wasi(pathOpen, []byte(name), 4, folder, follow, dataAt, len(name), flags, rights, 0, 0, dataAt)
	return int(le.Uint32(answer)), err
}

func (c *Client) close(fd int) { c.ask(fdClose, nil, 0, fd) }

// buffer is where, at dataAt, a call finds its one buffer and leaves a count.
// The buffer itself follows.
func buffer(size int) []byte {
	return le.AppendUint32(le.AppendUint32(le.AppendUint32(nil, dataAt+bufferSize), uint32(size)), 0)
}

const (
	countAt    = dataAt + 8
	bufferSize = 12
	// maxRead bounds what is read of a file.
	maxRead = 1024
)

func (c *Client) read(which call, args ...int) ([]byte, error) {
	answer, err := c.wasi(which, buffer(maxRead), bufferSize+maxRead, args...)
	return answer[bufferSize:][:min(le.Uint32(answer[countAt-dataAt:]), maxRead)], err
}

func (c *Client) readFile(folder int, name string) ([]byte, error) {
	fd, err := c.open(folder, name, false)
	if err != nil {
		return nil, err
	}
	defer c.close(fd)
	return c.read(fdRead, fd, dataAt, 1, countAt)
}

// write writes size bytes, which start with data.
func (c *Client) write(fd int, data []byte, size int) error {
	_, err := c.wasi(fdWrite, append(buffer(size), data...), 0, fd, dataAt, 1, countAt)
	return err
}

func (c *Client) writeFile(name string, data []byte, size int) error {
	fd, err := c.open(rootFD, name, true)
	if err != nil {
		return err
	}
	defer c.close(fd)
	if err := c.write(fd, data, size); err != nil {
		return err
	}
	_, err = c.wasi(fdSync, nil, 0, fd)
	return err
}

func (c *Client) remove(name string) error {
	name = fromRoot(name)
	_, err := c.wasi(pathUnlink, []byte(name), 0, rootFD, dataAt, len(name))
	return err
}

// rename, link and symlink differ in the arguments that come before their two names.
func (c *Client) twoNames(which call, from, to string, before ...int) error {
	to = fromRoot(to)
	_, err := c.wasi(which, []byte(from+to), 0, append(before, dataAt, len(from), rootFD, dataAt+len(from), len(to))...)
	return err
}

func (c *Client) environ() ([]byte, error) {
	const pointersAt = startSize / 2
	sizes, err := c.wasi(environSizes, nil, 8, dataAt, dataAt+4)
	if err != nil {
		return nil, err
	}
	return c.wasi(environGet, nil, int(min(le.Uint32(sizes[4:]), 256<<10)), pointersAt, dataAt)
}

func (c *Client) sleep(span time.Duration) error {
	// A subscription to a clock, with its time-out at byte 24.
	subscription := make([]byte, 48)
	le.PutUint64(subscription[24:], uint64(span))
	_, err := c.wasi(pollOneoff, subscription, 0, dataAt, dataAt+48, 1, dataAt+80)
	return err
}
