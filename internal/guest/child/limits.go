package child

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"
)

// Terminate asks processes to end, stopped ones too, and kills those that remain
// after grace. target is as for kill(2), and left reports whether any remain.
func Terminate(target int, grace time.Duration, left func() bool) {
	if errors.Is(unix.Kill(target, unix.SIGTERM), unix.ESRCH) {
		return
	}
	_ = unix.Kill(target, unix.SIGCONT) // they may have ended already
	for deadline := time.Now().Add(grace); left(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			_ = unix.Kill(target, unix.SIGKILL)
			return
		}
	}
}

// TerminateGroup is Terminate for the process group of a command.
func TerminateGroup(leader int, grace time.Duration) {
	Terminate(-leader, grace, func() bool { return unix.Kill(-leader, 0) == nil })
}

// OOMScore is this process's oom_score_adj. Without a privilege it cannot be
// lowered, so the way to outlive the workload is to raise the workload's.
type OOMScore struct {
	fd  int
	own []byte
}

// OpenOOMScore must be called while the process is dumpable, after which the file is root's.
func OpenOOMScore() (*OOMScore, error) {
	fd, err := unix.Open("/proc/self/oom_score_adj", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	own := make([]byte, 16)
	n, err := unix.Read(fd, own)
	return &OOMScore{fd, own[:max(n, 0)]}, err
}

// Raise has Linux kill the children that are started before restore first, when
// memory runs out. If that fails, they are only judged by their size.
func (s *OOMScore) Raise() (restore func()) {
	if s == nil {
		return func() {}
	}
	_, _ = unix.Write(s.fd, []byte("1000"))
	return func() { _, _ = unix.Write(s.fd, s.own) }
}
