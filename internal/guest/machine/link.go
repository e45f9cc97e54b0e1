package machine

import (
	"fmt"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/jailed/container"
)

func raiseLink() error {
	handle, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return fmt.Errorf("setting up the network link: %w", err)
	}
	defer handle.Close()
	var link netlink.Link
	if err := awaitDevice("network device", func() bool {
		link, err = handle.LinkByName(container.Interface)
		return err == nil
	}); err != nil {
		return err
	}
	return container.RaiseLink(handle, link)
}
