package jail

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/overlay"
)

// pick opens the descriptor with which the host refreshes the overlay of a share.
func (c *Cell) pick(share int, mount Mount) error {
	context, err := unix.Fspick(int(mount), "", unix.FSPICK_EMPTY_PATH|unix.FSPICK_CLOEXEC)
	if err != nil {
		return fmt.Errorf("opening an overlay's settings: %w", err)
	}
	if c.overlays == nil {
		c.overlays = map[int]int{}
	}
	c.overlays[share] = context
	return nil
}

// SendOverlays hands the host what MountShares opened for it, and keeps none of it.
// It sends a word for each share, with a descriptor if that is an overlay.
func (c *Cell) SendOverlays(shares []Share) error {
	for i := range shares {
		var fds []int
		if context, ok := c.overlays[i]; ok {
			defer unix.Close(context)
			fds = []int{context}
		}
		if err := c.Tell(0, fds...); err != nil {
			return err
		}
	}
	return nil
}

// ReceiveOverlays takes what SendOverlays sends, which is before any workload runs.
func (p *Process) ReceiveOverlays(spec *wall.Spec) (*overlay.Set, error) {
	var mounted []overlay.Mounted
	for i := range spec.Shares {
		_, fds, err := p.Hear()
		if err != nil {
			for _, m := range mounted {
				unix.Close(m.Context)
			}
			return nil, p.Cause()
		}
		for _, context := range fds {
			mounted = append(mounted, overlay.Mounted{Share: &spec.Shares[i], Context: context})
		}
	}
	return overlay.Open(p.PID(), spec, mounted)
}
