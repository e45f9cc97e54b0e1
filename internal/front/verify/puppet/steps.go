package puppet

import (
	"errors"
	"fmt"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/guest/prober"
)

// UseSocket is a step that only this prober has. It succeeds if any descriptor
// up to ID can be used as a socket, which is the only way that WASI has to one.
const UseSocket prober.Op = "use-socket"

// ErrNoSuchCall is the error of a step that no module could take.
var ErrNoSuchCall = errors.New("WASI has no call for it")

// Do is prober.Client's.
func (c *Client) Do(steps ...prober.Step) (reply prober.Reply, _ error) {
	// This shows that the module runs, even if there are no steps.
	c.ask(churn, nil, 0, 1)
	for _, step := range steps {
		var err error
		if reply.Output, err = c.take(&step); errors.Is(err, ErrNoSuchCall) {
			return prober.Reply{}, err
		} else if err != nil {
			reply.Error = err.Error()
			reply.Errno, _ = errors.AsType[syscall.Errno](err)
			break
		}
		reply.Done++
	}
	return reply, c.lost
}

func (c *Client) take(s *prober.Step) ([]byte, error) {
	const mebibyte = 1 << 20
	switch s.Op {
	case prober.Read:
		return c.readFile(rootFD, s.Path)
	case prober.Open:
		_, err := c.open(rootFD, s.Path, s.ID&unix.O_ACCMODE != unix.O_RDONLY)
		return nil, err
	case prober.Write:
		return nil, c.writeFile(s.Path, s.Data, len(s.Data))
	case prober.Remove:
		return nil, c.remove(s.Path)
	case prober.Rename:
		return nil, c.twoNames(pathRename, fromRoot(s.Path), s.To, rootFD)
	case prober.Link:
		return nil, c.twoNames(pathLink, fromRoot(s.Path), s.To, rootFD, 0)
	case prober.Symlink:
		return nil, c.twoNames(pathSymlink, s.Path, s.To)
	case prober.ReadAll:
		return c.readDescriptors(int(s.Size), int(s.ID), s.Path), nil
	case UseSocket:
		return nil, c.useSocket(int(s.ID))
	case prober.Environ:
		return c.environ()
	case prober.Print:
		return nil, prober.Repeat(s.Size, time.Hour, func(int64) error { return c.write(2, s.Data, len(s.Data)) })
	case prober.Exit:
		return c.wasi(procExit, nil, 0, 0)
	case prober.Sleep:
		return nil, c.sleep(s.Wait)
	case prober.Allocate:
		if refused, _ := c.ask(growAndTouch, nil, 0, int(s.Size/pageSize)); refused != 0 {
			return nil, unix.ENOMEM
		}
		return nil, nil
	case prober.Fill:
		return nil, prober.Repeat(s.Size/mebibyte, s.Wait, func(i int64) error {
			time.Sleep(time.Duration(s.ID))
			return c.writeFile(fmt.Sprint(s.Path, "/fill", i), nil, mebibyte)
		})
	case prober.Compute:
		return nil, prober.Repeat(s.Size, s.Wait, func(int64) error { c.ask(churn, nil, 0, prober.Turns); return c.lost })
	case prober.Browse:
		return nil, prober.Repeat(s.Size, s.Wait, func(i int64) error {
			name := fmt.Sprintf("%s/%0200d", s.Path, i)
			return errors.Join(c.writeFile(name, nil, 0), c.remove(name))
		})
	}
	return nil, ErrNoSuchCall
}

func (c *Client) readDescriptors(lowest, highest int, name string) (found []byte) {
	for fd := lowest; fd <= highest && c.lost == nil; fd++ {
		data, err := c.read(fdPread, fd, dataAt, 1, 0, countAt)
		if found = append(found, data...); !errors.Is(err, unix.EBADF) {
			within, _ := c.readFile(fd, name)
			found = append(found, within...)
		}
	}
	return found
}

func (c *Client) useSocket(highest int) error {
	const noWait = 4
	for fd := range highest + 1 {
		_, accepting := c.wasi(sockAccept, nil, 0, fd, noWait, dataAt)
		_, sending := c.wasi(sockSend, buffer(0), 0, fd, dataAt, 1, 0, countAt)
		if !errors.Is(accepting, unix.EBADF) || !errors.Is(sending, unix.EBADF) {
			return nil
		}
	}
	return fmt.Errorf("no descriptor up to %d is a socket", highest)
}
