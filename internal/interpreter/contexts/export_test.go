package contexts

import "syscall"

func BashDriverSize() int64 { return int64(len(bashDriver)) }

// KillFromOutside returns once the driver's death has been noticed.
func (c *Context) KillFromOutside() error {
	d := c.current()
	err := d.process.Signal(syscall.SIGKILL, true)
	<-d.gone
	return err
}
