package approval

import (
	"bytes"
	"context"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/term"
)

const (
	// maxTypeAhead is how much input waits for a workload that is not reading.
	maxTypeAhead = 64 << 10
	// resizeCheck is how often a prompt looks at the window's size.
	resizeCheck = 250 * time.Millisecond
	// afterNo gives the keyboard back for a while, so that a workload cannot keep
	// the user from stopping it by asking without end.
	afterNo = time.Second
)

// Console stands between a terminal and a workload, and takes the terminal
// over while it asks. The workload must get its input from Read and write
// only through Output.
type Console struct {
	keyboard io.Reader
	display  io.Writer

	// paused is locked for as long as a prompt is up, and guards screen.
	paused sync.Mutex
	screen screen

	mu      sync.Mutex
	changed *sync.Cond
	input   bytes.Buffer // for the workload
	ended   error        // of the keyboard
	keys    chan []byte  // not nil while a prompt has the keyboard
}

// Relayed is a display that is no file, and leads to a terminal that is raw, or will once one is attached.
type Relayed interface {
	TerminalSize() (rows, columns int)
}

// SizeOf returns the size of a display. ok is false if it is no terminal.
func SizeOf(display io.Writer) (rows, columns int, ok bool) {
	switch display := display.(type) {
	case Relayed:
		rows, columns = display.TerminalSize()
		return rows, columns, true
	case *os.File:
		columns, rows, err := term.GetSize(int(display.Fd()))
		return rows, columns, err == nil
	}
	return 0, 0, false
}

// NewConsole starts reading keyboard. It and display are the same terminal.
func NewConsole(keyboard io.Reader, display io.Writer) *Console {
	c := &Console{keyboard: keyboard, display: display}
	c.changed = sync.NewCond(&c.mu)
	go c.readKeyboard()
	return c
}

func (c *Console) readKeyboard() {
	buf := make([]byte, 4<<10)
	for {
		n, err := c.keyboard.Read(buf)
		c.mu.Lock()
		if c.keys == nil {
			c.input.Write(buf[:n])
		} else {
			select {
			case c.keys <- slices.Clone(buf[:n]):
			default: // no person types this fast
			}
		}
		c.ended = err
		c.changed.Broadcast()
		for c.keys == nil && c.input.Len() >= maxTypeAhead {
			c.changed.Wait()
		}
		c.mu.Unlock()
		if err != nil {
			return
		}
	}
}

// Read returns what is typed while no prompt is up.
func (c *Console) Read(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.input.Len() == 0 {
		if c.ended != nil {
			return 0, c.ended
		}
		c.changed.Wait()
	}
	c.changed.Broadcast()
	return c.input.Read(p)
}

// Output returns w, paused while a prompt is up. Even a pipe is, since it
// may lead to the terminal. isDisplay says that w is the terminal itself.
func (c *Console) Output(w io.Writer, isDisplay bool) io.Writer {
	return consoleOutput{c, w, isDisplay}
}

type consoleOutput struct {
	*Console
	dest      io.Writer
	isDisplay bool
}

func (c consoleOutput) Write(p []byte) (int, error) {
	c.paused.Lock()
	if !c.isDisplay {
		c.paused.Unlock() // a full pipe must not keep a prompt from appearing
		return c.dest.Write(p)
	}
	defer c.paused.Unlock()
	c.screen.watch(p)
	return c.dest.Write(p)
}

// Serve asks about each request of q until ctx ends, and returns with the
// terminal given back. After a prompt it calls redraw, which should have a
// full-screen program paint itself again. It returns early if the terminal
// can no longer be used.
func (c *Console) Serve(ctx context.Context, q *Queue, redraw func()) error {
	for ctx.Err() == nil {
		held, changed := q.Watch()
		if len(held) == 0 {
			select {
			case <-changed:
			case <-ctx.Done():
			}
			continue
		}
		var answer Answer
		lost, err := c.takeOver(func(keys <-chan []byte) (replies []byte) {
			p := newPrompt(held[0], time.Now())
			answer = c.ask(ctx, q, p, keys)
			return p.replies
		})
		if err != nil {
			return err
		}
		if answer != "" {
			// It may have timed out in this very moment, which the record shows.
			_ = q.answer(held[0].ID, answer, "at the terminal")
		}
		if lost {
			redraw()
		}
		if answer == No || answer == Never {
			select {
			case <-time.After(afterNo):
			case <-ctx.Done():
			}
		}
	}
	return nil
}

// takeOver runs use with the screen and keyboard to itself. It reports whether
// what the workload had drawn was lost.
func (c *Console) takeOver(use func(keys <-chan []byte) (replies []byte)) (lost bool, err error) {
	c.paused.Lock()
	defer c.paused.Unlock()
	keys := make(chan []byte, 64)
	if err := c.route(keys, nil); err != nil {
		return false, err
	}
	var replies []byte
	defer func() { _ = c.route(nil, replies) }()
	if file, ok := c.keyboard.(*os.File); ok {
		before, err := term.MakeRaw(int(file.Fd()))
		if err != nil {
			return false, err
		}
		defer term.Restore(int(file.Fd()), before) //nolint:errcheck // fails only if the terminal is gone
	}
	if _, err := io.WriteString(c.display, c.screen.enter()); err != nil {
		return false, err
	}
	replies = use(keys)
	_, err = io.WriteString(c.display, c.screen.leave())
	return c.screen.alternate, err
}

// route sends input to keys, or with nil to the workload, after replies.
func (c *Console) route(keys chan []byte, replies []byte) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if keys != nil && c.ended != nil {
		return c.ended
	}
	c.keys = keys
	c.input.Write(replies)
	c.changed.Broadcast()
	return nil
}

// ask returns no answer if the request stops waiting first.
func (c *Console) ask(ctx context.Context, q *Queue, p *prompt, keys <-chan []byte) Answer {
	resize := time.NewTicker(resizeCheck)
	defer resize.Stop()
	drawn := ""
	for {
		held, changed := q.Watch()
		if !slices.ContainsFunc(held, func(h Held) bool { return h.ID == p.held.ID }) {
			return ""
		}
		rows, columns, _ := SizeOf(c.display)
		if columns == 0 || rows == 0 {
			columns, rows = 80, 24
		}
		if next := p.draw(rows, columns, len(held)-1); next != drawn {
			drawn = next
			_, _ = io.WriteString(c.display, drawn) // takeOver meets a lost terminal
		}
		select {
		case input := <-keys:
			if answer := p.press(input, time.Now()); answer != "" {
				return answer
			}
		case <-changed:
		case <-resize.C:
		case <-ctx.Done():
			return ""
		}
	}
}
