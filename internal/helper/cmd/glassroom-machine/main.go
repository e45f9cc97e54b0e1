// Command glassroom-machine is all that Glassroom runs in a virtual machine: its process 1,
// the container in it, and the daemon.
package main

import (
	"os"

	"github.com/glassroom-sandbox/glassroom/internal/guest/daemon"
	"github.com/glassroom-sandbox/glassroom/internal/guest/machine"
	"github.com/glassroom-sandbox/glassroom/internal/helper"
	"github.com/glassroom-sandbox/glassroom/internal/jailed/container"
)

// An init function has the main thread.
func init() {
	switch helper.Program(os.Args[0]) {
	case helper.Nested:
		container.Main()
	case helper.Daemon:
		daemon.Main()
	default:
		machine.Main()
	}
}

func main() {}
