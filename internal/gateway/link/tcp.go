package link

import (
	"errors"
	"fmt"
	"net/netip"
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

	"github.com/glassroom-sandbox/glassroom/internal/netplan"
)

// MaxConnections is how many TCP connections a sandbox may have at once,
// counting those that are still being made or are not yet fully closed.
const MaxConnections = 1024

// connectionBuffer is what one connection may hold in each direction.
const connectionBuffer = 256 << 10

const nic tcpip.NICID = 1

// tcpStack is a netstack that answers for every address.
type tcpStack struct {
	stack    *stack.Stack
	endpoint *endpoint
	pending  chan struct{} // holds a token for each undecided attempt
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
		pending:  make(chan struct{}, MaxConnections),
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
		handler.TCP(t.attempt(r))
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

func (t *tcpStack) attempt(r *tcp.ForwarderRequest) *Attempt {
	id := r.ID()
	a := &Attempt{To: netip.AddrPortFrom(address(id.LocalAddress), id.LocalPort), request: r, TooMany: true}
	select {
	case t.pending <- struct{}{}:
		a.pending = t.pending
		a.TooMany = int(t.stack.Stats().TCP.CurrentConnected.Value())+len(t.pending) > MaxConnections
	default:
	}
	return a
}

// Attempt is a connection that the sandbox has asked for.
type Attempt struct {
	To netip.AddrPort
	// TooMany says that accepting would exceed MaxConnections.
	TooMany bool

	request *tcp.ForwarderRequest
	pending chan struct{}
}

// Refuse answers with a reset, which the sandbox sees as "connection refused".
func (a *Attempt) Refuse() { a.complete(true) }

// Accept completes the handshake.
func (a *Attempt) Accept() (*Conn, error) {
	var queue waiter.Queue
	ep, err := a.request.CreateEndpoint(&queue)
	a.complete(err != nil)
	if err != nil {
		return nil, errors.New(err.String())
	}
	return &Conn{gonet.NewTCPConn(&queue, ep), ep}, nil
}

func (a *Attempt) complete(reset bool) {
	a.request.Complete(reset)
	if a.pending != nil {
		<-a.pending
	}
}

// Conn is a connection from the sandbox.
type Conn struct {
	*gonet.TCPConn
	endpoint tcpip.Endpoint
}

// Abort resets the connection, so that the sandbox cannot take a broken
// stream for a complete one.
func (c *Conn) Abort() {
	c.endpoint.Abort()
	c.Close()
}
