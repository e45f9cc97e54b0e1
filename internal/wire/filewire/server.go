package filewire

import (
	"fmt"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/seccomp"
)

// Handler answers a request. The client can change data at any time. The reply
// is empty at first, and the error must be an errno. It is called concurrently.
type Handler func(request *Request, reply *Reply, data []byte) error

// Serve answers the client at the other end of socket, from start for as long as this
// process lives. signal is an epoll descriptor, which the client gets too.
func Serve(socket, signal int, handle Handler) (start func(), err error) {
	memory, err := unix.MemfdCreate("lanes", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, fmt.Errorf("making the file server's lanes: %w", err)
	}
	defer unix.Close(memory)
	s := &server{handle: handle}
	for _, step := range []func() error{
		func() error { return unix.Ftruncate(memory, lanes*laneSize) },
		func() error {
			_, err := unix.FcntlInt(uintptr(memory), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_GROW|unix.F_SEAL_SEAL)
			return err
		},
		func() (err error) { s.lanes, err = mapLanes(memory); return err },
		func() error { return unix.SchedGetaffinity(0, &s.allowed) },
		func() error { return Send(socket, memory, signal) },
	} {
		if err := step(); err != nil {
			return nil, fmt.Errorf("making the file server's lanes: %w", err)
		}
	}
	return func() { go s.serve(0) }, nil
}

// Syscalls are what Serve needs beyond gVisor's own filter for a gofer.
func Syscalls() seccomp.SyscallRules {
	return seccomp.MakeSyscallRules(map[uintptr]seccomp.SyscallRule{unix.SYS_SCHED_SETAFFINITY: seccomp.PerArg{seccomp.EqualTo(0)}})
}

type server struct {
	handle  Handler
	lanes   [lanes]*Lane
	allowed unix.CPUSet
}

func (s *server) serve(number int) {
	l := s.lanes[number]
	l.await(serversTurn)
	runtime.LockOSThread()
	if number+1 < lanes {
		go s.serve(number + 1)
	}
	var request Request
	var reply Reply
	for at, yielded := -1, time.Now(); ; {
		l.pass(clientsTurn)
		// Go's monitor thread polls for milliseconds after it has found a goroutine in a system call that has not
		// been through the scheduler for 10 ms. Each poll would take a processor from the sandbox.
		const patience = 20
		for waits := 0; ; waits++ {
			asked := l.awaitBriefly(serversTurn)
			if time.Since(yielded) > briefly/2 {
				runtime.Gosched()
				yielded = time.Now()
			}
			if asked || waits == patience {
				break
			}
		}
		l.await(serversTurn)
		if cpu := int(l.cpu.Load()); cpu != at && s.allowed.IsSet(cpu) {
			var only unix.CPUSet
			only.Set(cpu)
			_ = unix.SchedSetaffinity(0, &only) // anywhere else is only slower
			at = cpu
		}
		s.answer(l, &request, &reply)
	}
}

func (s *server) answer(l *Lane, request *Request, reply *Reply) {
	*reply = Reply{Entries: reply.Entries[:0]}
	in := codec{rest: l.message, reading: true}
	if request.code(&in); in.failed {
		reply.Errno = unix.EINVAL
	} else if err := s.handle(request, reply, l.Data); err != nil {
		var isErrno bool
		if reply.Errno, isErrno = err.(unix.Errno); !isErrno { //nolint:errorlint // a wrapped one may tell of the host
			reply.Errno = unix.EIO
		}
	}
	out := codec{rest: l.message}
	if reply.code(&out); out.failed {
		(&Reply{Errno: unix.EIO}).code(&codec{rest: l.message})
	}
}
