package kernelfs

import _ "unsafe" // for go:linkname

// gVisor passes system calls by spinning while that seems to pay, and otherwise by sleeping, which takes
// ten times as long. A request to the server looks to it like a failure of spinning, and after a few
// it gives up for as much as half a second. So each file call starts by telling it that all is well.

//go:linkname fastPath gvisor.dev/gvisor/pkg/sentry/platform/systrap.fastpath
var fastPath byte

//go:linkname programSpunWell gvisor.dev/gvisor/pkg/sentry/platform/systrap.(*fastPathState).stubFPSuccess
func programSpunWell(state *byte)

//go:linkname kernelSpunWell gvisor.dev/gvisor/pkg/sentry/platform/systrap.(*fastPathState).sentryFPSuccess
func kernelSpunWell(state *byte)

func keepFastPath() {
	programSpunWell(&fastPath)
	kernelSpunWell(&fastPath)
}
