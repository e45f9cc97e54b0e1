// Package gatewaytest stands in for a sandbox in tests of the gateway: it is a
// second TCP/IP stack on the far end of a packet link. It runs on the host.
package gatewaytest

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"testing"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/link/fdbased"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"

	"github.com/glassroom-sandbox/glassroom/internal/wire/netplan"
)

// Sandbox makes connections as a program inside would.
type Sandbox struct {
	stack *stack.Stack
	// Resolver asks the gateway.
	Resolver *net.Resolver
}

// Pair returns the two ends of a packet link.
func Pair(t testing.TB) (inside, outside *os.File) {
	t.Helper()
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	must(t, err)
	inside, outside = os.NewFile(uintptr(fds[0]), "inside"), os.NewFile(uintptr(fds[1]), "outside")
	t.Cleanup(func() { inside.Close() })
	return inside, outside
}

// New returns a Sandbox, and the gateway's end of its raw IP link.
func New(t testing.TB) (*Sandbox, *os.File) {
	t.Helper()
	inside, outside := Pair(t)
	fd := int(inside.Fd())
	must(t, unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, netplan.SocketBuffer))
	endpoint, err := fdbased.New(&fdbased.Options{FDs: []int{fd}, MTU: netplan.MTU, ProcessorsPerChannel: 1})
	must(t, err)
	s := &Sandbox{stack: stack.New(stack.Options{
		NetworkProtocols:   []stack.NetworkProtocolFactory{ipv4.NewProtocol},
		TransportProtocols: []stack.TransportProtocolFactory{tcp.NewProtocol, udp.NewProtocol},
	})}
	t.Cleanup(func() {
		// Destroy waits for the reader with a lock held that a late packet needs.
		endpoint.Attach(nil)
		s.stack.Destroy()
	})
	if err := s.stack.CreateNIC(1, endpoint); err != nil {
		t.Fatal(err)
	}
	own := tcpip.ProtocolAddress{Protocol: ipv4.ProtocolNumber, AddressWithPrefix: tcpip.AddrFrom4(netplan.Sandbox.As4()).WithPrefix()}
	if err := s.stack.AddProtocolAddress(1, own, stack.AddressProperties{}); err != nil {
		t.Fatal(err)
	}
	s.stack.SetRouteTable([]tcpip.Route{{Destination: header.IPv4EmptySubnet, NIC: 1}})
	s.Resolver = s.ResolverAt("udp", netplan.Gateway.String())
	return s, outside
}

// ResolverAt returns a resolver that asks the given server, over udp or tcp.
func (s *Sandbox) ResolverAt(network, server string) *net.Resolver {
	return &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return s.Dial(ctx, network, server+":53")
	}}
}

// Dial connects to host:port over tcp or udp. Whatever the address, the packets
// go to the gateway under test and nowhere else.
func (s *Sandbox) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	if _, err := netip.ParseAddr(host); err != nil {
		addrs, err := s.Resolver.LookupNetIP(ctx, "ip4", host+".")
		if err != nil {
			return nil, err
		}
		host = addrs[0].Unmap().String()
	}
	to, err := netip.ParseAddrPort(host + ":" + port)
	if err != nil {
		return nil, fmt.Errorf("dial %s: %w", address, err)
	}
	full := tcpip.FullAddress{NIC: 1, Addr: tcpip.AddrFrom4(to.Addr().As4()), Port: to.Port()}
	if network == "udp" {
		return gonet.DialUDP(s.stack, nil, &full, ipv4.ProtocolNumber)
	}
	return gonet.DialContextTCP(ctx, s.stack, full, ipv4.ProtocolNumber)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
