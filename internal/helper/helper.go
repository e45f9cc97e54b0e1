// Package helper names the small programs that a sandbox is made of, and opens
// them to be started. It runs on the host.
//
// packaging/build embeds them. In any other build, each is the running program
// again, which package builtin takes over.
package helper

import (
	"os"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"
)

// Program is a helper's name, and the argv[0] that it is started with.
type Program string

// The helpers. docs/architecture.md says what each has, and what confines it.
const (
	Kernel    Program = "glassroom-kernel"
	Files     Program = "glassroom-files"
	Container Program = "glassroom-container"
	Wasm      Program = "glassroom-wasm"
	Monitor   Program = "glassroom-monitor"
	Machine   Program = "glassroom-machine"
	Guest     Program = "glassroom-guest"
	Daemon    Program = "glassroom-daemon"
	Engine    Program = "glassroom-engine"
	Prober    Program = "glassroom-prober"
	Cloud     Program = "glassroom-cloud"
	// TypeScript is apart from Daemon, so that only a sandbox that runs it pays for it.
	TypeScript Program = "glassroom-typescript"

	// Probe is Container under another name, and Nested is Machine.
	Probe  Program = "glassroom-probe"
	Nested Program = "glassroom-nested"
)

// Folder is where in the state folder the embedded helpers are unpacked.
const Folder = "helpers"

// File is a helper's program, open for reading.
type File struct {
	*os.File
	// Path is set if the file is in the state folder. Its owner could then change it, so a
	// jail with that owner's id must get it only through a read-only mount.
	Path string
}

// HasKernel reports whether Kernel can start. On arm64 that takes a change to gVisor, which only packaging/build makes.
func HasKernel() bool { return embedded || runtime.GOARCH != "arm64" }

// NeedsLibc reports whether the helpers are linked dynamically, and so start only where the host's C library is.
func NeedsLibc() bool {
	const loaderAddress = 7 // AT_BASE
	vector, _ := unix.Auxv()
	return !embedded && slices.ContainsFunc(vector, func(pair [2]uintptr) bool { return pair[0] == loaderAddress && pair[1] != 0 })
}
