package microvm

import (
	"fmt"
	"io"
	"strings"
	"sync"

	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
)

// console keeps the start of what a machine prints. A quiet kernel prints only
// when something is wrong, and the first words name the cause.
type console struct {
	mu   sync.Mutex
	text []byte
}

const maxConsole = 4 << 10

func (c *console) follow(output io.ReadCloser) {
	defer output.Close()
	_, _ = io.Copy(c, output) // it ends with the machine
}

func (c *console) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.text = append(c.text, p[:min(len(p), maxConsole-len(c.text))]...)
	return len(p), nil
}

// explain adds the console to why a monitor ended. Both may have been chosen by the workload.
func (c *console) explain(cause error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	oneLine := func(text string) string { return plain.Line(strings.Join(strings.Fields(text), " ")) }
	if printed := oneLine(string(c.text)); printed != "" {
		return fmt.Errorf("%.400s; its console says: %.600s", oneLine(cause.Error()), printed)
	}
	return fmt.Errorf("%.1000s", oneLine(cause.Error()))
}
