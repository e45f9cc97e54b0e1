// Command glassroom-wasm runs one WASI module. It runs in a jail.
package main

import "github.com/glassroom-sandbox/glassroom/internal/jailed/wasm"

// An init function has the main thread.
func init() { wasm.Main() }

func main() {}
