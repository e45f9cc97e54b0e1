package contexts

import (
	"syscall"
	"time"
)

// ErrTimeout is the cause with which the time limit interrupts an execution.
var ErrTimeout = errTimeout

// SetLimits changes Config.Timeout and Config.Grace between executions.
func (c *Context) SetLimits(timeout, grace time.Duration) {
	c.config.Timeout, c.config.Grace = timeout, grace
}

func BashDriverSize() int64 { return int64(len(bashDriver)) }

// KillFromOutside returns once the driver's death has been noticed.
func (c *Context) KillFromOutside() error {
	d := c.current()
	err := d.process.Signal(syscall.SIGKILL, true)
	<-d.gone
	return err
}
