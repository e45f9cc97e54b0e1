// Command glassroom-files serves a sandbox's files to its kernel. It runs in a jail.
package main

import (
	_ "github.com/glassroom-sandbox/glassroom/internal/base/startheap"
	"github.com/glassroom-sandbox/glassroom/internal/jailed/gofer"
)

// An init function has the main thread.
func init() { gofer.Main() }

func main() {}
