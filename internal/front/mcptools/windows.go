package mcptools

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

const (
	maxWindows = 50
	maxTitle   = 200
)

// windowsScript prints the id of the window with the focus, and then each window's facts and title. A NUL ends each of
// these, as a title can have anything else in it. xdotool's own figures for a window's place count its frame twice.
var windowsScript = fmt.Sprintf(`printf '%%s\0' "$(xdotool getactivewindow 2>/dev/null)"
for id in $(xprop -root _NET_CLIENT_LIST | grep -o '0x[0-9a-f]*' | tail -n %d); do
	place=$(xwininfo -stats -wm -id $id | sed -n -E 's/^ *(Absolute upper-left [XY]|Width|Height): *//p; /^ *(Dock|Desktop)$/p')
	case $place in *Dock* | *Desktop*) continue ;; esac
	printf '%%d %%s\0%%s\0' $id "$(echo $place)" "$(xdotool getwindowname $id | head -c %d)"
done 2>/dev/null`, maxWindows, 4*maxTitle)

func (d *desktop) windows(ctx context.Context, _ struct{}) (*mcp.CallToolResult, error) {
	out, err := d.succeed(ctx, "", "sh", "-c", windowsScript)
	if err != nil {
		return nil, err
	}
	return text(cmp.Or(describeWindows(string(out.kept)), "no window is open"), false), nil
}

// describeWindows gives one line for each window, whatever the sandbox has printed.
func describeWindows(printed string) string {
	fields := strings.SplitN(printed, "\x00", 2+2*maxWindows)
	var lines []string
	for i := 1; i+1 < len(fields); i += 2 {
		var id uint32
		var x, y, width, height int32
		if _, err := fmt.Sscanf(fields[i], "%d %d %d %d %d", &id, &x, &y, &width, &height); err != nil {
			continue // it has closed
		}
		focus := ""
		if fields[0] == fmt.Sprint(id) {
			focus = ", has the focus"
		}
		lines = append(lines, fmt.Sprintf("window %d at %d,%d, %d by %d%s: %.*q", id, x, y, width, height, focus, maxTitle, fields[i+1]))
	}
	return strings.Join(lines, "\n")
}
