// Command glassroom-prober is what `glassroom verify` runs in a sandbox, and outside one for controls.
package main

import "github.com/glassroom-sandbox/glassroom/internal/guest/prober"

// An init function has the main thread.
func init() { prober.Main() }

func main() {}
