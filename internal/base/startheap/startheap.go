// Package startheap puts off garbage collection while a process starts, and then gives back
// what the start needed. It runs on either side of the wall. Only a main package imports it.
package startheap

import (
	"debug/elf"
	"runtime/debug"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A start allocates a few times Go's first goal of 4 MiB, and collecting at each
// took a tenth of its processor time. What piles up instead is given back once.
func init() {
	usual := debug.SetGCPercent(400)
	time.AfterFunc(2*time.Second, func() {
		debug.SetGCPercent(usual)
		debug.FreeOSMemory()
		unmapProgram()
	})
}

// unmapProgram lets go of the pages of this program's file. Most were needed only to start, and
// Linux can now reclaim them first. Those in use come back from the page cache.
func unmapProgram() {
	const headersAt, headerCount = 3, 5 // AT_PHDR, AT_PHNUM
	vector, _ := unix.Auxv()
	values := map[uintptr]uintptr{}
	for _, pair := range vector {
		values[pair[0]] = pair[1]
	}
	address := values[headersAt]
	headers := unsafe.Slice(*(**elf.Prog64)(unsafe.Pointer(&address)), values[headerCount])
	// Only a program that is not position-independent is where its headers say.
	if len(headers) == 0 || uintptr(headers[0].Vaddr) != address {
		return
	}
	for _, h := range headers {
		if elf.ProgType(h.Type) == elf.PT_LOAD && elf.ProgFlag(h.Flags)&elf.PF_W == 0 {
			_, _, _ = unix.Syscall(unix.SYS_MADVISE, uintptr(h.Vaddr), uintptr(h.Filesz), unix.MADV_DONTNEED)
		}
	}
}
