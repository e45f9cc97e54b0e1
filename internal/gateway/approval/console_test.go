package approval

import (
	"context"
	"io"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/creack/pty"
	"golang.org/x/term"
)

// desk is a user's terminal with a Console on it.
type desk struct {
	*testing.T
	console *Console
	queue   *Queue
	output  io.Writer // the workload's
	user    *os.File
	redraws chan struct{}
	unread  string
}

func newDesk(t *testing.T) *desk {
	user, tty, err := pty.Open()
	if err != nil {
		t.Fatal(err)
	}
	if _, err := term.MakeRaw(int(tty.Fd())); err != nil {
		t.Fatal(err)
	}
	d := &desk{T: t, console: NewConsole(tty, tty), queue: newQueue(t), user: user, redraws: make(chan struct{}, 9)}
	d.output = d.console.Output(tty, true)
	ctx, stop := context.WithCancel(t.Context())
	served := make(chan error)
	go func() { served <- d.console.Serve(ctx, d.queue, func() { d.redraws <- struct{}{} }) }()
	watchdog := time.AfterFunc(20*time.Second, func() { panic(t.Name() + " is stuck after " + d.unread) })
	t.Cleanup(func() {
		stop()
		if err := <-served; err != nil {
			t.Error(err)
		}
		watchdog.Stop()
		user.Close()
		tty.Close()
	})
	return d
}

// see reads the screen's traffic up to and including text.
func (d *desk) see(text string) string {
	d.Helper()
	for buf := make([]byte, 4096); !strings.Contains(d.unread, text); {
		n, err := d.user.Read(buf)
		if err != nil {
			d.Fatalf("no %q in %q: %v", text, d.unread, err)
		}
		d.unread += string(buf[:n])
	}
	before, after, _ := strings.Cut(d.unread, text)
	d.unread = after
	return before + text
}

func (d *desk) code(screen string) string {
	return regexp.MustCompile(`(\d{4}) +allow once`).FindStringSubmatch(screen)[1]
}

func (d *desk) typeIn(text string) { _, _ = d.user.WriteString(text) }

func (d *desk) workloadReads(want string) {
	d.Helper()
	got := make([]byte, len(want))
	if _, err := io.ReadFull(d.console, got); err != nil || string(got) != want {
		d.Errorf("the workload read %q, %v; want %q", got, err, want)
	}
}

func TestPromptTakesTheTerminalAndGivesItBack(t *testing.T) {
	d := newDesk(t)
	d.typeIn("before")
	d.workloadReads("before")
	_, outcome := pose(t, d.queue, Request{Method: "POST", Target: "https://api.test/", Body: []byte("hello")})
	screen := d.see("press Enter: ")
	if !strings.Contains(screen, "\x1b[?1049h") || !strings.Contains(screen, "| POST https://api.test/\r\n| \r\n| hello\r\n") {
		t.Errorf("shown: %q", screen)
	}
	go func() { _, _ = io.WriteString(d.output, "FROM-WORKLOAD") }()
	d.typeIn("\x1b[3;7R" + d.code(screen))
	during := d.see("Enter: " + d.code(screen))
	d.typeIn("\r")
	if during += d.see("\x1b[?1049l"); strings.Contains(during, "FROM-WORKLOAD") {
		t.Errorf("the workload drew on the prompt: %q", during)
	}
	if err := <-outcome; err != nil {
		t.Error(err)
	}
	d.see("FROM-WORKLOAD")
	d.typeIn("after")
	d.workloadReads("\x1b[3;7Rafter")
}

func TestFullScreenProgramIsRestored(t *testing.T) {
	d := newDesk(t)
	_, _ = io.WriteString(d.output, "\x1b[?1049;25h\x1b[?25l\x1b[2;9r\x1b[>1u\x1b[8m\x1b]0;unfinished")
	_, outcome := pose(t, d.queue, ForHost("new.test:443"))
	d.see("unfinished\x18\x1b\\")
	if screen := d.see("press Enter: "); !strings.Contains(screen, "\x1b[0m") || strings.Contains(screen, "1049") {
		t.Errorf("shown: %q", screen)
	}
	d.typeIn("\x03")
	d.see("\x1b[<u\x1b[2;9r\x1b8\x1b[?25l\x1b]0;unfinished")
	if <-d.redraws; <-outcome == nil {
		t.Error("Ctrl-C approved")
	}
}

func TestPromptClosesWhenAnsweredElsewhere(t *testing.T) {
	d := newDesk(t)
	id, _ := pose(t, d.queue, ForHost("new.test:443"))
	d.see("press Enter: ")
	if err := d.queue.answer(id, Once, "elsewhere"); err != nil {
		t.Fatal(err)
	}
	d.see("\x1b[?1049l")
}

func TestKeys(t *testing.T) {
	for _, c := range []struct {
		input string
		after time.Duration
		want  Answer
	}{
		{"4821\r", 0, Once},
		{"4821 RUN\n", 0, Always},
		{"489\x7f21\r", settle, Once},
		{"\x1b]stuck\r48\x1bOA21\r", settle, Once},
		{"n\r", settle, No},
		{"never\r", settle, Never},
		{"\x1b[99;5u", 0, No},
		{"y\ryes\r\r\rn\rnever\r", 0, ""},
		{"y\ryes\r\r", settle, ""},
		{"\x1b[4821;1R\r\x1b]l4821\x1b\\\r\x1bP1$r4821\x1b\\\r\x1b[0n\r", settle, ""},
		{"4816\r4817\r4818\r4819\r4820\r4821\r", settle, No},
	} {
		p := newPrompt(Held{}, time.Time{})
		p.code = "4821"
		if got := p.press([]byte(c.input), p.shown.Add(c.after)); got != c.want {
			t.Errorf("%q after %v gave %q, want %q", c.input, c.after, got, c.want)
		}
	}
}

func TestALongRequestIsPagedAndSaysSo(t *testing.T) {
	p := newPrompt(Held{Request: Request{Body: []byte(strings.Repeat("\n", 40) + "bcc: hidden")}}, time.Now())
	if first := p.draw(24, 80, 0); strings.Contains(first, "bcc") || !strings.Contains(first, "ONLY LINES 1-16 OF 43") {
		t.Errorf("first page: %q", first)
	}
	if p.press([]byte("  "), time.Now()); !strings.Contains(p.draw(24, 80, 0), "| bcc: hidden") {
		t.Error("the end cannot be reached")
	}
	if strings.Contains(p.draw(3, 80, 0), p.code) {
		t.Error("a window too small for the request shows the code")
	}
}

// Whatever a workload sends or draws, the prompt is inert and fits the window,
// and no input without the code approves.
func FuzzPrompt(f *testing.F) {
	f.Add("\x1b[2J\r\n世界\u009b" + strings.Repeat("界", 200))
	f.Add("\x1b[?1049h\x1b[\x1b]\x1bc\x1b[r")
	f.Fuzz(func(t *testing.T, text string) {
		new(screen).watch([]byte(text))
		p := newPrompt(Held{Request: Request{Target: text, Scope: text, Headers: []string{text}, Body: []byte(text)}}, time.Time{})
		p.code = "\x00" // cannot be typed
		if answer := p.press([]byte(text), time.Now()); answer == Once || answer == Always {
			t.Errorf("approved by %q", text)
		}
		p.code = "4821"
		lines := strings.Split(strings.TrimPrefix(p.draw(12, 40, 0), "\x1b[H\x1b[2J"), "\r\n")
		for _, line := range lines {
			if len(lines) > 12 || fit(line, 39) < len(line) || strings.ContainsFunc(line, func(r rune) bool { return !unicode.IsGraphic(r) }) {
				t.Fatalf("drew %q", lines)
			}
		}
	})
}
