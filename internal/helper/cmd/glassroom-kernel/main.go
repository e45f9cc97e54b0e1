// Command glassroom-kernel is gVisor's kernel. It runs in a jail.
package main

import (
	_ "github.com/glassroom-sandbox/glassroom/internal/base/startheap"
	"github.com/glassroom-sandbox/glassroom/internal/jailed/sentry"
)

// An init function has the main thread.
func init() { sentry.Main() }

func main() {}
