package runner

import (
	"context"
	"io"
	"net/http"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/commands"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/templates"
)

// desktopCheck succeeds if the programs are there that E2B's desktop SDK starts with, or cannot do without.
const desktopCheck = "for name in Xvfb xdpyinfo startxfce4 xfwm4 xfdesktop pgrep xdotool scrot; do command -v $name || exit 1; done"

// checkDesktop refuses the built-in template desktop on an image that has none. The SDK would wait, and then name no cause.
func (r *Run) checkDesktop(ctx context.Context, t templates.Template) error {
	if t.Name != templates.Desktop || !t.Created.IsZero() || t.Owner != "" || r.Resumed() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, daemonTimeout)
	defer cancel()
	status, err := commands.Daemon{Ports: r}.Run(ctx, desktopCheck, io.Discard)
	if err == nil && status != 0 {
		return refusal.New(http.StatusNotFound, "template desktop is not built, and the server's image has no desktop; "+
			"the operator can build it with `glassroom template build desktop`")
	}
	return err
}
