// Package link is the gateway's end of a sandbox's packet link. It ends TCP in
// user space and hands every other packet to a Handler; nothing is ever routed.
// It runs on the host, and every packet it reads is hostile.
package link

import (
	"net/netip"
	"os"
	"sync"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/checksum"
	"gvisor.dev/gvisor/pkg/tcpip/header"

	"github.com/glassroom-sandbox/glassroom/internal/wire/netplan"
)

// Handler decides what becomes of a sandbox's traffic.
type Handler interface {
	// TCP is called on a goroutine of its own, and must accept or refuse.
	TCP(*Attempt)
	// UDP returns the reply to a datagram, which must not be kept. Without ok
	// the sender is told that the port is unreachable.
	UDP(to netip.AddrPort, payload []byte) (reply []byte, ok bool)
	// Refused reports a packet of another protocol, such as ICMP.
	Refused(protocol uint8, to netip.Addr)
}

// Link serves one packet link.
type Link struct {
	wire    *wire
	handler Handler
	// tcp is made by the read loop at the first TCP segment, since many runs
	// never send one.
	tcp  *tcpStack
	done chan struct{}
	once sync.Once
}

// Serve takes over file and serves it in the background until Close.
func Serve(file *os.File, framing netplan.Framing, handler Handler) (*Link, error) {
	w, err := newWire(file, framing)
	if err != nil {
		return nil, err
	}
	l := &Link{wire: w, handler: handler, done: make(chan struct{})}
	go l.run()
	return l, nil
}

// Close ends the link and every connection on it.
func (l *Link) Close() {
	l.once.Do(func() {
		// Closing a packet socket waits some milliseconds on the kernel. A deadline
		// ends all traffic at once, so nobody need wait for that.
		if l.wire.file.SetDeadline(time.Unix(1, 0)) != nil {
			l.wire.file.Close()
		}
		<-l.done // or the reader, as its last user, would be the one to close it
		go l.wire.close()
	})
}

func (l *Link) run() {
	defer close(l.done)
	buf := make([]byte, maxFrame)
	for {
		packet, err := l.wire.read(buf)
		if err != nil {
			break
		}
		l.receive(packet)
	}
	if l.tcp != nil {
		l.tcp.close()
	}
}

func (l *Link) receive(packet header.IPv4) {
	if !packet.IsValid(len(packet)) || address(packet.SourceAddress()) != netplan.Sandbox {
		return
	}
	// The link's MTU leaves no honest reason to fragment, so nothing is
	// reassembled. A first fragment is refused below.
	if packet.FragmentOffset() != 0 {
		return
	}
	packet = packet[:packet.TotalLength()]
	to := address(packet.DestinationAddress())
	switch protocol := packet.TransportProtocol(); {
	case protocol == header.TCPProtocolNumber && !packet.More():
		if l.tcp == nil {
			l.tcp = newTCPStack(l.wire, l.handler)
		}
		l.tcp.deliver(packet)
	case protocol == header.UDPProtocolNumber && !packet.More():
		l.receiveUDP(packet)
	case protocol == header.IGMPProtocolNumber, isICMPError(packet):
		// The sandbox's kernel sends these by itself: they are not attempts.
	default:
		l.handler.Refused(uint8(protocol), to)
		l.unreachable(packet, header.ICMPv4AdminProhibited)
	}
}

func isICMPError(packet header.IPv4) bool {
	body := packet.Payload()
	return packet.TransportProtocol() == header.ICMPv4ProtocolNumber &&
		len(body) > 0 && header.ICMPv4Type(body[0]) == header.ICMPv4DstUnreachable
}

func (l *Link) receiveUDP(packet header.IPv4) {
	in := header.UDP(packet.Payload())
	if len(in) < header.UDPMinimumSize || in.Length() < header.UDPMinimumSize || int(in.Length()) > len(in) {
		return
	}
	from := packet.DestinationAddress()
	reply, ok := l.handler.UDP(netip.AddrPortFrom(address(from), in.DestinationPort()), in[:in.Length()].Payload())
	if !ok {
		l.unreachable(packet, header.ICMPv4PortUnreachable)
		return
	}
	if len(reply) == 0 {
		return
	}
	out := header.UDP(append(make([]byte, header.UDPMinimumSize), reply...))
	out.Encode(&header.UDPFields{SrcPort: in.DestinationPort(), DstPort: in.SourcePort(), Length: uint16(len(out))})
	sum := header.PseudoHeaderChecksum(header.UDPProtocolNumber, from, packet.SourceAddress(), out.Length())
	out.SetChecksum(^checksum.Checksum(out, sum))
	l.send(from, header.UDPProtocolNumber, out)
}

// unreachable makes the sender of packet fail at once, rather than time out.
func (l *Link) unreachable(packet header.IPv4, code header.ICMPv4Code) {
	const quoted = 128
	out := header.ICMPv4(append(make([]byte, header.ICMPv4MinimumSize), packet[:min(len(packet), quoted)]...))
	out.SetType(header.ICMPv4DstUnreachable)
	out.SetCode(code)
	out.SetChecksum(^checksum.Checksum(out, 0))
	l.send(tcpip.AddrFrom4(netplan.Gateway.As4()), header.ICMPv4ProtocolNumber, out)
}

func (l *Link) send(from tcpip.Address, protocol tcpip.TransportProtocolNumber, body []byte) {
	ip := make(header.IPv4, header.IPv4MinimumSize)
	ip.Encode(&header.IPv4Fields{
		TotalLength: uint16(len(ip) + len(body)),
		Flags:       header.IPv4FlagDontFragment,
		TTL:         64,
		Protocol:    uint8(protocol),
		SrcAddr:     from,
		DstAddr:     tcpip.AddrFrom4(netplan.Sandbox.As4()),
	})
	ip.SetChecksum(^ip.CalculateChecksum())
	l.wire.write(ip, body)
}

func address(a tcpip.Address) netip.Addr { return netip.AddrFrom4(a.As4()) }
