// Command glassroom runs programs in sandboxes. It is also every helper
// process of a sandbox: those roles take over before main starts.
package main

import (
	"os"

	_ "github.com/glassroom-sandbox/glassroom/internal/base/startheap"
	"github.com/glassroom-sandbox/glassroom/internal/front/cli"
)

func main() {
	os.Exit(cli.Main())
}
