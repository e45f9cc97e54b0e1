// Package helper names the programs that a sandbox is made of, and finds them. It runs on the host.
package helper

// Program is a helper's name, and the argv[0] that it is started with.
type Program string

// The helpers. docs/architecture.md says what each has, and what confines it.
const (
	Kernel    Program = "glassroom-kernel"
	Files     Program = "glassroom-files"
	Container Program = "glassroom-container"
	Nested    Program = "glassroom-nested"
	Probe     Program = "glassroom-probe"
	Wasm      Program = "glassroom-wasm"
	Monitor   Program = "glassroom-monitor"
	Machine   Program = "glassroom-machine"
)
