// Package jailed is what every jail does from within, before any workload runs: it builds
// a root from nothing and gives up its rights. The packages below it are the jails'
// programs. None of them ever has a secret or a key.
package jailed

import (
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/errclass"
	"github.com/glassroom-sandbox/glassroom/internal/base/fault"
	"github.com/glassroom-sandbox/glassroom/internal/wire/setup"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

// Jail is a jail, seen from within.
type Jail struct {
	*setup.Channel
	fds []int
	// overlays are descriptors for the host, by the number of their share.
	overlays map[int]int
}

// Run is the program of a jail, and never returns. It must be called on the main thread.
func Run(run func(*Jail) error) {
	jail, err := enter()
	if err == nil {
		err = run(jail)
	}
	if errors.Is(err, errors.ErrUnsupported) {
		fmt.Fprint(os.Stderr, setup.Unsupported)
	}
	if err != nil && !errors.Is(err, io.EOF) {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func enter() (*Jail, error) {
	// What follows rearranges mounts, and must never do so on a host.
	if os.Getpid() != 1 {
		return nil, errors.New("this is a helper that only Glassroom can start")
	}
	// The caller may have left descriptors open across exec.
	if err := closeInherited(); err != nil {
		return nil, err
	}
	unix.CloseOnExec(setup.ChannelFD)
	unix.Umask(0)
	_ = os.WriteFile("/proc/self/comm", []byte(os.Args[0]), 0) // for ps, which would show the number of ProgramFD
	// The time zone would be read on first use, when no file may be opened any more.
	time.Local = time.UTC
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return nil, fmt.Errorf("%schanging a mount in a user namespace: %w", setup.NoPrivilege, err)
	}
	if err := unix.Sethostname([]byte(wall.Hostname)); err != nil {
		return nil, fmt.Errorf("setting the host name: %w", err)
	}
	return &Jail{Channel: setup.NewChannel(os.NewFile(setup.ChannelFD, "channel"))}, nil
}

// closeInherited closes what came from the caller. The Go runtime's own
// descriptors lie between the channel and setup.ProgramFD, which the host left empty.
func closeInherited() error {
	if fault.Off("descriptors") {
		return nil
	}
	if err := unix.CloseRange(setup.ProgramFD, ^uint(0)>>32, 0); err != nil {
		return errclass.Unsupported("closing inherited descriptors (Glassroom needs Linux 5.15 or later): %w", err)
	}
	// The runtime keeps its cgroup's CPU files open, through the host's mounts.
	for fd := setup.ChannelFD + 1; fd < 16; fd++ {
		var fs unix.Statfs_t
		if unix.Fstatfs(fd, &fs) == nil && (fs.Type == unix.CGROUP_SUPER_MAGIC || fs.Type == unix.CGROUP2_SUPER_MAGIC) {
			if err := unix.Dup3(0, fd, unix.O_CLOEXEC); err != nil {
				return err
			}
		}
	}
	return nil
}

// Receive waits for the jail's settings.
func Receive[T any](j *Jail) (*T, error) {
	settings, fds, err := setup.Read[T](j.Channel)
	j.fds = append(j.fds, fds...)
	return settings, err
}

// FD is the number here of a descriptor that came with the settings.
func (j *Jail) FD(fd setup.FD) int { return j.fds[fd-1] }
