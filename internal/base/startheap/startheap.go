// Package startheap holds off garbage collection while a process starts, on
// either side of the wall. Only a main package imports it.
package startheap

import (
	"runtime/debug"
	"time"
)

// A start allocates a few times Go's first goal of 4 MiB, and collecting at each
// took a tenth of its processor time. What piles up instead is given back once.
func init() {
	usual := debug.SetGCPercent(400)
	time.AfterFunc(2*time.Second, func() {
		debug.SetGCPercent(usual)
		debug.FreeOSMemory()
	})
}
