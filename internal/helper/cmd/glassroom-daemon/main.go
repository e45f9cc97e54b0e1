// Command glassroom-daemon is the guest init, the daemon and sudo of a sandbox that the E2B
// SDKs use. It runs beside the workload.
//
//go:debug decoratemappings=0
//go:debug updatemaxprocs=0
package main

import (
	"os"

	"github.com/glassroom-sandbox/glassroom/internal/guest"
	"github.com/glassroom-sandbox/glassroom/internal/guest/daemon"
)

// An init function has the main thread.
func init() {
	if os.Args[0] == guest.Role {
		guest.Main(guest.ControlFD)
	}
	daemon.Main()
}

func main() {}
