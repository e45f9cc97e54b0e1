package child

import (
	"cmp"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// OpenTerminal makes a pseudo-terminal of the sandbox's own, so that the
// workload never has the caller's. It returns the master and the slave.
// Unless translate is set, newlines are left for another terminal to translate.
func OpenTerminal(rows, columns int, translate bool) (*os.File, int, error) {
	const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
	fd, err := unix.Open("/dev/ptmx", flags|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, -1, err
	}
	master := os.NewFile(uintptr(fd), "terminal")
	if err := unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0); err != nil {
		return master, -1, err
	}
	number, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
	if err != nil {
		return master, -1, err
	}
	slave, err := unix.Open("/dev/pts/"+strconv.Itoa(int(number)), flags, 0)
	if err != nil {
		return master, -1, err
	}
	if err := cmp.Or(setModes(slave, translate), setSize(fd, rows, columns)); err != nil {
		unix.Close(slave)
		return master, -1, err
	}
	return master, slave, nil
}

func setModes(slave int, translate bool) error {
	modes, err := unix.IoctlGetTermios(slave, unix.TCGETS)
	if err != nil {
		return err
	}
	modes.Iflag |= unix.IUTF8
	if !translate {
		modes.Oflag &^= unix.OPOST
	}
	return unix.IoctlSetTermios(slave, unix.TCSETS, modes)
}

func setSize(master, rows, columns int) error {
	return unix.IoctlSetWinsize(master, unix.TIOCSWINSZ, &unix.Winsize{Row: uint16(rows), Col: uint16(columns)})
}
