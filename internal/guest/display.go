package guest

import (
	"errors"
	"net"
	"strconv"
)

// displays are the numbers that an X server is looked for at. Scripts often choose 99.
var displays = []int{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 99}

// dialDisplay tries only abstract sockets, which belong to the sandbox's network. A file in a shared folder could be the host's display.
func dialDisplay() (*net.UnixConn, error) {
	for _, number := range displays {
		conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Net: "unix", Name: "@/tmp/.X11-unix/X" + strconv.Itoa(number)})
		if err == nil {
			return conn, nil
		}
	}
	return nil, errors.New("no X server is running")
}
