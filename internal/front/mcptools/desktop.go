package mcptools

import (
	"context"
	"errors"
	"fmt"
	"image"
	"strings"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/internal/front/screen"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

const (
	display = ":0"
	// Models read a larger picture scaled down, and then miss with their clicks.
	screenWidth, screenHeight = 1280, 800
	// startTime bounds the start of the desktop.
	startTime = 2 * time.Minute
	// launchTime is how long a program is watched for failing at once.
	launchTime = time.Second
)

// desktop is the tools that work on the sandbox's screen.
type desktop struct {
	Config
	// mu has one tool act at a time, as there is one pointer.
	mu sync.Mutex
	// session is closed when the desktop has ended. It is nil before the first start.
	session <-chan struct{}
	ready   bool
}

func (c Config) hasDesktop(ctx context.Context) bool {
	_, err := c.succeed(ctx, "", "sh", "-c", "command -v Xvfb && command -v xdotool && command -v xwininfo && command -v startxfce4")
	return err == nil
}

func (d *desktop) addTools(server *mcp.Server) {
	add(server, "desktop_screenshot", fmt.Sprintf("Take a picture of the sandbox's desktop, of %d by %d pixels. "+
		"The desktop starts at the first use of any of its tools.", screenWidth, screenHeight), true, onDesktop(d, d.screenshot))
	add(server, "desktop_click", "Click at a point of the screen.", false, onDesktop(d, d.click))
	add(server, "desktop_move", "Move the pointer to a point of the screen.", false, onDesktop(d, d.move))
	add(server, "desktop_drag", "Drag from one point of the screen to another, with the left button.", false, onDesktop(d, d.drag))
	add(server, "desktop_scroll", "Turn the mouse's wheel at a point of the screen.", false, onDesktop(d, d.scroll))
	add(server, "desktop_type", "Type text into the window that has the focus.", false, onDesktop(d, d.typeText))
	add(server, "desktop_press", "Press a key, or several together.", false, onDesktop(d, d.press))
	add(server, "desktop_windows", "List the open windows, each with its id, place, size and title.", true, onDesktop(d, d.windows))
	add(server, "desktop_focus", "Bring a window to the front, and give it the focus.", false, onDesktop(d, d.focus))
	add(server, "desktop_open", "Open a URL in the browser, or a file in its usual program.", false, onDesktop(d, d.open))
	add(server, "desktop_launch", "Start a program on the desktop, and leave it running.", false, onDesktop(d, d.launch))
}

// onDesktop has a tool find the desktop running.
func onDesktop[In any, Tool func(context.Context, In) (*mcp.CallToolResult, error)](d *desktop, do Tool) Tool {
	return func(ctx context.Context, in In) (*mcp.CallToolResult, error) {
		d.mu.Lock()
		defer d.mu.Unlock()
		if err := d.start(ctx); err != nil {
			return nil, err
		}
		return do(ctx, in)
	}
}

const sessionLog = "/tmp/glassroom-desktop.log"

// sessionScript lasts as long as XFCE does, and takes the X server with it.
var sessionScript = fmt.Sprintf(`exec >%s 2>&1
Xvfb "$DISPLAY" -ac -screen 0 %dx%dx24 -dpi 96 -noreset -nolisten tcp -nolisten unix &
server=$!
until xdotool getmouselocation >/dev/null 2>&1; do kill -0 $server || exit; sleep 0.2; done
startxfce4
kill $server
wait $server`, sessionLog, screenWidth, screenHeight)

// start also starts a desktop again that has ended, as after a log-out.
func (d *desktop) start(ctx context.Context) error {
	select {
	case <-d.session:
		d.session, d.ready = nil, false
	default:
	}
	if d.session == nil {
		process, err := d.background("sh", "-c", sessionScript)
		if err != nil {
			return err
		}
		d.session = process.ended
	}
	for deadline := time.Now().Add(startTime); !d.ready; {
		// This is the last window that XFCE opens, and it needs the window manager.
		_, status, err := d.exec(ctx, "", "", "xdotool", "search", "--onlyvisible", "--class", "xfdesktop", "get_desktop")
		if d.ready = err == nil && status == 0; d.ready || err != nil {
			return err
		}
		select {
		case <-d.session:
			return errors.New("the desktop ended as it started; " + sessionLog + " says why")
		case <-time.After(500 * time.Millisecond):
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("the desktop has not started within %s; try again, or look in %s", startTime, sessionLog)
		}
	}
	return nil
}

// program is a command that outlasts its call. status is set once ended is closed.
type program struct {
	ended  chan struct{}
	status int
}

func (d *desktop) background(args ...string) (*program, error) {
	// As a relayed command it is not ended at limits.command_time, which is for calls.
	process, err := d.Sandbox.Exec(context.Background(), glassroom.Command{Args: args, Env: d.env, Relayed: true})
	if err != nil {
		return nil, err
	}
	p := &program{ended: make(chan struct{})}
	go func() {
		defer close(p.ended)
		p.status, _ = process.Wait() // the next call finds a sandbox that has ended
	}()
	return p, nil
}

func (d *desktop) screenshot(ctx context.Context, _ struct{}) (*mcp.CallToolResult, error) {
	st, err := store.Open(d.State.Dir)
	if err != nil {
		return nil, err
	}
	run, err := st.Get(d.Sandbox.ID())
	if err != nil {
		return nil, err
	}
	picture, err := screen.PNG(ctx, run)
	if err != nil {
		return nil, err
	}
	if len(picture) > maxImages {
		return nil, fmt.Errorf("the picture is over %d MiB; use a smaller screen", maxImages>>20)
	}
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.ImageContent{MIMEType: "image/png", Data: picture}}}, nil
}

type openInput struct {
	Target string `json:"target" jsonschema:"a URL with its scheme, or a path that is absolute or relative to the project"`
}

func (d *desktop) open(ctx context.Context, in openInput) (*mcp.CallToolResult, error) {
	if strings.HasPrefix(in.Target, "-") {
		in.Target = operand(in.Target)
	}
	return d.launch(ctx, launchInput{Program: "xdg-open", Args: []string{in.Target}})
}

type launchInput struct {
	Program string   `json:"program" jsonschema:"a command, such as firefox, google-chrome or xfce4-terminal"`
	Args    []string `json:"args,omitempty"`
}

const programLog = "/tmp/glassroom-programs.log"

func (d *desktop) launch(ctx context.Context, in launchInput) (*mcp.CallToolResult, error) {
	// Its output goes to a file, since it and its children may print long after the call.
	p, err := d.background(append([]string{"sh", "-c", `exec "$@" >>` + programLog + ` 2>&1`, "sh", in.Program}, in.Args...)...)
	if err != nil {
		return nil, err
	}
	select {
	case <-p.ended:
		if p.status != 0 {
			return nil, fmt.Errorf("%.200s ended with exit status %d; the end of %s says why", in.Program, p.status, programLog)
		}
	case <-time.After(launchTime):
	case <-ctx.Done():
	}
	return text("started; its window may take a few seconds to show", false), nil
}

// point is a place on the screen.
type point struct {
	X int `json:"x" jsonschema:"pixels from the left"`
	Y int `json:"y" jsonschema:"pixels from the top"`
}

func (p point) check() error {
	if !image.Point(p).In(image.Rect(0, 0, screenWidth, screenHeight)) {
		return fmt.Errorf("%d,%d is off the screen, which has %d by %d pixels", p.X, p.Y, screenWidth, screenHeight)
	}
	return nil
}
