package sentry

import (
	"fmt"
	"io"
	"net"
	"os"

	"gvisor.dev/gvisor/pkg/sentry/control/controlapi"
	"gvisor.dev/gvisor/pkg/unet"
	"gvisor.dev/gvisor/pkg/urpc"
	"gvisor.dev/gvisor/runsc/boot/sentryapi"
	"gvisor.dev/gvisor/runsc/config"

	"github.com/glassroom-sandbox/glassroom/internal/isolation/jail"
	"github.com/glassroom-sandbox/glassroom/internal/netplan"
)

// controller drives gVisor through its RPC server, from within its own
// process. The supervisor then never parses anything but single bytes from it.
type controller struct {
	client *urpc.Client
}

// newController returns a listening socket for gVisor, and its one client.
func newController() (int, *controller, error) {
	const address = "\x00controller" // in the jail's own network namespace
	server, err := unet.BindAndListen(address, false)
	if err != nil {
		return -1, nil, fmt.Errorf("making gVisor's control socket: %w", err)
	}
	socket, err := unet.Connect(address, false)
	if err != nil {
		return -1, nil, fmt.Errorf("connecting to gVisor's control socket: %w", err)
	}
	fd, err := server.Release()
	return fd, &controller{client: urpc.NewClient(socket)}, err
}

// obey starts the kernel, then follows the supervisor's orders until it is gone.
func (c *controller) obey(cell *jail.Cell, s *Settings) error {
	packets := os.NewFile(uintptr(cell.FD(s.Packets)), "link")
	if err := c.client.Call(sentryapi.ContMgrSetNetworkArgs, network(packets), nil); err != nil {
		return err
	}
	packets.Close()
	id := containerID
	if err := c.client.Call(sentryapi.ContMgrRootContainerStart, &id, nil); err != nil {
		return err
	}
	// The kernel's own filter is on from here, and allows plain reads and writes.
	for word := []byte{Done}; ; {
		if _, err := cell.Socket().Write(word); err != nil {
			return err
		}
		if _, err := io.ReadFull(cell.Socket(), word); err != nil {
			return err
		}
		if c.carryOut(word[0], cell, s) == nil {
			word[0] = Done
		} else {
			word[0] = Failed
		}
	}
}

func (c *controller) carryOut(order byte, cell *jail.Cell, s *Settings) error {
	switch {
	case order == Pause:
		return c.client.Call(sentryapi.ContMgrPause, nil, nil)
	case order == Unpause:
		return c.client.Call(sentryapi.ContMgrResume, nil, nil)
	case order == SaveRoot && s.RootTar != 0:
		tar := os.NewFile(uintptr(cell.FD(s.RootTar)), "root")
		defer tar.Close()
		s.RootTar = 0
		return c.client.Call(sentryapi.FsTarRootfsUpperLayer,
			&controlapi.TarRootfsUpperLayerOpts{ContainerID: containerID, FilePayload: urpc.FilePayload{Files: []*os.File{tar}}}, nil)
	}
	return fmt.Errorf("no order %d", order)
}

// network describes loopback and the one link, which carries bare IP packets.
func network(packets *os.File) *sentryapi.CreateLinksAndRoutesArgs {
	const name = "eth0"
	subnet := net.IPNet{IP: netplan.Subnet.Addr().AsSlice(), Mask: net.CIDRMask(netplan.Subnet.Bits(), 32)}
	everywhere := net.IPNet{IP: net.IPv4zero.To4(), Mask: net.CIDRMask(0, 32)}
	return &sentryapi.CreateLinksAndRoutesArgs{
		FilePayload:   urpc.FilePayload{Files: []*os.File{packets}},
		LoopbackLinks: []sentryapi.LoopbackLink{sentryapi.DefaultLoopbackLink},
		FDBasedLinks: []sentryapi.FDBasedLink{{
			Name: name, MTU: netplan.MTU, IsProxy: true, NumChannels: 1, ProcessorsPerChannel: 1, QDisc: config.QDiscNone,
			TXChecksumOffload: true, RXChecksumOffload: true,
			Addresses: []sentryapi.IPWithPrefix{{Address: netplan.Sandbox.AsSlice(), PrefixLen: netplan.Subnet.Bits()}},
			Routes:    []sentryapi.Route{{Destination: subnet}},
		}},
		Defaultv4Gateway: sentryapi.DefaultRoute{Name: name, Route: sentryapi.Route{Destination: everywhere, Gateway: netplan.Gateway.AsSlice()}},
	}
}
