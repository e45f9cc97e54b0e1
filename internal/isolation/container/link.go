package container

import (
	"encoding/binary"
	"fmt"
	"net"
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/netplan"
)

const (
	sandboxEnd = "eth0"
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
	ours.Name, ours.MTU, ours.HardwareAddr = sandboxEnd, netplan.MTU, netplan.SandboxMAC[:]
	ours.NumTxQueues, ours.NumRxQueues = 1, 1
	pair := netlink.NewVeth(ours)
	pair.PeerName, pair.PeerHardwareAddr = gatewayEnd, netplan.GatewayMAC[:]
	if err := handle.LinkAdd(pair); err != nil {
		return -1, fmt.Errorf("making the network link: %w; load the veth module (modprobe veth), or use `isolation: gvisor`", err)
	}
	peer, err := handle.LinkByName(gatewayEnd)
	if err != nil {
		return -1, fmt.Errorf("making the network link: %w", err)
	}
	loopback := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}}
	for _, end := range []netlink.Link{pair, peer} {
		// The link carries IPv4 alone. A kernel without IPv6 refuses this, and needs none of it.
		_ = handle.LinkSetIP6AddrGenMode(end, 1)
	}
	address := &net.IPNet{IP: netplan.Sandbox.AsSlice(), Mask: net.CIDRMask(netplan.Subnet.Bits(), 32)}
	for _, step := range []func() error{
		func() error { return handle.LinkSetUp(loopback) },
		func() error { return handle.LinkSetUp(peer) },
		func() error { return handle.LinkSetUp(pair) },
		func() error { return handle.AddrAdd(pair, &netlink.Addr{IPNet: address}) },
		func() error {
			return handle.NeighAdd(&netlink.Neigh{
				LinkIndex: pair.Index, State: netlink.NUD_PERMANENT, IP: netplan.Gateway.AsSlice(), HardwareAddr: netplan.GatewayMAC[:],
			})
		},
		func() error {
			return handle.RouteAdd(&netlink.Route{LinkIndex: pair.Index, Gw: netplan.Gateway.AsSlice()})
		},
	} {
		if err := step(); err != nil {
			return -1, fmt.Errorf("setting up the network link: %w", err)
		}
	}
	// As under gVisor, any port may be listened on. The setting is this namespace's
	// own; where /proc/sys is read-only, only the low ports are lost.
	_ = os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0)
	return listenOn(peer.Attrs().Index)
}

func listenOn(index int) (int, error) {
	// Giving the protocol to bind alone spares the wait for an RCU grace period.
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return -1, fmt.Errorf("opening the network link: %w", err)
	}
	for _, option := range []int{unix.SO_RCVBUF, unix.SO_SNDBUF} {
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, option, 8<<20) // the host's ceiling decides
	}
	protocol := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_IP))
	if err := unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: protocol, Ifindex: index}); err != nil {
		return -1, fmt.Errorf("opening the network link: %w", err)
	}
	return fd, nil
}
