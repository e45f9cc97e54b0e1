package jail

import (
	"bytes"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/fault"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

// Cell is a jail, seen from within.
type Cell struct {
	*Channel
	fds []int
	// overlays are descriptors for the host, by the number of their share.
	overlays map[int]int
}

// noPrivilegeMark opens the error of a jail that was given a user namespace but
// no rights in it. Only the host can look into why.
const noPrivilegeMark = "no privilege: "

// Play takes over the process if it was started as role, and then never
// returns. Call it from an init function: the role then runs on the main
// thread, and later packages are never initialised.
func Play(role string, play func(*Cell) error) {
	if len(os.Args) != 1 || os.Args[0] != role {
		return
	}
	cell, err := enter()
	if err == nil {
		err = play(cell)
	}
	if err != nil && !errors.Is(err, io.EOF) {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func enter() (*Cell, error) {
	// What follows rearranges mounts, and must never do so on a host.
	if os.Getpid() != 1 {
		return nil, errors.New("this is a helper that only Glassroom can start")
	}
	// The caller may have left descriptors open across exec.
	if err := closeInherited(); err != nil {
		return nil, err
	}
	unix.CloseOnExec(channelFD)
	unix.Umask(0)
	// The time zone would be read on first use, when no file may be opened any more.
	time.Local = time.UTC
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return nil, fmt.Errorf("%schanging a mount in a user namespace: %w", noPrivilegeMark, err)
	}
	if err := unix.Sethostname([]byte(wall.Hostname)); err != nil {
		return nil, fmt.Errorf("setting the host name: %w", err)
	}
	return &Cell{Channel: newChannel(os.NewFile(channelFD, "channel"))}, nil
}

// closeInherited closes what came from the caller. The Go runtime's own
// descriptors lie between the channel and roomFD, which Start left empty.
func closeInherited() error {
	if fault.Off("descriptors") {
		return nil
	}
	if err := unix.CloseRange(roomFD, ^uint(0)>>32, 0); err != nil {
		return fmt.Errorf("closing inherited descriptors (Glassroom needs Linux 5.15 or later): %w", err)
	}
	// The runtime keeps its cgroup's CPU files open, through the host's mounts.
	for fd := channelFD + 1; fd < 16; fd++ {
		var fs unix.Statfs_t
		if unix.Fstatfs(fd, &fs) == nil && (fs.Type == unix.CGROUP_SUPER_MAGIC || fs.Type == unix.CGROUP2_SUPER_MAGIC) {
			if err := unix.Dup3(0, fd, unix.O_CLOEXEC); err != nil {
				return err
			}
		}
	}
	return nil
}

// Receive waits for the settings that Send sends.
func Receive[T any](c *Cell) (*T, error) {
	var encoded bytes.Buffer
	packet := make([]byte, packetBytes)
	for {
		n, fds, err := c.read(packet)
		if err != nil {
			return nil, err
		}
		c.fds = append(c.fds, fds...)
		encoded.Write(packet[1:n])
		if packet[0] == packetLast {
			settings := new(T)
			return settings, gob.NewDecoder(&encoded).Decode(settings)
		}
	}
}

// FD is the number here of a descriptor that came with the settings.
func (c *Cell) FD(fd FD) int { return c.fds[fd-1] }

// Socket is the descriptor of the Channel, for a role whose system-call filter
// allows only plain reads and writes.
func (c *Cell) Socket() *os.File { return c.socket }
