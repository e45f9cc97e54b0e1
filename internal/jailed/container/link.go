package container

import (
	"encoding/binary"
	"fmt"
	"net"
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/errclass"
	"github.com/glassroom-sandbox/glassroom/internal/wire/netplan"
)

const (
	// Interface is the name of the sandbox's end of the link.
	Interface  = "eth0"
	gatewayEnd = "gateway"
)

// makeLink gives the jail its only interface, one end of a veth pair, and
// returns a packet socket on the other end. That end has no address, so nothing
// but the socket hears it. A TUN device would need /dev/net/tun, which not
// every host opens to ordinary users.
func makeLink() (int, error) {
	handle, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return -1, fmt.Errorf("making the network link: %w", err)
	}
	defer handle.Close()
	ours := netlink.NewLinkAttrs()
	ours.Name, ours.MTU, ours.HardwareAddr = Interface, netplan.MTU, netplan.SandboxMAC[:]
	ours.NumTxQueues, ours.NumRxQueues = 1, 1
	pair := netlink.NewVeth(ours)
	pair.PeerName, pair.PeerHardwareAddr = gatewayEnd, netplan.GatewayMAC[:]
	if err := handle.LinkAdd(pair); err != nil {
		return -1, errclass.Unsupported("making the network link: %w; load the veth module (modprobe veth), or use `isolation: gvisor`", err)
	}
	peer, err := handle.LinkByName(gatewayEnd)
	if err != nil {
		return -1, fmt.Errorf("making the network link: %w", err)
	}
	_ = handle.LinkSetIP6AddrGenMode(peer, noAddresses)
	if err := handle.LinkSetUp(peer); err != nil {
		return -1, fmt.Errorf("setting up the network link: %w", err)
	}
	if err := RaiseLink(handle, pair); err != nil {
		return -1, err
	}
	return listenOn(peer.Attrs().Index)
}

// noAddresses keeps IPv6 off the link. A kernel without IPv6 refuses it, and needs none of it.
const noAddresses = 1

// RaiseLink makes link the route to the gateway, in the caller's network namespace.
func RaiseLink(handle *netlink.Handle, link netlink.Link) error {
	_ = handle.LinkSetIP6AddrGenMode(link, noAddresses)
	loopback, index := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}}, link.Attrs().Index
	address := &net.IPNet{IP: netplan.Sandbox.AsSlice(), Mask: net.CIDRMask(netplan.Subnet.Bits(), 32)}
	for _, step := range []func() error{
		func() error { return handle.LinkSetUp(loopback) },
		func() error { return handle.LinkSetUp(link) },
		func() error { return handle.AddrAdd(link, &netlink.Addr{IPNet: address}) },
		func() error {
			return handle.NeighAdd(&netlink.Neigh{
				LinkIndex: index, State: netlink.NUD_PERMANENT, IP: netplan.Gateway.AsSlice(), HardwareAddr: netplan.GatewayMAC[:],
			})
		},
		func() error { return handle.RouteAdd(&netlink.Route{LinkIndex: index, Gw: netplan.Gateway.AsSlice()}) },
	} {
		if err := step(); err != nil {
			return fmt.Errorf("setting up the network link: %w", err)
		}
	}
	// As under gVisor, any port may be listened on. The setting is this namespace's
	// own; where /proc/sys is read-only, only the low ports are lost.
	_ = os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0)
	return nil
}

func listenOn(index int) (int, error) {
	// Giving the protocol to bind alone spares the wait for an RCU grace period.
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return -1, fmt.Errorf("opening the network link: %w", err)
	}
	protocol := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_IP))
	if err := unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: protocol, Ifindex: index}); err != nil {
		return -1, fmt.Errorf("opening the network link: %w", err)
	}
	return fd, nil
}
