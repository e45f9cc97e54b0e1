package link

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"gvisor.dev/gvisor/pkg/buffer"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/link/channel"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/waiter"

	"github.com/glassroom-sandbox/glassroom/internal/wire/netplan"
)

// MaxConnections is how many TCP connections a sandbox may have at once,
// counting those that are still being made or are not yet fully closed.
const MaxConnections = 1024

// connectionBuffer is what one connection may buffer in each direction.
const connectionBuffer = 256 << 10

const nic tcpip.NICID = 1

// tcpStack is a netstack that answers for every address.
type tcpStack struct {
	stack    *stack.Stack
	endpoint *endpoint
	// A connection takes memory while its handler runs, and while the stack
	// knows it. The sandbox can make either outlast the other.
	handlers atomic.Int64
}

// endpoint is a link endpoint that writes straight to the wire.
type endpoint struct {
	*channel.Endpoint
	wire *wire
}

func (e *endpoint) WritePackets(packets stack.PacketBufferList) (int, tcpip.Error) {
	for _, packet := range packets.AsSlice() {
		e.wire.write(packet.AsSlices()...)
	}
	return packets.Len(), nil
}

func newTCPStack(w *wire, handler Handler) *tcpStack {
	s := stack.New(stack.Options{
		NetworkProtocols:   []stack.NetworkProtocolFactory{ipv4.NewProtocol},
		TransportProtocols: []stack.TransportProtocolFactory{tcp.NewProtocol},
	})
	t := &tcpStack{
		stack:    s,
		endpoint: &endpoint{channel.New(0, netplan.MTU, ""), w},
	}
	t.endpoint.LinkEPCapabilities = stack.CapabilityRXChecksumOffload

	sack := tcpip.TCPSACKEnabled(true)
	// No segment can be under way on this link for long.
	timeWait := tcpip.TCPTimeWaitTimeoutOption(0)
	linger := tcpip.TCPLingerTimeoutOption(5 * time.Second)
	for _, option := range []tcpip.SettableTransportProtocolOption{
		&sack, &timeWait, &linger,
		&tcpip.TCPReceiveBufferSizeRangeOption{Min: tcp.MinBufferSize, Default: connectionBuffer, Max: connectionBuffer},
		&tcpip.TCPSendBufferSizeRangeOption{Min: tcp.MinBufferSize, Default: connectionBuffer, Max: connectionBuffer},
	} {
		must(s.SetTransportProtocolOption(tcp.ProtocolNumber, option))
	}
	// The forwarder drops attempts over its limit in silence, so it has room
	// beyond ours, at which they are refused.
	forwarder := tcp.NewForwarder(s, connectionBuffer, 2*MaxConnections, func(r *tcp.ForwarderRequest) {
		defer t.handlers.Add(-1)
		id := r.ID()
		handler.TCP(&Attempt{
			To:      netip.AddrPortFrom(address(id.LocalAddress), id.LocalPort),
			TooMany: t.handlers.Add(1) > MaxConnections || s.Stats().TCP.CurrentConnected.Value() >= MaxConnections,
			request: r,
		})
	})
	s.SetTransportProtocolHandler(tcp.ProtocolNumber, forwarder.HandlePacket)
	must(s.CreateNIC(nic, t.endpoint))
	must(s.SetPromiscuousMode(nic, true))
	must(s.SetSpoofing(nic, true))
	s.SetRouteTable([]tcpip.Route{{Destination: header.IPv4EmptySubnet, NIC: nic}})
	return t
}

// must is for settings that are constants, and so cannot fail at run time.
func must(err tcpip.Error) {
	if err != nil {
		panic(fmt.Sprintf("set up the gateway's TCP stack: %s", err))
	}
}

func (t *tcpStack) deliver(packet []byte) {
	p := stack.NewPacketBuffer(stack.PacketBufferOptions{Payload: buffer.MakeWithData(packet)})
	t.endpoint.InjectInbound(ipv4.ProtocolNumber, p)
	p.DecRef()
}

func (t *tcpStack) close() {
	t.stack.Close()
	t.endpoint.Close()
}

// Attempt is a connection that the sandbox has asked for.
type Attempt struct {
	To netip.AddrPort
	// TooMany says that accepting would exceed MaxConnections.
	TooMany bool

	request *tcp.ForwarderRequest
}

// Refuse answers with a reset, which the sandbox sees as "connection refused".
func (a *Attempt) Refuse() { a.request.Complete(true) }

// Accept completes the handshake.
func (a *Attempt) Accept() (*Conn, error) {
	var queue waiter.Queue
	ep, err := a.request.CreateEndpoint(&queue)
	a.request.Complete(err != nil)
	if err != nil {
		return nil, errors.New(err.String())
	}
	return &Conn{gonet.NewTCPConn(&queue, ep), ep, a.To}, nil
}

// Conn is a connection from the sandbox.
type Conn struct {
	*gonet.TCPConn
	endpoint tcpip.Endpoint
	to       netip.AddrPort
}

// LocalAddr and RemoteAddr replace methods that return nil after a reset.
func (c *Conn) LocalAddr() net.Addr  { return net.TCPAddrFromAddrPort(c.to) }
func (c *Conn) RemoteAddr() net.Addr { return &net.TCPAddr{IP: netplan.Sandbox.AsSlice()} }

// Abort resets the connection, so that the sandbox cannot take a broken
// stream for a complete one.
func (c *Conn) Abort() {
	c.endpoint.Abort()
	c.Close()
}
