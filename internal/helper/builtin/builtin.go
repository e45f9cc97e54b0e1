// Package builtin lets a program that has no helpers embedded be each of them
// itself. It runs in every such process, on either side of the wall.
package builtin

import (
	"os"
	"path"

	"github.com/glassroom-sandbox/glassroom/internal/guest"
	"github.com/glassroom-sandbox/glassroom/internal/guest/daemon"
	"github.com/glassroom-sandbox/glassroom/internal/guest/machine"
	"github.com/glassroom-sandbox/glassroom/internal/guest/prober"
	"github.com/glassroom-sandbox/glassroom/internal/helper"
	"github.com/glassroom-sandbox/glassroom/internal/jailed/container"
	"github.com/glassroom-sandbox/glassroom/internal/jailed/gofer"
	"github.com/glassroom-sandbox/glassroom/internal/jailed/monitor"
	"github.com/glassroom-sandbox/glassroom/internal/jailed/sentry"
	"github.com/glassroom-sandbox/glassroom/internal/jailed/wasm"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
	"github.com/glassroom-sandbox/glassroom/internal/wire/vm"
)

// An init function has the main thread, and needs no help from main.
func init() {
	switch {
	case len(os.Args) == 0:
	case os.Args[0] == string(helper.Kernel):
		sentry.Main()
	case os.Args[0] == string(helper.Files):
		gofer.Main()
	case os.Args[0] == string(helper.Container), os.Args[0] == string(helper.Nested), os.Args[0] == string(helper.Probe):
		container.Main()
	case os.Args[0] == string(helper.Wasm):
		wasm.Main()
	case os.Args[0] == string(helper.Monitor):
		monitor.Main()
	case os.Args[0] == vm.Program:
		machine.Main()
	case os.Args[0] == guest.Role:
		guest.Main(guest.ControlFD)
	case os.Args[0] == control.DaemonRole || daemon.IsSudo():
		daemon.Main()
	case path.Base(os.Args[0]) == prober.Role:
		prober.Main()
	}
}
