package filewire

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Client is the kernel's end. It is safe for concurrent use. If the server dies
// it waits for ever, since the supervisor then ends the sandbox.
type Client struct {
	socket int
	// signal is readable while the server has Changes to tell.
	signal int

	mu    sync.Mutex
	freed sync.Cond
	lanes [lanes]*Lane
	used  int // the server starts each lane once the one before has had a request
}

// Dial takes over a socket whose other end goes to Serve.
func Dial(socket int) (*Client, error) {
	c := &Client{socket: socket}
	c.freed.L = &c.mu
	_, fds, err := Receive(socket, 2)
	if err == nil && len(fds) < 2 {
		err = unix.EMFILE
	}
	if err == nil {
		defer unix.Close(fds[0])
		c.signal = fds[1]
		c.lanes, err = mapLanes(fds[0])
	}
	if err != nil {
		return nil, fmt.Errorf("connecting to the file server: %w", err)
	}
	return c, nil
}

// Disconnected returns a client with no server, whose every call fails with ESTALE.
func Disconnected() *Client {
	c := &Client{socket: -1, signal: -1, used: lanes}
	c.freed.L = &c.mu
	data := make([]byte, MaxData) // nothing reads what is put there
	for i := range c.lanes {
		c.lanes[i] = &Lane{cpu: &atomic.Uint32{}, Data: data, dead: true}
	}
	return c
}

// Receive returns the descriptors that a Lend has sent.
func (c *Client) Receive(count int) []int {
	_, fds, _ := Receive(c.socket, count) // the caller can do without
	return fds
}

// Pending reports whether the host has changed a watched folder since the last
// Changes. It has by the time that the writer's call returns.
func (c *Client) Pending() bool {
	var event unix.EpollEvent
	n, _, _ := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(c.signal), uintptr(unsafe.Pointer(&event)), 1, 0, 0, 0)
	return n != 0 && c.signal >= 0
}

// AwaitPending waits until Pending, or for at most this long.
func (c *Client) AwaitPending(most time.Duration) {
	_, _ = unix.Ppoll([]unix.PollFd{{Fd: int32(c.signal), Events: unix.POLLIN}}, new(unix.NsecToTimespec(int64(most))), nil)
}

// Processor returns the number of the one that the caller is on.
func Processor() (number uint32) {
	_, _, _ = unix.RawSyscall(unix.SYS_GETCPU, uintptr(unsafe.Pointer(&number)), 0, 0)
	return number
}

// Take returns a lane, which is the caller's until Give. It prefers one whose
// server is on this processor already.
func (c *Client) Take() *Lane {
	cpu := Processor()
	c.mu.Lock()
	defer c.mu.Unlock()
	for ; ; c.freed.Wait() {
		var chosen *Lane
		for _, l := range c.lanes[:c.used] {
			if !l.busy && (chosen == nil || chosen.cpu.Load() != cpu) {
				chosen = l
			}
		}
		if (chosen == nil || chosen.cpu.Load() != cpu) && c.used < lanes {
			chosen = c.lanes[c.used]
			c.used++
			chosen.pass(serversTurn) // an empty request, so that the next lane starts whatever becomes of this one
			chosen.await(clientsTurn)
		}
		if chosen != nil {
			chosen.busy = true
			chosen.cpu.Store(cpu)
			return chosen
		}
	}
}

// Give ends a Take.
func (c *Client) Give(l *Lane) {
	c.mu.Lock()
	l.busy = false
	c.mu.Unlock()
	c.freed.Signal()
}

// Call sends a request, and fills in the reply. Its error is an errno.
func (l *Lane) Call(request *Request, reply *Reply) error {
	if l.dead || request.Handle == Stale {
		*reply = Reply{}
		return unix.ESTALE
	}
	out := codec{rest: l.message}
	if request.code(&out); out.failed {
		*reply = Reply{}
		return unix.ENAMETOOLONG
	}
	l.pass(serversTurn)
	if !l.awaitBriefly(clientsTurn) {
		l.await(clientsTurn)
	}
	in := codec{rest: l.message, reading: true}
	if reply.code(&in); in.failed {
		*reply = Reply{}
		return unix.EIO
	} else if reply.Errno != 0 {
		return reply.Errno
	}
	return nil
}
