// Package builtin lets a program that has no helpers embedded be each of them
// itself. It runs in every such process, on either side of the wall.
package builtin

import (
	"os"
	"path"

	"github.com/glassroom-sandbox/glassroom/internal/gateway/secrets/cloud"
	"github.com/glassroom-sandbox/glassroom/internal/guest"
	"github.com/glassroom-sandbox/glassroom/internal/guest/daemon"
	"github.com/glassroom-sandbox/glassroom/internal/guest/engine"
	"github.com/glassroom-sandbox/glassroom/internal/guest/machine"
	"github.com/glassroom-sandbox/glassroom/internal/guest/prober"
	"github.com/glassroom-sandbox/glassroom/internal/guest/typescript"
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
	if len(os.Args) == 0 {
		return
	}
	switch helper.Program(os.Args[0]) {
	case helper.Kernel:
		sentry.Main()
	case helper.Files:
		gofer.Main()
	case helper.Container, helper.Nested, helper.Probe:
		container.Main()
	case helper.Wasm:
		wasm.Main()
	case helper.Monitor:
		monitor.Main()
	case helper.Program(vm.Program):
		machine.Main()
	case helper.Guest:
		guest.Main(guest.ControlFD)
	case helper.Daemon:
		daemon.Main()
	case helper.Cloud:
		cloud.Main()
	}
	// These are files in a sandbox, and are started by their paths.
	if daemon.IsSudo() {
		daemon.Main()
	}
	if engine.IsRunning() {
		engine.Main()
	}
	if path.Base(os.Args[0]) == string(helper.Prober) {
		prober.Main()
	}
	if os.Args[0] == control.TypeScriptPath {
		typescript.Main()
	}
}
