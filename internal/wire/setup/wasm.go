package setup

import (
	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

// Wasm is what a module's jail is told. After that, the two sides say this:
//
//	jail  its overlays, then the byte 0, once it is built and confined
//	host  the module's three streams, then a control.Command
//	jail  the byte 0, or the status of a refusal whose reason is on its stderr
//	jail  on Code: the module's digest, before it has parsed a byte of it
//	host  a byte, with the cache's entry for that digest if there is one
//	jail  on Code: a size, and that much of a new entry, before the module runs
//	jail  the module's exit status, as a byte
type Wasm struct {
	Root          Root
	Shares        []Share
	Limits        wall.Limits
	NoExecScratch bool
	WatchReads    bool
	Reports, Code FD
	// Questions is there if a folder of the host's is shared; see QuestionHeader.
	Questions FD
}

// Only the host can bring an overlay in step with the folder beneath it, and knows what is
// hidden, so the jail asks before each call. A question is one packet: a wall.Use, 1 if a link in the
// last place is followed, and the path. The answer is one byte: 0, or an errno.
const (
	QuestionHeader = 2
	MaxQuestion    = QuestionHeader + 1 + unix.PathMax
)

// ModulePID is the module's process id in the record: its jail has no other process.
const ModulePID = 1
