package sentry

import _ "unsafe" // for go:linkname

// spinTicks is half of the time for which the kernel spins for a program's next system call before it sleeps.
//
//go:linkname spinTicks gvisor.dev/gvisor/pkg/sentry/platform/systrap.deepSleepTimeout
var spinTicks uint64

// spinLonger comes after the platform is made, so that programs spin no longer than before.
//
// A program falls asleep during a request to the file server. On a virtual machine, waking it takes
// longer than gVisor spins, so the kernel falls asleep too, and they go on so for many calls.
func spinLonger() { spinTicks *= 4 }
