// Command glassroom runs programs in sandboxes.
package main

import (
	"os"

	_ "github.com/glassroom-sandbox/glassroom/internal/base/startheap"
	"github.com/glassroom-sandbox/glassroom/internal/front/cli"
)

func main() {
	os.Exit(cli.Main())
}
