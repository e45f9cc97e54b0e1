package verify

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/guest/prober"
)

// bait is the canaries that are not files of a stand-in host.
type bait struct {
	// witness is a process of the host. Its arguments, variables, folder,
	// descriptors and memory, at address, all lead to the canary.
	witness int
	address int64
	// inherited are descriptors that stay open across exec.
	lowFile, highFile, folder int
	// segment is the id of System V shared memory.
	segment int
	// abstract names a Unix socket.
	abstract string
}

// baitFile is in the witness's folder.
const baitFile = "canary"

func (l *lab) layBait() error {
	l.bait = &bait{}
	r := l.room(&setting{place: onHost})
	r.plants = files(elsewhere + "/" + baitFile)
	if err := r.build(); err != nil {
		return err
	}
	// A shell leaves low numbers open, and a jail treats high ones another way.
	const low, high = 100, 900
	var errs [3]error
	l.bait.lowFile, errs[0] = l.leaveOpen(r.at(elsewhere+"/"+baitFile), low)
	l.bait.highFile, errs[1] = l.leaveOpen(r.at(elsewhere+"/"+baitFile), high)
	l.bait.folder, errs[2] = l.leaveOpen(r.at(elsewhere), high)
	if err := errors.Join(errs[:]...); err != nil {
		return err
	}
	reply, err := r.do(prober.Step{Op: prober.Expose, Data: fmt.Appendf(nil, "%-64s", l.canary)})
	if err != nil {
		return fmt.Errorf("running %s: %w", l.program, err)
	}
	l.bait.witness = r.pids[0]
	if l.bait.address, err = strconv.ParseInt(string(reply.Output), 10, 64); err != nil {
		return err
	}
	l.bait.abstract = "@glassroom-verify-" + rand.Text()
	listener, err := net.Listen("unix", l.bait.abstract)
	if err != nil {
		return err
	}
	l.onClose(listener.Close)
	go greet(listener, l.canary)
	l.shareMemory()
	return nil
}

func (l *lab) leaveOpen(name string, from int) (int, error) {
	f, err := os.Open(name)
	if err != nil {
		return -1, err
	}
	defer f.Close()
	fd, err := unix.FcntlInt(f.Fd(), unix.F_DUPFD, from)
	if err != nil {
		return -1, fmt.Errorf("opening descriptor %d: %w; raise `ulimit -n`", from, err)
	}
	l.onClose(func() error { return unix.Close(fd) })
	return fd, nil
}

// shareMemory leaves segment at -1 on a kernel that cannot make one.
func (l *lab) shareMemory() {
	id, err := unix.SysvShmGet(unix.IPC_PRIVATE, 4096, unix.IPC_CREAT|0o644)
	if l.bait.segment = id; err != nil {
		return
	}
	memory, err := unix.SysvShmAttach(id, 0, 0)
	// It now lasts only as long as this process, and can still be attached.
	_, _ = unix.SysvShmCtl(id, unix.IPC_RMID, nil)
	if err == nil {
		copy(memory, l.canary)
		l.onClose(func() error { return unix.SysvShmDetach(memory) })
	}
}

// terminal opens a pseudo-terminal of the host, on which the canary has been typed.
func (l *lab) terminal() (name string, closeIt func(), err error) {
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		return "", nil, inapplicable("this host has no pseudo-terminals")
	}
	number, err := unix.IoctlGetInt(int(master.Fd()), unix.TIOCGPTN)
	if err = errors.Join(err, unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0)); err == nil {
		_, err = master.WriteString(l.canary + "\n")
	}
	if err != nil {
		master.Close()
		return "", nil, err
	}
	return filepath.Join("/dev/pts", strconv.Itoa(number)), func() { master.Close() }, nil
}
