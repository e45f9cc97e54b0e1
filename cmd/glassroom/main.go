// Command glassroom runs programs in sandboxes. It is also every helper
// process of a sandbox: those roles take over before main starts.
package main

import (
	"os"

	"github.com/glassroom-sandbox/glassroom/internal/cli"
	_ "github.com/glassroom-sandbox/glassroom/internal/startheap"
)

func main() {
	os.Exit(cli.Main())
}
