package mcptools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

const (
	maxClicks = 3
	maxScroll = 100
	maxTyped  = 10000
)

// xdotool runs a command that prints nothing if it works. Of a key that it does not know, it only warns.
func (d *desktop) xdotool(ctx context.Context, input string, args ...string) (*mcp.CallToolResult, error) {
	// On a busy machine a key stays down for long enough to repeat. In another locale, xdotool types only ASCII.
	const script = `xset r off 2>/dev/null; LC_ALL=C.UTF-8 exec xdotool "$@"`
	out, err := d.succeed(ctx, input, append([]string{"sh", "-c", script, "sh"}, args...)...)
	if err != nil {
		return nil, err
	}
	return text(cmp.Or(out.String(), "done"), out.String() != ""), nil
}

// at moves the pointer, and then has xdotool do the rest, which has only our own words and numbers.
func (d *desktop) at(ctx context.Context, p point, rest string) (*mcp.CallToolResult, error) {
	if err := p.check(); err != nil {
		return nil, err
	}
	return d.xdotool(ctx, "", strings.Fields(fmt.Sprintf("mousemove %d %d %s", p.X, p.Y, rest))...)
}

func (d *desktop) move(ctx context.Context, in point) (*mcp.CallToolResult, error) {
	return d.at(ctx, in, "")
}

type clickInput struct {
	point
	Button string `json:"button,omitempty" jsonschema:"left, which is the default, middle or right"`
	Count  int    `json:"count,omitempty" jsonschema:"2 for a double click, 3 for a triple one"`
}

func (d *desktop) click(ctx context.Context, in clickInput) (*mcp.CallToolResult, error) {
	button := map[string]int{"": 1, "left": 1, "middle": 2, "right": 3}[in.Button]
	if button == 0 || in.Count < 0 || in.Count > maxClicks {
		return nil, fmt.Errorf("button is left, middle or right, and count is from 1 to %d", maxClicks)
	}
	return d.at(ctx, in.point, fmt.Sprintf("click --repeat %d --delay 50 %d", max(in.Count, 1), button))
}

type dragInput struct {
	From point `json:"from"`
	To   point `json:"to"`
}

func (d *desktop) drag(ctx context.Context, in dragInput) (*mcp.CallToolResult, error) {
	if err := in.To.check(); err != nil {
		return nil, err
	}
	// Programs take it for a drag only if the pointer is seen on its way.
	const steps = 4
	moves := "mousedown 1 sleep 0.1"
	for step := 1; step <= steps; step++ {
		x, y := in.From.X+(in.To.X-in.From.X)*step/steps, in.From.Y+(in.To.Y-in.From.Y)*step/steps
		moves += fmt.Sprintf(" mousemove %d %d sleep 0.05", x, y)
	}
	return d.at(ctx, in.From, moves+" mouseup 1")
}

type scrollInput struct {
	point
	Direction string `json:"direction" jsonschema:"up, down, left or right"`
	Amount    int    `json:"amount,omitempty" jsonschema:"notches of the wheel; 3 by default"`
}

func (d *desktop) scroll(ctx context.Context, in scrollInput) (*mcp.CallToolResult, error) {
	button := map[string]int{"up": 4, "down": 5, "left": 6, "right": 7}[in.Direction]
	if button == 0 || in.Amount < 0 || in.Amount > maxScroll {
		return nil, fmt.Errorf("direction is up, down, left or right, and amount is from 1 to %d", maxScroll)
	}
	return d.at(ctx, in.point, fmt.Sprintf("click --repeat %d --delay 20 %d", cmp.Or(in.Amount, 3), button))
}

type typeInput struct {
	Text string `json:"text" jsonschema:"a new line in it presses Return"`
}

func (d *desktop) typeText(ctx context.Context, in typeInput) (*mcp.CallToolResult, error) {
	if utf8.RuneCountInString(in.Text) > maxTyped {
		return nil, fmt.Errorf("type at most %d characters at a time", maxTyped)
	}
	// xdotool would press Linefeed for a new line, which few programs know.
	keys := strings.NewReplacer("\r\n", "\r", "\n", "\r").Replace(in.Text)
	return d.xdotool(ctx, keys, "type", "--delay", "25", "--file", "-")
}

type pressInput struct {
	Keys string `json:"keys" jsonschema:"X11 names joined by +, such as Return, Escape, Page_Down, F5, ctrl+l or alt+shift+Tab"`
}

var chord = regexp.MustCompile(`^\w{1,40}(\+\w{1,40}){0,5}$`)

func (d *desktop) press(ctx context.Context, in pressInput) (*mcp.CallToolResult, error) {
	if !chord.MatchString(in.Keys) {
		return nil, errors.New("give up to six names joined by +, such as ctrl+shift+t; a sign has a name too, such as plus or period")
	}
	// With a + in it, no name can be taken for one of xdotool's own commands.
	return d.xdotool(ctx, "", "key", "+"+in.Keys)
}

type focusInput struct {
	Window uint32 `json:"window" jsonschema:"an id from desktop_windows"`
}

// focusScript does not use xdotool's --sync, which fails while no window has the focus.
const focusScript = `for _ in $(seq 100); do
	xdotool windowactivate "$1"
	[ "$(xdotool getactivewindow)" = "$1" ] && exit
	sleep 0.1
done 2>/dev/null
echo "window $1 did not take the focus; click on it" >&2; exit 1`

func (d *desktop) focus(ctx context.Context, in focusInput) (*mcp.CallToolResult, error) {
	id := strconv.FormatUint(uint64(in.Window), 10)
	if _, err := d.succeed(ctx, "", "xdotool", "getwindowname", id); err != nil {
		return nil, fmt.Errorf("there is no window %s; desktop_windows lists them", id)
	}
	if _, err := d.succeed(ctx, "", "sh", "-c", focusScript, "sh", id); err != nil {
		return nil, err
	}
	return text("done", false), nil
}
